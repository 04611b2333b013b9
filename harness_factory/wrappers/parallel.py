"""A harness on each agent of the PettingZoo environment."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from pettingzoo.utils import BaseParallelWrapper

from harness_factory.language import Harness
from harness_factory.wrappers.lanes import HarnessedLanes
from harness_factory.wrappers.single import as_harness
from lob_gym.envs.common import Observation, box
from lob_gym.envs.parallel import Infos, Observations, PlacementParallelEnv, Results
from lob_gym.errors import SettingError
from lob_gym.evaluation import Context
from lob_gym.sim.layout import LEVEL_SLOTS, OWN_SLOTS

Harnesses: TypeAlias = Harness | str | Mapping[str, Harness | str] | None
_ONLY = np.zeros(1, np.intp)


class HarnessParallelWrapper(BaseParallelWrapper):  # type: ignore[misc]
    """Does for ``lob_gym.parallel_env`` what :class:`~harness_factory.HarnessWrapper` does for ``gym.make``.

    ``harnesses`` is one for all, or a mapping from agents to their own; any left out wear the starting one.
    Book levels and the own state hold the other agents' orders. Features and raw events are the tape's alone.
    """

    def __init__(self, env: Any, harnesses: Harnesses = None) -> None:
        if not isinstance(env, PlacementParallelEnv):
            raise SettingError("HarnessParallelWrapper goes directly on what lob_gym.parallel_env gives")
        super().__init__(env)
        self._base = env
        self._lanes = {agent: HarnessedLanes(env.simulator, 1, Harness()) for agent in env.possible_agents}
        self.set_harness(harnesses)
        for lanes in self._lanes.values():
            lanes.reset(_ONLY)
        self.slots = self._lanes[env.possible_agents[0]].slots
        self.observation_spaces = {agent: box(len(self.slots)) for agent in self._lanes}
        self._book_ends: dict[str, int] = {}

    def observation_space(self, agent: str) -> gym.spaces.Box[Any]:
        return self.observation_spaces[agent]

    @property
    def harnesses(self) -> dict[str, Harness]:
        """The harness in force for each agent."""
        return {agent: lanes.harness for agent, lanes in self._lanes.items()}

    @property
    def fallbacks(self) -> dict[str, int]:
        """How many of each agent's actions have been replaced so far."""
        return {agent: lanes.fallbacks for agent, lanes in self._lanes.items()}

    def context(self, agent: str) -> Context:
        return self._lanes[agent].context

    def action_masks(self) -> dict[str, NDArray[np.bool_]]:
        return {agent: np.array(lanes.masks[0]) for agent, lanes in self._lanes.items()}

    def set_harness(self, harnesses: Harnesses) -> None:
        """Takes effect at the next reset. A mapping changes only the agents that it names."""
        named = (
            harnesses if isinstance(harnesses, Mapping) else dict.fromkeys(self._lanes, as_harness(harnesses))
        )
        self._base.check_agents(named)
        for agent, harness in {agent: as_harness(harness) for agent, harness in named.items()}.items():
            self._lanes[agent].set_harness(harness)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        self._base.lanes["forward"] = any(lanes.forward for lanes in self._lanes.values())
        bare, infos = self._base.reset(seed, options)
        for agent, lanes in self._lanes.items():
            if seed is not None:
                lanes.forget()
            lanes.reset(_ONLY)
            self._book_ends[agent] = OWN_SLOTS + LEVEL_SLOTS * lanes.harness.book_levels
        return {agent: self._observe(agent, row) for agent, row in bare.items()}, infos

    def step(self, actions: Mapping[str, Any]) -> Results:
        allowed = {
            agent: self._lanes[agent].allowed([actions[agent]]) for agent in self._base.acting(actions)
        }
        bare, rewards, ended, truncated, infos = self._base.step(
            {a: pair[0][0] for a, pair in allowed.items()}
        )
        observations = {agent: self._observe(agent, row) for agent, row in bare.items()}
        for agent, (_, replaced) in allowed.items():
            k = self._base.numbers[agent]
            self._lanes[agent].remember(self._base.outcomes[k : k + 1])
            infos[agent]["fallback"] = bool(replaced[0])
        return observations, rewards, ended, truncated, infos

    def _observe(self, agent: str, bare: Observation) -> Observation:
        k, end = self._base.numbers[agent], self._book_ends[agent]
        row: Observation = self._lanes[agent].observe(self._base.sights[k : k + 1])[0]
        row[:end] = bare[:end]
        return row
