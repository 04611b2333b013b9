import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

import lob_gym
from harness_factory import HarnessWrapper
from lob_gym import Action, DataError, Market, SettingError, Simulator, Synthetic, Task
from lob_gym.data.layout import NS
from tests.sim.tapes import BUY, SELL, Script

every_id = pytest.mark.parametrize(
    ("name", "data"),
    [(name, Synthetic(seed=3, seconds=3000)) for name in lob_gym.ENVIRONMENTS],
    ids=list(lob_gym.ENVIRONMENTS),
)
FEEDBACK = """OBSERVE BOOK_LEVELS 3 LOOKBACK 25 RAW_EVENTS
AUGMENT SPREAD TRADE_FLOW
DECIDE DIRECT
CONSTRAIN OFFSETS [0, 1, IMPROVE, HOLD] FALLBACK 0
FEEDBACK HISTORY 10 REWARD FILL_RATIO"""


def rollout(env, steps=25):
    seen = []
    for action in np.random.default_rng(0).integers(8, size=steps):
        observation, *result = env.step(action)
        seen.append((observation.tolist(), result, env.reset()[1] if result[1] else None))
    return seen


@every_id
@pytest.mark.parametrize("queue", ["conservative", "fifo"])
def test_the_checker_passes_without_a_warning(name, queue, data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(name, data=data, queue=queue).unwrapped)


@every_id
def test_the_checker_finds_only_that_a_harness_is_a_wrapper(name, data):
    with pytest.warns(UserWarning, match="different from the unwrapped") as caught:
        check_env(HarnessWrapper(gym.make(name, data=data), FEEDBACK), skip_render_check=True)
    assert len(caught) == 1


@every_id
def test_a_seed_repeats_exactly_and_another_does_not(name, data):
    env = gym.make(name, data=data)
    runs = [(env.reset(seed=seed)[1], rollout(env)) for seed in (1, 2, 1)]
    assert runs[0] == runs[2] != runs[1]


@pytest.mark.parametrize("harness", [None, FEEDBACK])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_goes_on_alike_and_alone(clone, harness, data):
    env = gym.make("LOBExecution-v0", data=data, latency=4.0, size=1000)
    env = HarnessWrapper(env, harness) if harness else env
    env.reset(seed=0)
    rollout(env)
    env.reset()
    env.step(Action.BEHIND_1)
    other = clone(env)
    expected = rollout(env)
    del env
    assert rollout(other) == expected


def test_a_pickle_holds_no_tape(data):
    assert len(pickle.dumps(gym.make("LOBPlacement-v0", data=data))) < 20_000


@every_id
def test_rewards_sum_to_the_shortfall_and_counterfactuals_equal_playing(name, data):
    env, options = gym.make(name, data=data), {"time": 34_400.0, "side": "sell"}
    task = env.unwrapped.simulator.task
    if task.quoting:
        del options["side"]
    for action in Action:
        assert env.reset(options=options)[1].items() >= options.items()
        total, done = 0.0, False
        while not done:
            with pytest.raises(RuntimeError, match="only once the episode has ended"):
                env.unwrapped.counterfactuals()
            _, reward, done, truncated, info = env.step(action)
            total += reward
            assert not truncated
            assert done or info["signed_markout"] is None
        assert total == pytest.approx(info["pnl"] if task.quoting else -info["shortfall_bps"])
        assert total == pytest.approx(env.unwrapped.counterfactuals()[action])
        assert (info["time_to_fill"] is None) == (info["signed_markout"] is None) == (info["fill_ratio"] == 0)


def test_with_no_data_the_tape_is_labelled_synthetic():
    assert gym.make("LOBPlacement-v0").reset(seed=0)[1]["data"].endswith("(synthetic)")
    assert gym.make_vec("LOBPlacement-v0").reset(seed=0)[1]["data"][0].endswith("(synthetic)")


def test_splits_follow_each_other_and_no_markout_reaches_the_next(data):
    simulators = [Simulator(Market(data, split)) for split in ("train", "validation", "test")]
    firsts = [simulator.stretches[0]["from_ns"] for simulator in simulators]
    lasts = [simulator.stretches[-1]["until_ns"] - 1 for simulator in simulators]
    assert (np.array(firsts) / NS - 34_200).tolist() == pytest.approx([0, 600, 840], abs=1)
    for simulator, last, first in zip(simulators, lasts, firsts[1:], strict=False):
        assert last + 35 * NS < first
        assert simulator.market.tapes[0].events[-1]["time"] < first


def test_several_days_are_all_drawn_from():
    days = [Synthetic(seed=day, seconds=100, date=f"2000-01-0{day}") for day in range(1, 7)]
    env = gym.make("LOBPlacement-v0", data=days)
    labels = {env.reset(seed=seed)[1]["data"] for seed in range(40)}
    assert labels == {f"SYNTH 2000-01-0{day} (synthetic)" for day in (1, 2, 3)}


def test_no_episode_starts_on_a_bad_book_or_spans_a_halt():
    script = Script()
    script.add(BUY, 998, 100)
    offer = script.add(SELL, 1002, 100)
    script.at(10).cancel(offer)
    script.at(20).add(SELL, 1002, 100)
    crossing = script.at(30).add(BUY, 1002, 100)
    script.at(40).cancel(crossing)
    script.at(60).halt()
    script.at(70).halt(1)
    envs = gym.make_vec("LOBPlacement-v0", num_envs=4000, data=script.tape(), split="all", horizon=5)
    seconds = set(envs.reset(seed=0)[1]["time"].astype(int).tolist())
    assert seconds == {*range(10), *range(20, 30), *range(40, 50), *range(70, 90)}
    for time in (15.0, 35.0, 50.0, 65.0, 90.5):
        with pytest.raises(SettingError, match="no episode can start"):
            envs.reset(options={"time": time})


def test_a_tape_too_short_for_an_episode_is_refused_by_name():
    with pytest.raises(DataError, match=r"SYNTH.*too short.*'train'.*30 s"):
        gym.make("LOBPlacement-v0", data=Synthetic(seconds=60))


def test_real_files_of_a_few_seconds_load_and_are_then_refused(market_data):
    files = sorted((market_data / "lobster-short").iterdir())
    assert files
    for path in files:
        assert len(lob_gym.load_tape(path)) > 500
        with pytest.raises(DataError, match="too short"):
            gym.make("LOBPlacement-v0", data=path)


@pytest.mark.parametrize(
    "setting",
    [
        {"size": 0},
        {"size": 1.5},
        {"horizon": float("nan")},
        {"decisions": 0},
        {"latency": -1},
        {"latency": 29, "decisions": 100},
        {"queue": "FIFO!"},
        {"reward": "profit"},
        {"maker_fee": "0"},
        {"split": "dev"},
    ],
)
def test_a_bad_setting_is_named(setting, data):
    with pytest.raises(SettingError, match=next(iter(setting))):
        gym.make("LOBPlacement-v0", data=data, **setting)


@pytest.mark.parametrize(
    "options", [{"time": 0}, {"time": "10:00"}, {"time": np.nan}, {"side": "long"}, {"tape": 0}, {"when": 1}]
)
def test_a_refused_reset_or_action_leaves_the_episode_as_it_was(options, data):
    env, twin = (gym.make("LOBExecution-v0", data=data).unwrapped for _ in range(2))
    with pytest.raises(ResetNeeded):
        env.step(0)
    env.reset(seed=0)
    twin.reset(seed=0)
    with pytest.raises(SettingError):
        env.reset(options=options)
    for action in (8, -1, 0.5, "JOIN", None):
        with pytest.raises(SettingError, match="from 0 to 7"):
            env.step(action)
    assert rollout(env) == rollout(twin)


def test_fees_default_to_the_venue_and_are_stated(data):
    assert "maker fee -0.002, taker fee 0.003" in Simulator(Market(data)).terms
    assert Task().fees(Script().info) == (0, 0, 0, 0)


def test_importing_the_package_leaves_slow_libraries_out():
    code = "import sys, lob_gym, lob_gym.envs.single; print({'pettingzoo', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
