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

_REPLAY_STEPS = 100_000
_SMALLEST_BATCH = 512
"""Below this a gradient step costs no less, and is noisier."""


class Training:
    """Learns from the rewards of its own actions alone, on an arena's split.

    Args:
        episodes: the only episodes that may be used, if not the whole split.
        reward: the user's, in place of the environment's.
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
        self.algorithm, self.seed = algorithm, seed
        self.recipe = recipe or recipe_for(algorithm, arena.simulator.task)
        self.schedule = RoundPlan.of(self.recipe, self.recipe.steps if steps is None else steps)
        native = TrainingEnv(arena, self.schedule.lanes, self.recipe, episodes, reward)
        self.view, self.scaling, self.env = arena.view, native.scaling, SB3VecEnv(native, infos=False)
        self._named = arena.simulator.task.actions
        self.rounds = 0
        """How many are finished."""
        self.state: dict[str, Any] = {}
        """The weights and the optimiser after them: only tensors and numbers."""

    def finish(self) -> Network:
        """Train to the end, and give the last policy."""
        while True:
            network = self.train_round()
            if self.rounds >= self.schedule.rounds:
                return network

    def train_round(self) -> Network:
        with _one_thread():
            self.model = model = self._new_model()
            if self.state:
                model.policy.load_state_dict(self.state["policy"])
                for name, optimizer in _optimizers(model).items():
                    optimizer.load_state_dict(self.state[name])
            model.set_logger(Logger(None, []))
            model.learn(self.schedule.round_steps)
        parts: dict[str, Any] = {"policy": model.policy, **_optimizers(model)}
        self.state = {name: part.state_dict() for name, part in parts.items()}
        self.rounds += 1
        return self._export(model)

    @property
    def diagnostics(self) -> dict[str, float]:
        """The algorithm's own figures of its latest update, under its own tags."""
        return {tag: float(value) for tag, value in self.model.logger.name_to_value.items()}

    def store(self, path: Path, best: SavedAgent) -> None:
        with replacing(path) as file:
            torch.save({"rounds": self.rounds, "state": self.state, "best": best.model_dump_json()}, file)

    def restore(self, path: Path) -> SavedAgent:
        """Go on from a checkpoint, and give the agent stored with it. Only tensors and plain values are read."""
        try:
            stored = torch.load(path, weights_only=True)
            best = SavedAgent.parse(stored["best"], path)
            self.rounds, self.state = stored["rounds"], stored["state"]
        except Exception:  # torch, zipfile and pickle each have their own
            raise SettingError(
                f"{path} is not a checkpoint that can be read; delete it to train afresh"
            ) from None
        return best

    def _new_model(self) -> BaseAlgorithm:
        recipe, schedule = self.recipe, self.schedule
        left = 1 - self.rounds / schedule.rounds
        rollout_steps = schedule.lanes * recipe.rollout
        settings = {
            "policy": "MlpPolicy",
            "env": self.env,
            "learning_rate": recipe.learning_rate * left,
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
        # Fresh steps are cheap here, so each round fills a replay buffer of its own and none is stored.
        replay: dict[str, Any] = {
            "buffer_size": min(_REPLAY_STEPS, schedule.round_steps),
            "learning_starts": 0,
            "train_freq": recipe.rollout,
            "gradient_steps": recipe.batches,
            "batch_size": rollout_steps,
        }
        if self.algorithm == "sac":
            return SAC(replay_buffer_kwargs={"handle_timeout_termination": False}, **replay, **settings)
        if self.algorithm == "dqn":
            exploration = max(0.1, 2 * left - 1)
            return DQN(
                target_update_interval=min(8 * rollout_steps, schedule.round_steps),
                exploration_initial_eps=exploration,
                exploration_final_eps=exploration,
                **replay,
                **settings,
            )
        if self.algorithm == "a2c":
            return A2C(n_steps=recipe.rollout, **settings)
        kind = MaskablePPO if self.algorithm == "maskable-ppo" else PPO
        batches = recipe.batches
        while batches > 1 and rollout_steps // batches < _SMALLEST_BATCH:
            batches //= 2
        return kind(n_steps=recipe.rollout, batch_size=rollout_steps // batches, **settings)

    def _export(self, model: BaseAlgorithm) -> Network:
        policy: Any = model.policy
        if isinstance(model, SAC):
            modules = [*policy.actor.latent_pi, policy.actor.mu]
        elif isinstance(model, DQN):
            modules = policy.q_net.q_net
        else:
            modules = [*policy.mlp_extractor.policy_net, policy.action_net]
        layers = tuple(
            (module.weight.detach().double().numpy().T.copy(), module.bias.detach().double().numpy())
            for module in modules
            if isinstance(module, torch.nn.Linear)
        )
        actions = self.view.actions if isinstance(model, MaskablePPO) else self._named
        return Network(self.algorithm, self.view.shown, self.scaling, layers, actions, self.recipe.continuous)


def _optimizers(model: BaseAlgorithm) -> dict[str, torch.optim.Optimizer]:
    if isinstance(model, SAC):
        return {"optimizer": model.actor.optimizer, "critic_optimizer": model.critic.optimizer}
    return {"optimizer": model.policy.optimizer}


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """The networks are too small to gain from more, and sums then round alike on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
