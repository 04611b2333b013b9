"""Raw evidence for a Factory: whole episodes of a harness, and the values that a guard's operands take."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.evaluation import Agent, Arena, Context, Run
from lob_gym.evaluation.agent import fresh
from lob_gym.evaluation.operands import FitModels, read_operand, sample_states
from lob_gym.sim import Records

QUANTILES = (0.02, 0.1, 0.5, 0.9, 0.98)
_REPLAYED_EPISODES = 6
_SAMPLED_EPISODES = 200


@dataclass(frozen=True)
class Decision:
    """One decision of a replayed episode.

    Attributes:
        observation: The row that the agent was shown.
        context: What it was told with that row.
        action: The name of its action, after any fallback.
    """

    observation: NDArray[np.float32]
    context: Context
    action: str


@dataclass(frozen=True)
class Episode:
    """One replayed episode.

    Attributes:
        decisions: Each decision, in order.
        cost: What the episode cost.
        fill_ratio: The fraction that was filled passively.
        costs_by_action: What it would have cost had each action been played throughout, by the action's name.
    """

    decisions: tuple[Decision, ...]
    cost: float
    fill_ratio: float
    costs_by_action: dict[str, float]

    @property
    def regret(self) -> float:
        """Its cost above that of the best constant action in hindsight."""
        return self.cost - min(self.costs_by_action.values())


class Replays:
    """The replays of one harness. It plays nothing until it is read.

    Args:
        arena: The harness's, on data before the test split.
        agent: The one that was trained for the harness.
        episodes: Those on which it was scored, so that a language model's answers are in the cache.
        fit: Gives a view its feature models.
    """

    def __init__(
        self, arena: Arena, agent: Agent, episodes: Records, fit: FitModels = lambda view: view
    ) -> None:
        self._arena = arena
        self._agent = agent
        self._episodes = episodes
        self._fit = fit

    @functools.cached_property
    def episodes(self) -> list[Episode]:
        """A few episodes that are spread over time, in order of rising regret."""
        simulator = self._arena.simulator
        chosen = _pick_evenly(self._episodes, _REPLAYED_EPISODES)
        run = self._arena.run(fresh(self._agent), chosen, trace=True)
        counterfactuals = simulator.counterfactuals(chosen).tolist()
        episodes = []
        for number, decisions in enumerate(self._list_decisions(run)):
            returns = counterfactuals[number]
            episode = Episode(
                decisions=tuple(decisions),
                cost=float(run.costs[number]),
                fill_ratio=float(run.outcomes["fill_ratio"][number]),
                costs_by_action={action.name: -returns[action] for action in simulator.task.actions},
            )
            episodes.append(episode)
        return sorted(episodes, key=lambda episode: episode.regret)

    def quantiles(self, operand: str) -> list[float]:
        """Give an operand's ``QUANTILES`` under a constant ``JOIN``, in the unit of a guard's threshold."""
        values = read_operand(self._arena, operand, self._states, self._fit)
        return list(np.quantile(values, QUANTILES).tolist())

    def _list_decisions(self, run: Run) -> list[list[Decision]]:
        """Sort a traced run's decisions by episode."""
        by_episode: list[list[Decision]] = [[] for _ in run.episodes]
        for step in run.steps:
            for row, number in enumerate(step.episodes):
                action = self._arena.view.kind.action_name(step.actions[row])
                by_episode[number].append(Decision(step.observations[row], step.context.rows([row]), action))
        return by_episode

    @functools.cached_property
    def _states(self) -> Records:
        return sample_states(self._arena.simulator, _pick_evenly(self._episodes, _SAMPLED_EPISODES))


def _pick_evenly(episodes: Records, count: int) -> Records:
    return episodes[np.unique(np.linspace(0, len(episodes) - 1, count).round().astype(np.intp))]
