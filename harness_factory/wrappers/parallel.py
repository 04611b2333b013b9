"""A harness on each agent of the PettingZoo environment."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from pettingzoo.utils import BaseParallelWrapper

from harness_factory.language import Harness, HarnessLike, as_harness
from harness_factory.wrappers.base import Harnessed
from lob_gym.envs.common import box
from lob_gym.envs.parallel import Infos, Observations, PlacementParallelEnv, Results
from lob_gym.errors import SettingError
from lob_gym.sim import Context, Features
from lob_gym.tasks.slots import LEVEL, OWN

Harnesses: TypeAlias = HarnessLike | Mapping[str, HarnessLike] | None


class HarnessParallelWrapper(Harnessed, BaseParallelWrapper):  # type: ignore[misc]
    """Applies a harness to each agent of a multi-agent environment.

    Book levels and the own state include the other agents' orders. Features and raw events come from the tape alone.

    Args:
        env: An environment from ``lob_gym.parallel_env``.
        harnesses: One for all, or a mapping from agents to their own. Any left out get the starting harness.
        features: The features that get slots. By default, those registered so far.
    """

    def __init__(self, env: Any, harnesses: Harnesses = None, features: Features | None = None) -> None:
        if not isinstance(env, PlacementParallelEnv):
            raise SettingError("HarnessParallelWrapper goes directly on what lob_gym.parallel_env gives")
        super().__init__(env)
        self._base = env
        self._numbers = env.numbers
        self._start_rollout(env.lanes, None if isinstance(harnesses, Mapping) else harnesses, features)
        self.set_harness(harnesses)
        self._rollout.begin()
        self.observation_spaces = {agent: box(len(self.slots)) for agent in self._numbers}

    def observation_space(self, agent: str) -> gym.spaces.Box[Any]:
        """Give an agent's observation space, which no harness changes."""
        return self.observation_spaces[agent]

    @property
    def harnesses(self) -> dict[str, Harness]:
        """The harness in force for each agent."""
        return {agent: self._harnesses[self._rollout.in_force[k]] for agent, k in self._numbers.items()}

    @property
    def fallbacks(self) -> dict[str, int]:
        """How many of each agent's actions have been replaced so far."""
        return dict(zip(self._numbers, self._rollout.fallbacks.tolist(), strict=True))

    def context(self, agent: str) -> Context:
        """Tell how an agent should read its latest observation.

        Args:
            agent: Its name, such as ``trader_0``.

        Returns:
            The context of its one row.
        """
        return self._rollout.context(self._numbers[agent])

    def action_masks(self) -> dict[str, NDArray[np.bool_]]:
        """List which actions each agent's harness allows.

        Returns:
            For each agent, a flag for each action.
        """
        return dict(zip(self._numbers, self._rollout.action_masks(), strict=True))

    def set_harness(self, harnesses: Harnesses) -> None:
        """Change harnesses, from the next reset on.

        Args:
            harnesses: One for all agents, or a mapping that changes only the agents that it names.
        """
        if not isinstance(harnesses, Mapping):
            self._change_harness(harnesses)
            return
        self._base.check_agents(harnesses)
        # All are read first, so that a bad one changes none.
        parsed = {agent: as_harness(harness, self.features) for agent, harness in harnesses.items()}
        for agent, harness in parsed.items():
            self._change_harness(harness, self._numbers[agent])

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Begin an episode, under any harnesses that have been set since the last. A seed clears the feedback."""
        bare_rows, infos = self._base.reset(seed, options)
        self._rollout.begin(forget=seed is not None)
        return self._observe(bare_rows), infos

    def step(self, actions: Mapping[str, Any]) -> Results:
        """Play each agent's action, or its fallback in that place. Its ``info["fallback"]`` says which."""
        agents = self._base.acting(actions)
        lanes = np.array([self._numbers[agent] for agent in agents])
        allowed, replaced = self._rollout.allowed([actions[agent] for agent in agents], lanes)
        bare_rows, rewards, ended, truncated, infos = self._base.step(dict(zip(agents, allowed, strict=True)))
        observations = self._observe(bare_rows)
        self._rollout.remember(lanes)
        for agent, fallback in zip(agents, replaced.tolist(), strict=True):
            infos[agent]["fallback"] = fallback
            infos[agent] |= self._guard_info(self._numbers[agent])
        return observations, rewards, ended, truncated, infos

    def _observe(self, bare_rows: Observations) -> Observations:
        """Give each agent its harness's row, with the book of its bare row, which has the other agents' orders."""
        rows = self._rollout.observe()
        harnesses = self.harnesses
        for agent, bare_row in bare_rows.items():
            book_end = len(OWN) + len(LEVEL) * harnesses[agent].book_levels
            rows[self._numbers[agent], :book_end] = bare_row[:book_end]
        return {agent: rows[self._numbers[agent]] for agent in bare_rows}
