"""The PettingZoo environment: several agents in one book."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from lob_gym.data import Data, Split
from lob_gym.envs.common import Observation, action_number, action_space_of, box, start_info, step_result
from lob_gym.errors import SettingError
from lob_gym.sim import Market, Simulator, Task
from lob_gym.sim.lanes import SharedLanes

MAX_AGENTS = 1024
Observations: TypeAlias = dict[str, Observation]
Infos: TypeAlias = dict[str, dict[str, Any]]
Results: TypeAlias = tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]


class PlacementParallelEnv(ParallelEnv):  # type: ignore[misc]
    """``n_agents`` traders, each with the task of :class:`~lob_gym.envs.single.PlacementEnv`, in one book.

    They start together, each on a random side, or on those of ``options={"side": ["buy", "sell"]}``. They
    queue behind each other in arrival order, see each other's orders, and trade with each other when they
    cross. Each share of the tape fills at most one of them. The seed orders messages that arrive together.
    At the deadline all orders are withdrawn, and then each agent's rest takes from the tape's book.

    With the settings of ``LOBParentOrder-v0``, each works a parent order, and all of them bear each other's impact.
    """

    metadata = {"name": "lob_placement_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(
        self,
        n_agents: int = 2,
        data: Data = None,
        split: Split = "train",
        *,
        render_mode: None = None,
        continuous: bool = False,
        **task: Any,
    ) -> None:
        if not isinstance(n_agents, int | np.integer) or not 1 <= n_agents <= MAX_AGENTS:
            raise SettingError(
                f"n_agents is {n_agents!r}; it must be a whole number from 1 to {MAX_AGENTS:,}"
            )
        if render_mode is not None:
            raise SettingError("the PettingZoo environment does not render; use gym.make")
        settings = Task(**task)  # checked before any data is read
        self.simulator = Simulator(Market(data, split), settings)
        self.task = self.simulator.task
        self.continuous = continuous
        self.slots = self.task.kind.bare_names
        self.numbers = {f"trader_{k}": k for k in range(n_agents)}
        """Each agent's lane."""
        self.possible_agents = list(self.numbers)
        self.agents: list[str] = []
        self.observation_spaces = {agent: box(len(self.slots)) for agent in self.numbers}
        self.action_spaces = {agent: action_space_of(self.task, continuous) for agent in self.numbers}
        self.lanes = SharedLanes.idle(self.simulator, n_agents)

    def observation_space(self, agent: str) -> gym.spaces.Box[Any]:
        """Give an agent's observation space."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.spaces.Space[Any]:
        """Give an agent's action space."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Begin one episode for all agents. ``options`` may fix its ``time`` and ``tape``, and each ``side``."""
        if seed is not None:
            self.lanes.seed(seed)
        # PettingZoo's own API test passes this key, and expects it to be ignored.
        rows = self.lanes.reset_together(
            {key: value for key, value in (options or {}).items() if key != "options"}
        )
        self.agents = list(self.numbers)
        labels = self.simulator.market.labels
        infos = {
            agent: start_info(self.lanes.agent_states, k, labels, self.task.kind)
            for agent, k in self.numbers.items()
        }
        return dict(zip(self.agents, rows, strict=True)), infos

    def step(self, actions: Mapping[str, Any]) -> Results:
        """Make one decision for each agent whose episode has not ended."""
        numbers = np.zeros(len(self.lanes), np.int64)
        for agent in self.acting(actions):
            numbers[self.numbers[agent]] = action_number(actions[agent], self.task.kind, self.continuous)
        rows = self.lanes.step_together(numbers)
        observations = {}
        rewards = {}
        ended = {}
        infos = {}
        for agent in self.agents:
            lane = self.numbers[agent]
            observations[agent] = rows[lane]
            rewards[agent], ended[agent], infos[agent] = step_result(
                self.lanes.outcomes, lane, self.task.kind
            )
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return observations, rewards, ended, dict.fromkeys(ended, False), infos

    def acting(self, actions: Mapping[str, Any]) -> list[str]:
        """List the live agents, each of whom must have an action. Those of agents who have finished are ignored."""
        if not self.agents:
            raise ResetNeeded("no episode is under way: call reset()")
        self.check_agents(actions)
        for agent in self.agents:
            if agent not in actions:
                raise SettingError(f"{agent} has no action; HOLD changes nothing")
        return self.agents

    def check_agents(self, agents: Iterable[str]) -> None:
        """Refuse any name that is not an agent's."""
        for agent in agents:
            if agent not in self.numbers:
                raise SettingError(f"there is no agent {agent!r}; the last is {self.possible_agents[-1]!r}")
