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
        env: from ``lob_gym.parallel_env``.
        harnesses: one for all, or a mapping from agents to their own. Any left out get the starting harness.
        features: those that get slots; by default, those registered so far.
    """

    def __init__(self, env: Any, harnesses: Harnesses = None, features: Features | None = None) -> None:
        if not isinstance(env, PlacementParallelEnv):
            raise SettingError("HarnessParallelWrapper goes directly on what lob_gym.parallel_env gives")
        super().__init__(env)
        self._base, self._numbers = env, env.numbers
        self._start(env.lanes, None if isinstance(harnesses, Mapping) else harnesses, features)
        self.set_harness(harnesses)
        self._rollout.begin()
        self.observation_spaces = {agent: box(len(self.slots)) for agent in self._numbers}

    def observation_space(self, agent: str) -> gym.spaces.Box[Any]:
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
        """How this agent should read its latest observation."""
        return self._rollout.context(self._numbers[agent])

    def action_masks(self) -> dict[str, NDArray[np.bool_]]:
        """Which actions each agent's harness allows."""
        return dict(zip(self._numbers, self._rollout.masks.copy(), strict=True))

    def set_harness(self, harnesses: Harnesses) -> None:
        """Takes effect at the next reset. A mapping changes only the agents that it names."""
        if not isinstance(harnesses, Mapping):
            return self._set(harnesses)
        self._base.check_agents(harnesses)
        for agent, harness in {
            agent: as_harness(one, self.features) for agent, one in harnesses.items()
        }.items():
            self._set(harness, self._numbers[agent])
        return None

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        bare, infos = self._base.reset(seed, options)
        self._rollout.begin(forget=seed is not None)
        return self._observe(bare), infos

    def step(self, actions: Mapping[str, Any]) -> Results:
        agents = self._base.acting(actions)
        lanes = np.array([self._numbers[agent] for agent in agents])
        allowed, replaced = self._rollout.allowed([actions[agent] for agent in agents], lanes)
        bare, rewards, ended, truncated, infos = self._base.step(dict(zip(agents, allowed, strict=True)))
        observations = self._observe(bare)
        self._rollout.remember(lanes)
        for agent, fallback in zip(agents, replaced.tolist(), strict=True):
            infos[agent] |= {"fallback": fallback} | self._guard_info(self._numbers[agent])
        return observations, rewards, ended, truncated, infos

    def _observe(self, bare: Observations) -> Observations:
        rows, harnesses = self._rollout.observe(), self.harnesses
        for agent, row in bare.items():
            end = len(OWN) + len(LEVEL) * harnesses[agent].book_levels
            rows[self._numbers[agent], :end] = row[:end]
        return {agent: rows[self._numbers[agent]] for agent in bare}
