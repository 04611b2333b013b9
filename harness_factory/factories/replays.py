"""Raw evidence for a Factory: whole episodes of a harness, and the values that a guard's operands take."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym import Action, Simulator, View
from lob_gym.evaluation import Agent, Arena, Context
from lob_gym.evaluation.agent import fresh
from lob_gym.sim import Records

_PLAYED = 6
_SAMPLED_EPISODES, _SAMPLED_DECISIONS = 200, 10
QUANTILES = (0.02, 0.1, 0.5, 0.9, 0.98)
Fit = Callable[[View], View]


@dataclass(frozen=True)
class Decision:
    observation: NDArray[np.float32]
    context: Context
    action: str
    """The name of the agent's, after any fallback."""


@dataclass(frozen=True)
class Episode:
    decisions: tuple[Decision, ...]
    cost: float
    fill_ratio: float
    costs_by_action: dict[str, float]
    """Had each action been played throughout."""

    @property
    def regret(self) -> float:
        return self.cost - min(self.costs_by_action.values())


class Replays:
    """It plays nothing until it is read.

    Args:
        arena: the harness's, on data before the test split.
        agent: the harness's.
        episodes: those on which it was scored, so that a language model's answers are in the cache.
        fit: gives a view its calculators.
    """

    def __init__(self, arena: Arena, agent: Agent, episodes: Records, fit: Fit = lambda view: view) -> None:
        self._arena, self._agent, self._episodes, self._fit = arena, agent, episodes, fit

    @functools.cached_property
    def episodes(self) -> list[Episode]:
        """A few, spread over time, by rising regret."""
        chosen = _spread(self._episodes, _PLAYED)
        run = self._arena.run(fresh(self._agent), chosen, trace=True)
        decisions: list[list[Decision]] = [[] for _ in chosen]
        for step in run.steps:
            for row, number in enumerate(step.episodes):
                action = self._arena.view.kind.action_name(step.actions[row])
                decisions[number].append(Decision(step.observations[row], step.context.rows([row]), action))
        named = self._arena.simulator.task.actions
        found = (
            Episode(tuple(made), cost, fill_ratio, {action.name: -returns[action] for action in named})
            for made, cost, fill_ratio, returns in zip(
                decisions,
                run.costs.tolist(),
                run.outcomes["fill_ratio"].tolist(),
                self._arena.simulator.counterfactuals(chosen).tolist(),
                strict=True,
            )
        )
        return sorted(found, key=lambda episode: episode.regret)

    def quantiles(self, operand: str) -> list[float]:
        """An operand's ``QUANTILES``, in the unit of a guard's threshold, under constant ``JOIN``."""
        return list(
            np.quantile(operand_values(self._arena, operand, self._states, self._fit), QUANTILES).tolist()
        )

    @functools.cached_property
    def _states(self) -> Records:
        return visited_states(self._arena.simulator, _spread(self._episodes, _SAMPLED_EPISODES))


def operand_values(arena: Arena, operand: str, states: Records, fit: Fit) -> NDArray[np.float32]:
    """In the unit of a guard's threshold."""
    feature, number = arena.view.operand(operand)
    alone = View(1, arena.view.lookback, features=(feature.name,) if feature else (), known=arena.view.known)
    rows = Arena(arena.simulator, fit(alone)).observe(states)
    values = rows[:, alone.shown.index(feature.slots[number].name)] if feature else states["own"][:, number]
    return np.sinh(values) if feature and feature.expressions else values


def visited_states(simulator: Simulator, episodes: Records) -> Records:
    """At up to about ten decisions of each episode, under constant ``JOIN``."""
    batch, states = simulator.begin(episodes), []
    for decision in range(simulator.task.decisions):
        if decision % max(1, simulator.task.decisions // _SAMPLED_DECISIONS) == 0:
            states.append(batch.agent_states[batch.live])
        batch.step(np.full(len(batch), Action.JOIN))
    return np.concatenate(states, dtype=batch.agent_states.dtype)


def _spread(episodes: Records, count: int) -> Records:
    return episodes[np.unique(np.linspace(0, len(episodes) - 1, count).round().astype(np.intp))]
