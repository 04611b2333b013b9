"""Trains one algorithm with one seed, a round at a time.

Each round builds its model afresh from the last one's weights and optimiser, with a seed of its own. So a
training that resumes from a checkpoint is, bit for bit, the one that never stopped.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger

from baselines.network import Network
from baselines.rewards import TrainingReward
from baselines.saved import SavedAgent
from baselines.sb3.recipes import Recipe, RoundPlan, recipe_for
from baselines.sb3.training_env import TrainingEnv
from baselines.sb3.vec_env import SB3VecEnv
from lob_gym import SettingError
from lob_gym.evaluation import Arena
from lob_gym.files import replacing
from lob_gym.sim import Records

_MOST_REPLAY_STEPS = 100_000
_SMALLEST_BATCH = 512
"""Below this a gradient step costs no less, and is noisier."""


class Training:
    """One run of an algorithm, which learns from the rewards of its own actions alone.

    Args:
        arena: The split to learn on, and the view.
        algorithm: The name of a recipe, such as ``ppo``.
        seed: For the weights and the episodes.
        steps: How many steps to train for; by default the recipe's.
        episodes: The only episodes that may be used, if not the whole split.
        recipe: Settings in place of the algorithm's own.
        reward: The user's, in place of the environment's.

    Attributes:
        schedule: How the steps are laid out in rounds.
        rounds: How many rounds are finished.
        state: The weights and the optimisers after them, as only tensors and numbers.
        model: The Stable-Baselines3 model of the latest round.
        mean_return: The task's own return in that round's episodes, with exploration and without any scaling.
    """

    def __init__(
        self,
        arena: Arena,
        algorithm: str = "ppo",
        seed: int = 0,
        steps: int | None = None,
        episodes: Records | None = None,
        recipe: Recipe | None = None,
        reward: TrainingReward | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.seed = seed
        self.recipe = recipe or recipe_for(algorithm, arena.simulator.task)
        self.schedule = RoundPlan.of(self.recipe, self.recipe.steps if steps is None else steps)
        native_env = TrainingEnv(arena, self.schedule.lanes, self.recipe, episodes, reward)
        self.env = SB3VecEnv(native_env, infos=False)
        self._native_env = native_env
        self.scaling = native_env.scaling
        self.mean_return: float | None = None
        self.view = arena.view
        self._kind = arena.simulator.task.kind
        self.rounds = 0
        self.state: dict[str, Any] = {}

    def finish(self) -> Network:
        """Train to the end, and give the last policy."""
        network = self.train_round()
        while self.rounds < self.schedule.rounds:
            network = self.train_round()
        return network

    def train_round(self) -> Network:
        """Train for one more round, and give the policy after it."""
        with _one_thread():
            self.model = self._build_model()
            parts = _list_stateful_parts(self.model)
            if self.state:
                for name, part in parts.items():
                    part.load_state_dict(self.state[name])
            self.model.set_logger(Logger(None, []))
            self.model.learn(self.schedule.round_steps)
        self.state = {name: part.state_dict() for name, part in parts.items()}
        self.rounds += 1
        self.mean_return = self._native_env.take_mean_return()
        return self._export(self.model)

    @property
    def diagnostics(self) -> dict[str, float]:
        """The algorithm's own figures of its latest update, under its own TensorBoard tags."""
        return {tag: float(value) for tag, value in self.model.logger.name_to_value.items()}

    def store(self, path: Path, best: SavedAgent) -> None:
        """Write a checkpoint, which also holds the best agent so far."""
        with replacing(path) as file:
            torch.save({"rounds": self.rounds, "state": self.state, "best": best.model_dump_json()}, file)

    def restore(self, path: Path) -> SavedAgent:
        """Go on from a checkpoint, and give the agent stored with it. Only tensors and plain values are read."""
        try:
            stored = torch.load(path, weights_only=True)
            best = SavedAgent.parse(stored["best"], path)
            self.rounds = stored["rounds"]
            self.state = stored["state"]
        except Exception:  # torch, zipfile and pickle each have their own
            raise SettingError(
                f"{path} is not a checkpoint that can be read; delete it to train afresh"
            ) from None
        return best

    def _build_model(self) -> BaseAlgorithm:
        """Build the next round's model, with fresh weights."""
        recipe = self.recipe
        share_left = 1 - self.rounds / self.schedule.rounds
        rollout_steps = self.schedule.lanes * recipe.rollout
        settings = self._make_common_settings(share_left)
        # Fresh steps are cheap here, so each round fills a replay buffer of its own and none is stored.
        replay_settings: dict[str, Any] = {
            "buffer_size": min(_MOST_REPLAY_STEPS, self.schedule.round_steps),
            "learning_starts": 0,
            "train_freq": recipe.rollout,
            "gradient_steps": recipe.batches,
            "batch_size": rollout_steps,
        }
        if self.algorithm == "sac":
            buffer_settings = {"handle_timeout_termination": False}
            return SAC(replay_buffer_kwargs=buffer_settings, **replay_settings, **settings)
        if self.algorithm == "dqn":
            exploration = max(0.1, 2 * share_left - 1)
            return DQN(
                target_update_interval=min(8 * rollout_steps, self.schedule.round_steps),
                exploration_initial_eps=exploration,
                exploration_final_eps=exploration,
                **replay_settings,
                **settings,
            )
        if self.algorithm == "a2c":
            return A2C(n_steps=recipe.rollout, **settings)
        batches = recipe.batches
        while batches > 1 and rollout_steps // batches < _SMALLEST_BATCH:
            batches //= 2
        ppo_class = MaskablePPO if self.algorithm == "maskable-ppo" else PPO
        return ppo_class(n_steps=recipe.rollout, batch_size=rollout_steps // batches, **settings)

    def _make_common_settings(self, share_left: float) -> dict[str, Any]:
        """Give the arguments that every algorithm takes, when this share of the rounds is left."""
        recipe = self.recipe
        return {
            "policy": "MlpPolicy",
            "env": self.env,
            "learning_rate": recipe.learning_rate * share_left,
            "gamma": 1.0,  # a cost is the same whenever in the episode it is paid
            "seed": int(np.random.SeedSequence([self.seed, self.rounds]).generate_state(1)[0]),
            "device": "cpu",
            "policy_kwargs": {
                "net_arch": list(recipe.hidden),
                "activation_fn": torch.nn.Tanh,
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"weight_decay": recipe.weight_decay, "eps": 1e-5},
            },
            **recipe.settings,
        }

    def _export(self, model: BaseAlgorithm) -> Network:
        """Copy the layers that choose an action out of torch."""
        policy: Any = model.policy
        if isinstance(model, SAC):
            modules = [*policy.actor.latent_pi, policy.actor.mu]
        elif isinstance(model, DQN):
            modules = policy.q_net.q_net
        else:
            modules = [*policy.mlp_extractor.policy_net, policy.action_net]
        layers = []
        for module in modules:
            if isinstance(module, torch.nn.Linear):
                weights = module.weight.detach().double().numpy().T.copy()
                biases = module.bias.detach().double().numpy()
                layers.append((weights, biases))
        numbers = list(range(self._kind.action_count))
        if isinstance(model, MaskablePPO):
            allowed = self._kind.widen(self.view.mask)
            numbers = [*self.view.actions, *(n for n in numbers[len(self._kind.actions) :] if allowed[n])]
        return Network(
            name=self.algorithm,
            slots=self.view.shown,
            scaling=self.scaling,
            layers=tuple(layers),
            actions=tuple(self._kind.action_named(self._kind.action_name(number)) for number in numbers),
            continuous=self.recipe.continuous,
        )


def _list_stateful_parts(model: BaseAlgorithm) -> dict[str, torch.nn.Module | torch.optim.Optimizer]:
    """Give all of a model that is carried from round to round, by its name in a checkpoint."""
    if isinstance(model, SAC):
        return {
            "policy": model.policy,
            "optimizer": model.actor.optimizer,
            "critic_optimizer": model.critic.optimizer,
        }
    return {"policy": model.policy, "optimizer": model.policy.optimizer}


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch to one thread. These networks gain nothing from more, and sums then round alike on any machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
