import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper
from lob_gym import Market, ParentAction, SettingError, Synthetic, parallel_env
from lob_gym.data.layout import EXECUTE, HIDDEN, NS
from lob_gym.tasks.parent_order import PARENT_ORDER

ID, DATA = "LOBParentOrder-v0", Synthetic(seed=3, seconds=3000)
SLICING = Harness(
    offsets=("0", "CROSS"),
    quantities=("SLICE", "ALL"),
    guards=("WHEN BEHIND_SCHEDULE > 0.3 THEN CROSS DOUBLE",),
)


def test_the_default_is_a_twentieth_of_the_usual_volume_with_the_footprint_on():
    (segment,), task = Market(DATA).segments, gym.make(ID, data=DATA, split="test").unwrapped.task
    events = segment.tape.events
    volume = events["size"][np.isin(events["kind"], (EXECUTE, HIDDEN))].sum()
    assert task.size == pytest.approx(
        0.05 * volume * 300 * NS / (segment.until_ns - segment.from_ns), rel=0.03
    )
    assert (task.horizon, task.decisions, task.reaction, task.refill, task.impact) == (300, 30, True, True, 1)


def test_the_checker_passes_a_continuous_environment():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(ID, data=DATA, continuous=True).unwrapped)


@pytest.mark.parametrize("harness", [None, SLICING])
@pytest.mark.parametrize("continuous", [False, True])
def test_each_lane_equals_a_single_environment_and_its_copies(continuous, harness):
    settings = {
        "data": DATA,
        "continuous": continuous,
        "size": (200, 900),
        "decisions": 6,
        "participation": 0.2,
    }
    envs, singles = gym.make_vec(ID, num_envs=3, **settings), [gym.make(ID, **settings) for _ in range(3)]
    if harness:
        envs, singles = HarnessVectorWrapper(envs, harness), [HarnessWrapper(one, harness) for one in singles]
    envs.action_space.seed(0)
    np.testing.assert_array_equal(
        envs.reset(seed=4)[0], [one.reset(seed=4 + k)[0] for k, one in enumerate(singles)]
    )
    for step in range(20):
        if step == 3:
            singles = [singles[0], copy.deepcopy(singles[1]), pickle.loads(pickle.dumps(singles[2]))]
        rows, rewards, ended, _, infos = envs.step(actions := envs.action_space.sample())
        assert rows in envs.observation_space
        for k, env in enumerate(singles):
            row, reward, done, _, info = env.step(actions[k])
            assert (rewards[k], ended[k]) == (reward, done)
            assert (info["vwap_slippage_bps"] is None) != done
            for name in PARENT_ORDER.figures:
                assert info[name] == (infos[name][k] if infos[f"_{name}"][k] else None)
            np.testing.assert_array_equal(rows[k], env.reset()[0] if done else row)


def test_a_harness_keeps_its_slots_in_place_and_limits_the_quantities():
    env, plain = (
        HarnessWrapper(gym.make(ID, data=DATA), SLICING),
        HarnessWrapper(gym.make("LOBExecution-v0", data=DATA)),
    )
    assert env.slots[: len(plain.slots)] == plain.slots and env.slots[-6:] == env.unwrapped.slots[-6:]
    assert Harness.parse(SLICING.text.lower()) == SLICING and env.action_masks().sum() == 4
    env.reset(seed=0)
    assert env.step(ParentAction.CROSS_DOUBLE)[4]["fallback"]
    assert env.unwrapped.actions == [ParentAction.JOIN_SLICE]
    env.set_harness(Harness(offsets=("CROSS",), fallback="CROSS"))
    env.reset()
    assert env.action_masks().sum() == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("LOBExecution-v0", data=DATA, continuous=True),
        lambda: gym.make("LOBExecution-v0", data=DATA, participation=0.1),
        lambda: HarnessWrapper(gym.make("LOBExecution-v0", data=DATA), SLICING),
        lambda: HarnessWrapper(
            gym.make("LOBExecution-v0", data=DATA), Harness(guards=("WHEN CHILD_LEFT > 0 THEN 0",))
        ),
        lambda: parallel_env(data=DATA, continuous=True),
    ],
)
def test_what_needs_a_parent_order_says_so(make):
    with pytest.raises(SettingError, match="parent order"):
        make()


@pytest.mark.parametrize("action", [48, 2000, [0.0, 0.0]])
def test_a_discrete_environment_takes_only_its_own_actions(action):
    env, envs = gym.make(ID, data=DATA).unwrapped, gym.make_vec(ID, data=DATA)
    env.reset(), envs.reset()
    for step in (lambda: env.step(action), lambda: envs.step([action])):
        with pytest.raises(SettingError, match=r"whole.number|from 0 to 47"):
            step()


def test_the_footprint_is_a_setting_of_the_other_environments():
    costs = []
    for footprint in ({}, {"refill": True, "impact": True}):
        env = parallel_env(2, data=DATA, decisions=2, size=500, **footprint)
        env.reset(seed=0, options={"side": "buy"})
        env.step({"trader_0": 6, "trader_1": 7})
        costs.append(env.step({"trader_1": 7})[4]["trader_1"]["shortfall_bps"])
    assert costs[0] != costs[1]
