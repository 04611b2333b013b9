"""Stable-Baselines3 on the environments as users build them."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper, Mutation
from harness_factory.campaign.protocols import Proposal
from lob_gym import Action, SettingError, Task
from lob_gym.evaluation import Arena, spread_episodes
from tests.baselines.conftest import SHORT, simulator_of

pytest.importorskip("sb3_contrib")
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from baselines.sb3.models import ModelAgent, ShownSlots
from baselines.sb3.recipes import RECIPES
from baselines.sb3.training_env import TrainingEnv
from baselines.sb3.vec_env import SB3VecEnv
from harness_factory.sb3.callback import MutateHarness

FEEDBACK = Harness(features=("SPREAD",), feedback="HISTORY 10", feedback_fields=("REWARD",))
BRIEFLY = {PPO: {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, DQN: {"buffer_size": 100}}


def lanes(count, harness=None, name="LOBExecution-v0", **settings):
    return HarnessVectorWrapper(gym.make_vec(name, num_envs=count, data=SHORT, **settings), harness)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["LOBPlacement-v0", "LOBExecution-v0"])
def test_check_env_passes(name):
    check_env(gym.make(name, data=SHORT))
    check_env(HarnessWrapper(gym.make(name, data=SHORT), FEEDBACK))


def test_plain_ppo_learns_on_gym_make(tmp_path):
    model = PPO("MlpPolicy", gym.make("LOBPlacement-v0"), n_steps=64, n_epochs=1).learn(128)
    assert len(model.ep_info_buffer) == 100


def test_the_adapter_equals_sb3s_own_over_single_environments():
    ours = SB3VecEnv(lanes(3, FEEDBACK))
    theirs = DummyVecEnv([lambda: HarnessWrapper(gym.make("LOBExecution-v0", data=SHORT), FEEDBACK)] * 3)
    for env in (ours, theirs):
        env.seed(5)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    np.testing.assert_array_equal(ours.env_method("action_masks"), theirs.env_method("action_masks"))
    ended = 0
    for actions in np.random.default_rng(0).integers(8, size=(60, 3)):
        (*mine, infos), (*expected, others) = ours.step(actions), theirs.step(actions)
        for one, other in zip(mine, expected, strict=True):
            np.testing.assert_array_equal(one, other)
        for lane in np.flatnonzero(mine[2]):
            assert infos[lane].pop("episode")["r"] == pytest.approx(-others[lane]["shortfall_bps"])
            np.testing.assert_equal(infos[lane], others[lane])
            ended += 1
    assert ended > 10


def test_the_adapter_serves_sb3s_wrappers_and_evaluation():
    env = VecNormalize(SB3VecEnv(gym.make_vec("LOBExecution-v0", num_envs=4, data=SHORT)))
    model = MaskablePPO("MlpPolicy", env, n_steps=16, n_epochs=1).learn(64)
    assert model.ep_info_buffer
    assert np.isfinite(evaluate_policy(model, env, 4, warn=False)[0])


@pytest.mark.parametrize("infos", [True, False])
def test_evaluate_policy_gives_true_returns_whatever_changed_the_rewards(infos):
    class Cross:
        def predict(self, observations, **_):
            return np.full(len(observations), Action.CROSS), None

    def score(inner=lambda env: env, outer=lambda env: env):
        env = outer(SB3VecEnv(inner(gym.make_vec("LOBExecution-v0", num_envs=4, data=SHORT)), infos))
        env.seed(0)
        return evaluate_policy(Cross(), env, 40)[0]

    assert score() == score(outer=VecNormalize) == score(gym.wrappers.vector.NormalizeReward) < -1


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_is_scored_under_its_normaliser_or_not_at_all(algorithm, tmp_path):
    env = VecNormalize(SB3VecEnv(lanes(4)))
    model, slots = (
        algorithm("MlpPolicy", env, seed=0, **BRIEFLY[algorithm]).learn(32),
        env.get_attr("slots")[0],
    )
    model.save(tmp_path / "model")
    arena = Arena(simulator_of("validation"), Harness().compile())
    rows = arena.observe(arena.simulator.begin(spread_episodes(arena.simulator, 50)).agent_states)
    expected = model.predict(env.normalize_obs(arena.context.widened(rows, slots)), deterministic=True)[0]
    loaded = algorithm.load(tmp_path / "model")
    for agent in (
        ModelAgent(model, slots),
        ModelAgent(algorithm.load(tmp_path / "model", env), slots),
        ModelAgent(loaded, slots, transform=env.normalize_obs),
    ):
        np.testing.assert_array_equal(agent.act(rows, arena.context), expected)
    moved = [algorithm.load(tmp_path / "model", SB3VecEnv(lanes(4)))] * (
        algorithm is PPO
    )  # DQN keeps no sign
    for bare in (loaded, *moved):
        with pytest.raises(SettingError, match="transform="):
            ModelAgent(bare, slots)


@pytest.mark.parametrize(
    "wrap",
    [
        gym.wrappers.NormalizeObservation,
        lambda env: gym.wrappers.TransformObservation(env, np.tanh, env.observation_space),
        lambda env: gym.wrappers.TransformObservation(env, lambda row: row / 10, env.observation_space),
        lambda env: VecFrameStack(DummyVecEnv([lambda: env]), 2),
    ],
)
def test_a_model_that_saw_changed_observations_is_refused_also_once_saved(wrap, tmp_path):
    def versions(env):
        model = PPO("MlpPolicy", env, **BRIEFLY[PPO]).learn(16)
        model.save(tmp_path / "model")
        return model, PPO.load(tmp_path / "model")

    env = gym.make("LOBExecution-v0", data=SHORT)
    for model in versions(env):
        ModelAgent(model, env.unwrapped.slots)
    for model in versions(wrap(env)):
        with pytest.raises(SettingError, match="changed observations"):
            ModelAgent(model, env.unwrapped.slots)


def test_the_adapter_refuses_what_it_cannot_do():
    with pytest.raises(SettingError, match="make_vec"):
        SB3VecEnv(gym.make_vec("LOBPlacement-v0", 2, vectorization_mode="sync", data=SHORT))
    with pytest.raises(SettingError, match="all of them"):
        SB3VecEnv(lanes(2)).env_method("set_harness", FEEDBACK, indices=0)


def recipe(hedged):
    return dataclasses.replace(RECIPES["ppo"], hedged=hedged)


def test_training_sees_and_plays_what_the_wrapper_would():
    arena = Arena(simulator_of("train", task=Task(decisions=10)), FEEDBACK.compile())
    training, wrapped = TrainingEnv(arena, 8, recipe(False)), lanes(8, FEEDBACK)
    shown = wrapped.context.columns(FEEDBACK.compile().shown)
    np.testing.assert_array_equal(
        training.reset(seed=3)[0], training.scaling(wrapped.reset(seed=3)[0][:, shown])
    )
    for actions in np.random.default_rng(0).integers(8, size=(50, 8)):
        (rows, rewards, *_), (wide, real, *_) = training.step(actions), wrapped.step(actions)
        np.testing.assert_array_equal(rows, training.scaling(wide[:, shown]))
        np.testing.assert_allclose(rewards, real * training._reward_gain)
    assert wide[:, wrapped.slots.index("past_action_2")].any()


def test_a_hedge_adds_the_same_whatever_the_action():
    arena = Arena(simulator_of("train"))

    def first_rewards(hedged):
        env = TrainingEnv(arena, 64, recipe(hedged))
        return np.array([env.reset(seed=0) and env.step(np.full(64, int(action)))[1] for action in Action])

    added = first_rewards(True) - first_rewards(False)
    assert added.any()
    np.testing.assert_allclose(added, np.broadcast_to(added[0], added.shape), atol=1e-9)


def test_skipping_hidden_slots_changes_no_output():
    env = lanes(16, FEEDBACK)
    layer, rows = ShownSlots(env.single_observation_space), torch.as_tensor(env.reset(seed=0)[0])
    torch.testing.assert_close(layer(rows), torch.tanh(rows.asinh() @ layer.weights + layer.biases))


class Scripted:
    name = "scripted"
    mutations = (
        Mutation("add_feature", "MOMENTUM"),
        Mutation("add_feature", "NO_SUCH"),
        Mutation("add_offset", "CROSS"),
    )

    def propose(self, experience):
        left = self.mutations[len(experience.lineage) - 1 :]
        return Proposal(left[0], "a test") if left else None


class Watcher(BaseCallback):
    """Notes for each step of the first lane: whether it began an episode, and what was allowed."""

    def _init_callback(self):
        self.steps = []

    def _on_step(self):
        allowed = self.training_env.env_method("action_masks")[0].sum()
        self.steps.append((bool(self.locals["dones"][0]), allowed))
        return True


@pytest.mark.parametrize("native", [True, False])
def test_one_model_keeps_learning_across_mutations(native):
    env = SB3VecEnv(lanes(4)) if native else HarnessWrapper(gym.make("LOBExecution-v0", data=SHORT))
    kwargs = {"features_extractor_class": ShownSlots}
    model = MaskablePPO("MlpPolicy", env, n_steps=64, n_epochs=1, policy_kwargs=kwargs, seed=0)
    slots, weights = model.env.get_attr("slots")[0], model.policy.features_extractor.weights
    before, callback, watcher = weights.detach().clone(), MutateHarness(Scripted(), every=50), Watcher()
    model.learn(256, [callback, watcher])

    assert [record.status for record in callback.lineage] == ["PROMOTED", "PROMOTED", "INVALID", "PROMOTED"]
    assert callback.harness == Harness(features=("MOMENTUM",), offsets=("0", "1", "2", "CROSS"))
    assert model.env.get_attr("harness")[0] == callback.harness
    assert next(began for began, allowed in watcher.steps if allowed == 4)
    moved = (weights != before).any(dim=1)
    assert moved[slots.index("momentum")]
    assert not moved[slots.index("spread")]
    arena = Arena(simulator_of("validation", task=Task(decisions=10)), callback.harness.compile())
    assert not arena.run(ModelAgent(model, slots), spread_episodes(arena.simulator, 20)).replaced.any()


def test_the_callback_needs_a_harness():
    with pytest.raises(SettingError, match="HarnessWrapper"):
        PPO("MlpPolicy", gym.make("LOBPlacement-v0", data=SHORT)).learn(8, MutateHarness())
