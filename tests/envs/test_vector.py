import functools
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_factory import HarnessVectorWrapper, HarnessWrapper
from lob_gym import SettingError
from lob_gym.envs.common import FIGURES
from tests.envs.test_gymnasium import FEEDBACK
from tests.sim.cases import seeds, tasks
from tests.sim.tapes import random_tape


@settings(max_examples=40)
@given(seeds, tasks, st.sampled_from([1, 3, 19]), st.sampled_from([1, 2]), st.booleans())
def test_each_lane_equals_a_single_environment(seed, task, count, threads, harnessed):
    settings = vars(task) | {"data": random_tape(seed), "split": "all"}
    envs = gym.make_vec("LOBPlacement-v0", num_envs=count, threads=threads, **settings)
    singles = [gym.make("LOBPlacement-v0", **settings) for _ in range(count)]
    if harnessed:
        envs, singles = (
            HarnessVectorWrapper(envs, FEEDBACK),
            [HarnessWrapper(env, FEEDBACK) for env in singles],
        )
    rows, _ = envs.reset(seed=seed)
    np.testing.assert_array_equal(rows, [env.reset(seed=seed + k)[0] for k, env in enumerate(singles)])
    for actions in np.random.default_rng(seed).integers(8, size=(10, count)):
        rows, rewards, ended, truncated, infos = envs.step(actions)
        counterfactuals = envs.unwrapped.counterfactuals()
        assert rows in envs.observation_space
        for k, env in enumerate(singles):
            row, reward, done, _, info = env.step(actions[k])
            assert (rewards[k], ended[k], truncated[k]) == (reward, done, False)
            for figures in (infos, infos["final_info"]) if done else (infos,):
                for name in FIGURES:
                    assert (figures[name][k] if figures[f"_{name}"][k] else None) == info[name]
            if done:
                np.testing.assert_array_equal(infos["final_obs"][k], row)
                np.testing.assert_array_equal(counterfactuals[k], env.unwrapped.counterfactuals())
                row, _ = env.reset()
            np.testing.assert_array_equal(rows[k], row)


def digest(envs):
    envs.reset(seed=0)
    steps = [
        envs.step(actions)[:2] for actions in np.random.default_rng(0).integers(8, size=(12, envs.num_envs))
    ]
    return b"".join(part.tobytes() for step in steps for part in step)


def test_results_do_not_depend_on_the_number_of_threads(data):
    make = functools.partial(gym.make_vec, "LOBExecution-v0", num_envs=101, data=data)
    assert len({digest(HarnessVectorWrapper(make(threads=threads), FEEDBACK)) for threads in (1, 2, 7)}) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_workers_agree_with_a_parent_that_has_used_threads(method, data):
    envs = gym.make_vec("LOBExecution-v0", num_envs=64, data=data, threads=2)
    expected = digest(envs)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(digest, [envs]).get(timeout=300) == expected

    make = functools.partial(gym.make, "lob_gym:LOBPlacement-v0", data=data)
    workers = gym.vector.AsyncVectorEnv([make] * 2, context=method)
    native = gym.make_vec("LOBPlacement-v0", num_envs=2, data=data)
    np.testing.assert_array_equal(workers.reset(seed=4)[0], native.reset(seed=4)[0])
    np.testing.assert_array_equal(workers.step([0, 6])[1], native.step([0, 6])[1])
    workers.close()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_gymnasiums_own_vector_environments_merge_infos_with_missing_figures(mode, data):
    envs = gym.make_vec("LOBPlacement-v0", num_envs=4, data=data, vectorization_mode=mode)
    native = gym.make_vec("LOBPlacement-v0", num_envs=4, data=data)
    for seed in range(0, 24, 4):
        infos = []
        for each in (envs, native):
            each.reset(seed=seed)
            infos.append(each.step(np.array([4, 6, 4, 6]))[4])
        np.testing.assert_array_equal(infos[0]["time_to_fill"].astype(float), infos[1]["time_to_fill"])
    envs.close()


def test_it_pickles_mid_episode_and_never_rewrites_what_it_returned(data):
    envs = gym.make_vec("LOBExecution-v0", num_envs=5, data=data)
    envs.reset(seed=0)
    first = envs.step([0, 1, 2, 6, 7])
    kept, other = pickle.dumps(first), pickle.loads(pickle.dumps(envs))
    for _ in range(12):
        np.testing.assert_array_equal(envs.step([7] * 5)[0], other.step([7] * 5)[0])
    assert pickle.dumps(first) == kept


def test_gymnasiums_statistics_wrapper_works_on_it(data):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("LOBPlacement-v0", num_envs=3, data=data))
    envs.reset(seed=0)
    for _ in range(3):
        _, rewards, _, _, info = envs.step(np.array([0, 4, 6]))
        np.testing.assert_allclose(info["episode"]["r"], rewards)


@pytest.mark.parametrize("actions", [[0], [0, 8], [0, -1], [0.0, 1.0], [[0, 1]]])
def test_bad_actions_are_refused(actions, data):
    envs = gym.make_vec("LOBPlacement-v0", num_envs=2, data=data)
    envs.reset()
    with pytest.raises(SettingError):
        envs.step(actions)


def test_a_large_steps_memory_is_used_again_only_once_no_view_of_it_is_left():
    envs = gym.make_vec("LOBPlacement-v0", num_envs=4096)
    envs.reset(seed=0)
    actions = np.zeros(4096, int)
    kept = [envs.step(actions)[0][7, 2:], envs.step(actions)[4]["final_obs"].T[3]]
    kept.append(envs.step(actions)[4]["shortfall_bps"])
    copies = [view.copy() for view in kept]
    addresses = {envs.step(actions)[0].ctypes.data for _ in range(5)}
    assert len(addresses) == 1 and all(map(np.array_equal, kept, copies))
