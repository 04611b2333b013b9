import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings

from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper
from lob_gym import Action, SettingError, Synthetic
from tests.harness.strategies import EVERYTHING, harnesses

DATA = Synthetic(seconds=4000)


def wrapped(harness, name="LOBPlacement-v0", **settings):
    return HarnessWrapper(gym.make(name, data=DATA, **settings), harness)


def named(env, observation):
    return dict(zip(env.slots, observation.tolist(), strict=True))


def test_the_checker_has_no_complaint_but_that_it_is_a_wrapper():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*different from the unwrapped")
        check_env(wrapped(EVERYTHING, "LOBExecution-v0"), skip_render_check=True)


@settings(max_examples=25)
@given(harnesses())
def test_spaces_never_change_and_hidden_slots_are_zero(harness):
    env = wrapped(harness)
    full = wrapped(Harness(**{**vars(EVERYTHING), "lookback": harness.lookback}))
    assert env.observation_space == full.observation_space and env.slots == full.slots
    shown = np.isin(env.context.slots, harness.compile().shown)
    for time in (34_500.0, 34_600.0, 34_700.0):
        mine, whole = (e.reset(options={"time": time, "side": "sell"})[0] for e in (env, full))
        np.testing.assert_array_equal(mine, whole * shown)
        for e in (env, full):
            e.step(harness.compile().fallback)


def test_the_first_slots_are_the_bare_observation():
    bare, env = gym.make("LOBExecution-v0", data=DATA), wrapped(Harness(book_levels=10), "LOBExecution-v0")
    bare.reset(seed=3), env.reset(seed=3)
    inner, outer = bare.step(2)[0], env.step(2)[0]
    np.testing.assert_array_equal(outer[: len(inner)], inner)
    assert inner[2] == 1


def test_a_forbidden_action_becomes_the_fallback_and_is_counted():
    env, bare = wrapped(Harness(offsets=("1", "MID"), fallback="MID")), gym.make("LOBPlacement-v0", data=DATA)
    env.reset(seed=1), bare.reset(seed=1)
    assert np.flatnonzero(env.action_masks()).tolist() == [Action.BEHIND_1, Action.MID]
    _, reward, _, _, info = env.step(Action.CROSS)
    assert reward == bare.step(Action.MID)[1] and info["fallback"] and env.fallbacks == 1
    env.reset()
    with pytest.raises(SettingError):
        env.step(8)


def test_a_new_harness_waits_for_the_next_reset():
    env = wrapped(Harness(), "LOBExecution-v0")
    env.reset(seed=0)
    env.set_harness(EVERYTHING)
    assert named(env, env.step(2)[0])["spread"] == 0 and env.action_masks().sum() == 3
    assert named(env, env.reset()[0])["spread"] > 0 and env.action_masks().all() and env.harness == EVERYTHING


def test_feedback_shows_known_outcomes_and_clears_on_a_jump_back():
    env = wrapped(Harness(offsets=("CROSS", "IMPROVE"), fallback="CROSS", feedback="LAST_OUTCOME"))

    def start(time):
        return named(env, env.reset(options={"time": time})[0])

    assert start(34_500.0)["past_action_1"] == 0
    reward = env.step(Action.CROSS)[1]
    assert start(34_510.0)["past_action_1"] == 0  # that episode's step has not ended yet
    seen = start(34_540.0)
    assert seen["past_action_1"] == Action.CROSS + 1 and seen["past_reward_1"] == pytest.approx(reward)
    assert start(34_400.0)["past_action_1"] == 0
    env.step(Action.IMPROVE)
    assert start(34_600.0)["past_action_1"] == Action.IMPROVE + 1


def test_with_feedback_a_lane_plays_forward():
    env = wrapped(EVERYTHING)
    times = [env.reset(seed=0)[1]["time"]] + [env.reset()[1]["time"] for _ in range(100)]
    gaps = np.diff(times)
    assert (gaps[gaps > 0] >= 35).all() and 1 <= (gaps < 0).sum() <= 3


@pytest.mark.parametrize("threads", [1, 2])
def test_the_vector_wrapper_equals_single_ones_across_a_mutation(threads):
    envs = HarnessVectorWrapper(
        gym.make_vec("LOBExecution-v0", num_envs=3, data=DATA, threads=threads), Harness()
    )
    singles = [wrapped(Harness(), "LOBExecution-v0") for _ in range(3)]
    rows = envs.reset(seed=5)[0]
    expected = [env.reset(seed=5 + k)[0] for k, env in enumerate(singles)]
    for step, actions in enumerate(np.random.default_rng(0).integers(8, size=(120, 3))):
        np.testing.assert_array_equal(rows, expected)
        np.testing.assert_array_equal(envs.action_masks(), [env.action_masks() for env in singles])
        if step == 13:
            for env in (envs, *singles):
                env.set_harness(EVERYTHING)
        rows, rewards, ended, _, info = envs.step(actions)
        for k, env in enumerate(singles):
            expected[k], reward, done, _, _ = env.step(actions[k])
            assert (reward, done) == (rewards[k], ended[k])
            if done:
                np.testing.assert_array_equal(info["final_obs"][k], expected[k])
                expected[k] = env.reset()[0]
    assert envs.fallbacks == sum(env.fallbacks for env in singles) > 0
    assert rows[:, envs.slots.index("past_action_2")].any()


def test_a_wrapper_pickles_with_its_history():
    env = wrapped(EVERYTHING)
    env.reset(seed=0), env.step(0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(env)).reset()[0], env.reset()[0])


def test_thousands_of_lanes_get_the_rows_that_a_few_do():
    """Their hidden slots are zeroed in another way."""
    few, many = (
        HarnessVectorWrapper(gym.make_vec("LOBExecution-v0", num_envs=count, threads=1, decisions=2))
        for count in (37, 2_101)
    )
    few.reset(seed=0), many.reset(seed=0)
    shown = np.isin(many.slots, many.harness.compile().shown)
    for _ in range(6):
        (rows, *_, info), (all_rows, *_, all_info) = (one.step([0] * one.num_envs) for one in (few, many))
        assert np.array_equal(rows, all_rows[:37]) and not all_rows[:, ~shown].any()
        if "final_obs" in info:
            assert np.array_equal(info["final_obs"], all_info["final_obs"][:37])
            assert not all_info["final_obs"][:, ~shown].any()
        all_rows.base[:] = np.nan  # as the next step may be given the same memory
        del all_rows, all_info
