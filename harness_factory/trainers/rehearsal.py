"""Cheap trials of guards on data that agents learn from, with a constant action or a schedule in the agent's place."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from baselines.feature_models.fitting import FittingData
from harness_factory.language import Harness
from harness_factory.language.drafts import without_open_guards
from lob_gym import Simulator, View
from lob_gym.evaluation.sampling import thinned
from lob_gym.sim import Records
from lob_gym.sim.branching import Base, follow

_MOST_EPISODES = 6_000


@dataclass(frozen=True)
class Period:
    """One stretch of time in which guards are tried.

    Attributes:
        episodes: Those that begin and end in it.
        fitted_on: The data of its feature models. That is all that came before it, or for the first period itself.
    """

    episodes: Records
    fitted_on: FittingData


class Rehearsal:
    """Plays guards period by period, so that a choice made on the first few has read nothing later.

    Args:
        data: All that may be read.
        earlier: Its first parts, each with the ``Market.progress`` at which it ends, as from ``data.parts``.

    Attributes:
        simulator: The market and the task.
        periods: One up to the end of each earlier part, and a last for the rest.
    """

    def __init__(self, data: FittingData, earlier: Sequence[tuple[float, FittingData]] = ()) -> None:
        self.simulator = data.simulator
        episodes = data.fitter.episodes
        episodes = thinned(episodes, 1 + (len(episodes) - 1) // _MOST_EPISODES)
        ends = episodes.copy()
        ends["start_ns"] += self.simulator.task.span_ns
        cuts = [cut for cut, _ in earlier]
        first_period = np.searchsorted(cuts, self.simulator.market.progress(episodes), "right")
        last_period = np.searchsorted(cuts, self.simulator.market.progress(ends), "right")
        parts = [part for _, part in earlier] or [data]
        self.periods = [
            Period(episodes[(first_period == number) & (last_period == number)], parts[max(number - 1, 0)])
            for number in range(len(cuts) + 1)
        ]
        self._total_costs: LRUCache[object, float] = LRUCache(20_000)

    def view(self, harness: Harness, period: Period) -> View:
        """Compile a harness's actions and guards, with the period's feature models."""
        view = dataclasses.replace(harness.compile(), features=(), history=0, raw_events=False)
        return period.fitted_on.for_later(view)

    def choose_bases(self, draft: Harness, usual: int | None = None) -> list[Base]:
        """Choose what stands in for the agent in each period.

        Args:
            draft: It gives the actions allowed, and the guards that have their numbers.
            usual: The agent's usual action. Without one, it is the best base on the period's ``fitted_on``.
        """
        if usual is not None:
            return [usual] * len(self.periods)
        closed = without_open_guards(draft)
        if len(closed.actions) == 1 and not self.simulator.task.kind.quantities:
            return [int(closed.actions[0])] * len(self.periods)
        return [period.fitted_on.fitter.choose_base(self.view(closed, period)) for period in self.periods]

    def total_cost(self, harness: Harness, base: Base, number: int) -> float:
        """Sum the cost of the episodes of the period with this number."""
        key = (harness.guards, harness.lookback, base, number)
        if key not in self._total_costs:
            period = self.periods[number]
            outcomes = play_base(self.simulator, self.view(harness, period), base, period.episodes)
            self._total_costs[key] = -float(outcomes["episode_return"].sum())
        return self._total_costs[key]


def play_base(simulator: Simulator, view: View, base: Base, episodes: Records) -> Records:
    """Play a constant action or a schedule under a view's guards, and give each episode's outcome."""
    if isinstance(base, int) and len(episodes):
        return simulator.play(episodes, base, view)
    batch = simulator.begin(episodes, view)
    while len(batch.live):
        batch.step(follow(base, batch, batch.live), lanes=batch.live)
    return batch.outcomes
