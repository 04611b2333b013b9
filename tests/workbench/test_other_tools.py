"""A loaded policy, a Minari data set, an SB3 zip, and the single-file loop."""

import runpy
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import Harness, HarnessWrapper, evaluate, evolve, load_policy, record_minari
from harness_factory.campaign.verify import mismatches
from harness_factory.registry import Registry
from lob_gym import SettingError
from lob_gym.errors import StorageError
from lob_gym.evaluation import Arena, spread_episodes
from tests.workbench.conftest import DATA

ROOT = Path(__file__).parents[2]


def test_a_loaded_policy_plays_as_it_did_in_its_campaigns_test(delivered):
    shutil.copy(delivered.folder.agents / delivered.result.hash / "agent.json", ".")
    policy, count = load_policy("agent.json"), delivered.result.test.episodes
    envs = policy.make_env(DATA, "test", num_envs=count)
    episodes = spread_episodes(envs.unwrapped.simulator, count // 2)
    sides = np.where(episodes["sign"] > 0, "buy", "sell")
    rows, _ = envs.reset(options={"time": episodes["start_ns"] / 1e9, "side": sides})
    first, costs = policy.act(rows), np.full(count, np.nan)
    for k in range(0, count, 97):
        assert (
            policy.act(rows[k])
            == policy.act_without_guards(dict(zip(envs.slots, rows[k], strict=True)))
            == first[k]
        )
    for _ in range(3):
        rows, _, ended, _, info = envs.step(policy.act(rows, envs.context))
        costs = np.where(ended & np.isnan(costs), info["shortfall_bps"], costs)
    assert len(set(first)) > 1 and costs.mean() == pytest.approx(delivered.result.test.evolved_bps)


@pytest.mark.parametrize("name", ["campaign", "campaign-of-three-decisions", "ppo"])
def test_what_a_release_stored_loads_and_acts(name):
    policy = load_policy(path := ROOT / "tests/stored/format-1" / name)
    observation, info = (env := policy.make_env(DATA)).reset(seed=0)
    simulator = env.unwrapped.simulator
    episode = simulator.episodes(info["time"], info["side"])
    run = Arena(simulator, policy.harness.compile()).run(Registry().source(path).agents[0], episode)
    assert policy.act(observation) == run.actions[0, 0]


def test_a_policy_refuses_what_it_would_misread(delivered):
    policy, bare = delivered.policy(), gym.make("LOBExecution-v0", data=DATA)
    other = HarnessWrapper(gym.make("LOBExecution-v0", data=DATA))
    for call, message in (
        (lambda: policy.act_without_guards(bare.reset()[0]), "shape"),
        (lambda: policy.act_without_guards({"time_left": 1}), "lacks quantity_left"),
        (lambda: policy.act_without_guards(dict.fromkeys(policy.slots, np.nan)), "NaN"),
        (lambda: policy.act(other.reset()[0], other.context), "another harness"),
        (lambda: policy.wrap(bare), "decisions was 3"),
        (lambda: load_policy("learner"), "no folder"),
    ):
        with pytest.raises(SettingError, match=message):
            call()


@pytest.mark.parametrize(
    "harness", [None, Harness(features=("SPREAD",), offsets=("1", "CROSS"), fallback="1")]
)
def test_minari_reads_it_back_and_its_own_environment_repeats_each_episode(harness):
    minari = pytest.importorskip("minari")
    env, name = gym.make("LOBExecution-v0", decisions=3), f"lob/test-{bool(harness)}-v0"
    record_minari(name, env := HarnessWrapper(env, harness) if harness else env, episodes=8, author="me")
    dataset = minari.load_dataset(name)
    assert dataset.total_episodes == 8 and dataset.storage.metadata["slots"] == list(
        env.get_wrapper_attr("slots")
    )
    again = dataset.recover_environment()
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(range(8)), strict=True):
        np.testing.assert_array_equal(again.reset(options=about["options"])[0], episode.observations[0])
        for k, action in enumerate(episode.actions):
            observation, reward, ended, _, info = again.step(action)
            np.testing.assert_array_equal(observation, episode.observations[k + 1])
            assert (reward, ended) == (episode.rewards[k], episode.terminations[k]) and not info.get(
                "fallback"
            )
            assert info["shortfall_bps"] == episode.infos["shortfall_bps"][k + 1]
    with pytest.raises(StorageError, match="exists"):
        record_minari(name, env)


def test_a_recording_that_fails_leaves_nothing():
    minari = pytest.importorskip("minari")
    env = gym.make("LOBPlacement-v0", data=DATA)
    for name, policy in (
        ("failed-v0", lambda observation: 99),
        ("../outside-v0", None),
        ("unversioned", None),
    ):
        with pytest.raises(SettingError):
            record_minari(name, env, policy)
    assert "failed-v0" not in minari.list_local_datasets()
    assert record_minari("failed-v0", env, lambda observation: 6, episodes=2).total_steps == 2


@pytest.mark.parametrize(
    ("algorithm", "normalised", "harness"),
    [
        ("PPO", True, None),
        ("DQN", False, None),
        ("A2C", True, Harness(features=("SPREAD",))),
        ("MaskablePPO", False, Harness()),
    ],
)
def test_a_zip_scores_as_its_model_did(algorithm, normalised, harness):
    contrib = pytest.importorskip("sb3_contrib")
    import stable_baselines3 as sb3

    from baselines.sb3.models import ModelAgent

    def make():
        env = gym.make("LOBPlacement-v0", data=DATA)
        return HarnessWrapper(env, harness) if harness else env

    env, slots = sb3.common.vec_env.DummyVecEnv([make] * 2), make().get_wrapper_attr("slots")
    env = sb3.common.vec_env.VecNormalize(env) if normalised else env
    sizes = {"buffer_size": 100} if algorithm == "DQN" else {"n_steps": 32}
    model = (getattr(sb3, algorithm, None) or getattr(contrib, algorithm))(
        "MlpPolicy", env, seed=0, **sizes
    ).learn(64)
    Path("saved").mkdir()
    model.save("saved/model.zip")
    settings, name = {"harness": harness, "starts": 50}, "saved/model.zip" + "#normaliser.pkl" * normalised
    if normalised:
        env.save("saved/normaliser.pkl")
        with pytest.raises(SettingError, match="Name its normaliser"):
            evaluate(["saved/model.zip"], DATA, **settings)
    comparison = evaluate([name, ModelAgent(model, slots, "live")], DATA, **settings)
    assert (
        comparison["model"].cost == comparison["live"].cost
        and comparison["model"].label == "training unknown"
    )
    if normalised:
        with pytest.raises(SettingError, match="does not say which" if harness else "hides"):
            evaluate([name], DATA, harness=None if harness else Harness())
    if harness and harness.features:
        with pytest.raises(SettingError, match="slot spread, which this harness hides"):
            evaluate([name], DATA, harness=Harness())


def test_a_zip_is_a_fixed_agent_of_a_campaign_which_pins_it(monkeypatch):
    sb3 = pytest.importorskip("stable_baselines3")
    env = sb3.common.vec_env.DummyVecEnv([lambda: gym.make("LOBPlacement-v0", data=DATA)])
    model = sb3.PPO("MlpPolicy", env := sb3.common.vec_env.VecNormalize(env), n_steps=64, seed=0).learn(64)
    model.save("model.zip")
    env.save("normaliser.pkl")
    settings = {"data": DATA, "agent": "model.zip#normaliser.pkl", "budget": {"generations": 2}}
    with pytest.raises(SettingError, match="which this harness hides"):
        evolve(harness=Harness(), **settings)
    campaign = evolve(out=Path("run").absolute(), factory="random", **settings)
    assert "this verdict is flattered" in campaign.result.summary
    assert not campaign.harness.features and campaign.harness.book_levels == 10

    alone = evaluate([settings["agent"]], DATA, harness=campaign.harness, split="test", starts=1_500)
    assert alone["model"].cost.mean == pytest.approx(campaign.result.test.evolved_bps)
    normaliser = Path("normaliser.pkl").absolute()
    monkeypatch.chdir("run")
    played = (policy := campaign.policy()).make_env(DATA)
    assert policy.act(played.reset(seed=0)[0], played.context) in policy.harness.actions
    assert mismatches(".") == []
    normaliser.write_bytes(normaliser.read_bytes() + b" ")
    assert mismatches(".") == ["the file normaliser.pkl has changed"]
    with pytest.raises(SettingError, match="has changed"):
        load_policy(".")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({name: wrong}, "whole number")
            for name in ("starts", "seed", "seeds")
            for wrong in (1.5, "5", None)
        ),
        ({"task": "LOBExecution-v0"}, "goes in env="),
        ({"plugins": "gone.py"}, "plugin gone.py"),
    ],
)
def test_a_python_call_names_a_setting_of_the_wrong_type(settings, message):
    with pytest.raises(SettingError, match=message):
        evaluate(["imbalance"], DATA, **settings)


def test_another_zip_is_refused():
    pytest.importorskip("sb3_contrib")
    Path("data.zip").write_bytes(b"PK")
    for name, message in (("data.zip", "not a model"), ("none.zip", "no file")):
        with pytest.raises(SettingError, match=message):
            evaluate([name], DATA)


def test_the_single_file_loop_learns(capsys):
    pytest.importorskip("torch")
    main = runpy.run_path(str(ROOT / "scripts/cleanrl_ppo.py"))["main"]
    main("LOBPlacement-v0", total_steps=20_000, num_envs=512, num_steps=4, eval_episodes=4000)
    first, *_, last = (float(line.split()[-2]) for line in capsys.readouterr().out.splitlines())
    assert last < first - 0.5
