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
from lob_gym.evaluation import Arena, Run, Schedule, spread_episodes
from lob_gym.sim import Records, Rollout
from lob_gym.sim.lanes import Lanes

_SAMPLE_STARTS = 4_000
_SAMPLE_ROWS = 50_000
"""The scalings are fitted on a sample of at most so many start times, and so many start times times decisions."""
_STARTS_TO_TEST_FORECAST = 20_000
"""For a long episode, the control variate's forecast must pass a test, which takes a larger sample."""


class TrainingEnv(VectorEnv[Any, Any, Any]):
    """A vector environment whose rows hold only the slots shown, standardised.

    Its rewards are scaled and have a control variate, so they are no score.

    Args:
        arena: The split to play on, and the view.
        lanes: How many episodes are played at once.
        recipe: It says how rewards are adjusted, and whether actions are continuous.
        episodes: If given, no other episode is played or read.
        reward: The user's, in place of the environment's.

    Attributes:
        scaling: What standardises the rows.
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
        simulator = arena.simulator
        task = simulator.task
        self.num_envs = lanes
        self._episodes = episodes
        self._return_sum = 0.0
        self._ended_count = 0

        sample = episodes
        if sample is None:
            sample = spread_episodes(simulator, max(10, min(_SAMPLE_STARTS, _SAMPLE_ROWS // task.decisions)))
        random_run = arena.run(RandomAgent(patient=True), sample, trace=True)
        self.scaling = Scaling.fit(np.concatenate([step.observations for step in random_run.steps]))

        self._control_variate = None
        if recipe.hedged and task.reward != "markout":
            self._control_variate = self._fit_control_variate(arena, random_run)
        self._user_reward = reward
        self._user_reward_scale = reward.scale_on(simulator, sample) if reward else 1.0
        deviation = self._measure_return_deviation(arena, random_run)
        self._reward_gain = recipe.reward_spread / deviation if deviation > 1e-9 else 1.0

        self._lanes = Lanes.idle(simulator, lanes)
        self._rollout = Rollout(self._lanes, arena.view)
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (len(arena.context.slots),))
        self.single_action_space = action_space_of(task, recipe.continuous)

    def _fit_control_variate(self, arena: Arena, random_run: Run) -> ControlVariate:
        simulator = arena.simulator
        sample = random_run.episodes
        reward_a_bps = 1.0
        if simulator.task.reward == "profit":
            costs_bps = np.abs(random_run.outcomes["shortfall_bps"]).sum()
            reward_a_bps = float(np.abs(random_run.costs).sum() / costs_bps) if costs_bps else 0.0
        if simulator.task.kind.schedules and self._episodes is None:
            sample = spread_episodes(simulator, _STARTS_TO_TEST_FORECAST)
        batch = simulator.begin(sample)
        return ControlVariate.fit(batch, self.scaling(arena.observe(batch.agent_states)), reward_a_bps)

    def _measure_return_deviation(self, arena: Arena, random_run: Run) -> float:
        """Give the standard deviation of the returns of the random agent or, for a parent order, of TWAP."""
        run = random_run
        if arena.simulator.task.kind.quantities:  # what a random agent leaves to the end would set the scale
            arena = Arena(arena.simulator)
            run = arena.run(Schedule(), random_run.episodes)
        if self._user_reward:
            return float(self._user_reward.returns(arena, run, self._user_reward_scale).std())
        return float(run.costs.std())

    def action_masks(self) -> NDArray[np.bool_]:
        """Tell which actions are allowed, as [lane, action]."""
        return self._rollout.action_masks()

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin a new episode in every lane."""
        if seed is not None:
            super().reset(seed=seed)
            self._lanes.seed(seed)
        self._lanes.reset(options)
        return self._begin_and_observe(np.arange(self.num_envs), forget=True), {}

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        """Play an action in every lane, and begin a new episode in each that ends. None is ever truncated."""
        adjustment: NDArray[np.float64] | float = 0.0
        if self._control_variate:
            adjustment = self._control_variate(self._lanes, self._observe_undisturbed(self._control_variate))
        rewards = self._play(self._rollout.allowed(actions)[0])
        ended = self._lanes.outcomes["done"] == 1
        self._return_sum += float(self._lanes.outcomes["episode_return"][ended].sum())
        self._ended_count += int(ended.sum())
        rows = self._begin_and_observe(np.flatnonzero(ended))
        return rows, (rewards + adjustment) * self._reward_gain, ended, np.zeros_like(ended), {}

    def take_mean_return(self) -> float | None:
        """Give the mean of the task's own return in the episodes that have ended since the last call, if any has."""
        mean = self._return_sum / self._ended_count if self._ended_count else None
        self._return_sum = 0.0
        self._ended_count = 0
        return mean

    def _play(self, actions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Step every lane, and give the user's rewards or else the environment's."""
        lanes = self._lanes
        own_before = lanes.agent_states["own"].copy() if self._user_reward else None
        lanes.step_and_reset(actions)
        self._rollout.remember()
        if self._user_reward is None or own_before is None:
            return lanes.outcomes["reward"]
        own_after = lanes.agent_states["own"]
        step = TrainingStep.of(lanes.simulator.task, own_before, actions, lanes.outcomes, own_after)
        return self._user_reward_scale * self._user_reward(step)

    def _observe_undisturbed(self, control_variate: ControlVariate) -> Observation:
        """Give the rows as the tape alone has them. Or the agent could earn a foreseen move by changing the book."""
        task = self._lanes.simulator.task
        changes_the_book = task.reaction or task.refill
        if not (changes_the_book and control_variate.weights.any()):
            return self._rows
        lanes, states = self._lanes.undisturbed()
        rows = self._rows.copy()
        rows[lanes] = self.scaling(self._rollout.observe(lanes, states)[lanes])
        return rows

    def _begin_and_observe(self, lanes: NDArray[np.intp], forget: bool = False) -> Observation:
        """Take up the new episodes of these lanes, and give every lane's row. ``forget`` clears their feedback."""
        if self._episodes is not None and len(lanes):
            # One of the given episodes replaces each that was just drawn from the whole split.
            drawn = self.np_random.integers(len(self._episodes), size=len(lanes))
            self._lanes.begin(self._episodes[drawn], lanes)
        self._rollout.begin(lanes, forget)
        self._rows = self.scaling(self._rollout.observe())
        return self._rows
