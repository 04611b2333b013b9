"""The environment that an algorithm trains on: an arena's split, seen through its view."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from baselines.network import Scaling
from baselines.rewards import TrainingReward, TrainingStep
from baselines.rules import RandomAgent
from baselines.sb3.control_variate import ControlVariate
from baselines.sb3.recipes import Recipe
from lob_gym.envs.common import Observation, action_space_of
from lob_gym.evaluation import Arena, Schedule, spread_episodes
from lob_gym.sim import Records, Rollout
from lob_gym.sim.lanes import Lanes

_SAMPLE_STARTS = 4_000
_SAMPLE_ROWS = 50_000
_PARENT_MOVES = 20_000
"""Start times on which its control variate is fitted."""


class TrainingEnv(VectorEnv[Any, Any, Any]):
    """Rows hold only the slots shown, scaled. Rewards are scaled and have a control variate, so they are no score.

    Args:
        episodes: if given, no other episode is played or read.
        reward: the user's, in place of the environment's.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        arena: Arena,
        lanes: int,
        recipe: Recipe,
        episodes: Records | None = None,
        reward: TrainingReward | None = None,
    ) -> None:
        simulator, self._episodes, self.num_envs = arena.simulator, episodes, lanes
        starts = max(10, min(_SAMPLE_STARTS, _SAMPLE_ROWS // simulator.task.decisions))
        sample = spread_episodes(simulator, starts) if episodes is None else episodes
        run = arena.run(RandomAgent(patient=True), sample, trace=True)
        self.scaling = Scaling.fit(np.concatenate([step.observations for step in run.steps]))
        self._control = None
        if recipe.hedged and simulator.task.reward == "shortfall":
            many = simulator.task.parent and episodes is None
            batch = simulator.begin(spread_episodes(simulator, _PARENT_MOVES) if many else sample)
            self._control = ControlVariate.fit(batch, self.scaling(arena.observe(batch.agent_states)))
        self._reward, self._scale = reward, reward.scale_on(simulator, sample) if reward else 1.0
        if simulator.task.parent:  # what a random agent leaves for the deadline would set the scale
            run = (plain := Arena(simulator)).run(Schedule(), sample)
        spread = float(
            (
                reward.returns(plain if simulator.task.parent else arena, run, self._scale)
                if reward
                else run.costs
            ).std()
        )
        self._reward_gain = recipe.reward_spread / spread if spread > 1e-9 else 1.0

        self._lanes = Lanes.idle(simulator, lanes)
        self._rollout = Rollout(self._lanes, arena.view)
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (len(arena.context.slots),))
        self.single_action_space = action_space_of(simulator.task, recipe.continuous)

    def action_masks(self) -> NDArray[np.bool_]:
        return self._rollout.masks

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if seed is not None:
            super().reset(seed=seed)
            self._lanes.seed(seed)
        self._lanes.reset(options)
        return self._begin(np.arange(self.num_envs), forget=True), {}

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        control = self._control(self._lanes, self._tape_rows()) if self._control else 0.0
        lanes, allowed = self._lanes, self._rollout.allowed(actions)[0]
        before = lanes.agent_states["own"].copy() if self._reward else None
        lanes.step_and_reset(allowed)
        self._rollout.remember()
        rewards, ended = lanes.outcomes["reward"], lanes.outcomes["done"] == 1
        if self._reward and before is not None:
            step = TrainingStep.of(
                lanes.simulator.task, before, allowed, lanes.outcomes, lanes.agent_states["own"]
            )
            rewards = self._scale * self._reward(step)
        return (
            self._begin(np.flatnonzero(ended)),
            (rewards + control) * self._reward_gain,
            ended,
            np.zeros_like(ended),
            {},
        )

    def _tape_rows(self) -> Observation:
        """The rows as the tape alone gives them. Or the agent could earn a foreseen move by changing the book."""
        task = self._lanes.simulator.task
        if not ((task.reaction or task.refill) and self._control and self._control.weights.any()):
            return self._rows
        rows, (lanes, states) = self._rows.copy(), self._lanes.undisturbed()
        rows[lanes] = self.scaling(self._rollout.observe(lanes, states)[lanes])
        return rows

    def _begin(self, lanes: NDArray[np.intp], forget: bool = False) -> Observation:
        if self._episodes is not None and len(lanes):  # one of them, in place of each that was just drawn
            self._lanes.begin(
                self._episodes[self.np_random.integers(len(self._episodes), size=len(lanes))], lanes
            )
        self._rollout.begin(lanes, forget)
        self._rows = self.scaling(self._rollout.observe())
        return self._rows
