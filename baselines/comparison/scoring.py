"""The one way to score policies: under each of some conditions, on the same episodes as the best static policy.

A comparison and a campaign's final test both come here. They differ in how they play the episodes and in which
static policy they measure against, and each says so with a :class:`Player` and a :class:`Bar`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from baselines.comparison.conditions import AS_GIVEN, Condition
from baselines.comparison.details import Details
from baselines.comparison.entry import Entry
from baselines.comparison.rows import Played, Row, rows_of
from lob_gym import Market, Simulator
from lob_gym.data import Split
from lob_gym.evaluation import Run
from lob_gym.evaluation.pegs import PEGS, Peg
from lob_gym.evaluation.static import Mapper, ScheduleTuner, StaticPolicy
from lob_gym.sim import Records

CHOSEN_ON: dict[str, tuple[Split, ...]] = {
    "train": ("validation",),
    "validation": ("train",),
    "test": ("train", "validation"),
}
"""For each split that can be scored, those on which the best static policy is chosen."""


class Player(Protocol):
    """Plays entries on a fixed set of episodes."""

    @property
    def episodes(self) -> Records:
        """The episodes, in the order of each run's rows."""

    def play(self, simulator: Simulator, entries: Sequence[Entry]) -> list[Played]:
        """Play every agent of every entry on all of the episodes."""


def choose_static(scored: Simulator, pegs: Sequence[Peg] = PEGS, mapper: Mapper = map) -> StaticPolicy:
    """Choose the best static policy for a simulator's task, on other splits than the one that it scores."""
    return StaticPolicy.chosen_on(*_other_splits(scored), pegs=pegs, mapper=mapper)


def _other_splits(scored: Simulator) -> list[Simulator]:
    market = scored.market
    return [Simulator(Market(market.dataset, split), scored.task) for split in CHOSEN_ON[market.split]]


@dataclass(frozen=True)
class Bar:
    """The static policy that agents are measured against.

    Attributes:
        usual: The one that was chosen for the task's own conditions.
        pegs: The pegs that compete when it is chosen again.
        mapper: Runs that choice for each of a panel's tickers.
    """

    usual: StaticPolicy
    pegs: Sequence[Peg] = PEGS
    mapper: Mapper = map

    def choose_under(self, condition: Condition, simulator: Simulator, episodes: Records) -> StaticPolicy:
        """Take the cheaper of the usual policy and the one that is chosen for the condition.

        Args:
            condition: What differs from the task's own conditions.
            simulator: The split that is scored, under that condition.
            episodes: Those that are scored.
        """
        if condition == AS_GIVEN:
            return self.usual.or_idle(simulator, episodes)
        cheaper = self.usual.or_cheaper(choose_static(simulator, self.pegs, self.mapper), simulator, episodes)
        return cheaper.or_idle(simulator, episodes)


class QuickBar(Bar):
    """A bar for many conditions. Constants are chosen in full under each, but schedules from a shortlist.

    Args:
        bar: The usual bar.
        as_given: The split that is scored, under the task's own conditions. The shortlist is tuned for those.
    """

    def __init__(self, bar: Bar, as_given: Simulator) -> None:
        super().__init__(bar.usual, bar.pegs, bar.mapper)
        self._as_given = as_given

    def choose_under(self, condition: Condition, simulator: Simulator, episodes: Records) -> StaticPolicy:
        """Do as :meth:`Bar.choose_under` does."""
        if condition == AS_GIVEN or not simulator.task.kind.schedules:
            return super().choose_under(condition, simulator, episodes)
        earlier = ScheduleTuner(*_other_splits(self._as_given))
        tuner = ScheduleTuner(*_other_splits(simulator))
        by_ticker = {ticker: tuner.best_after(earlier, ticker, self.pegs) for ticker in tuner.tickers}
        cheaper = self.usual.or_cheaper(StaticPolicy(by_ticker, self.usual.pooled), simulator, episodes)
        return cheaper.or_idle(simulator, episodes)


@dataclass(frozen=True)
class Scored:
    """What some entries played under one condition, and the static policy that they are measured against there."""

    condition: Condition
    simulator: Simulator
    episodes: Records
    static: StaticPolicy
    played: Sequence[Played]

    def played_by(self, name: str) -> Played:
        """Find what the entry with this name played."""
        return next(played for played in self.played if played.name == name)

    def rows(self, start: Run | None = None, risks: bool = True) -> list[Row]:
        """Work out the figures. The arguments and the order are those of :func:`rows_of`."""
        return list(rows_of(self.simulator, self.episodes, self.static, self.played, start, risks))

    def details(self) -> Details:
        """Keep what is needed to list every episode and every fill."""
        return Details(self.simulator, self.episodes, self.static, self.played)


def score_policies(
    entries: Sequence[Entry], conditions: Sequence[Condition], simulator: Simulator, player: Player, bar: Bar
) -> list[Scored]:
    """Play policies under each of some conditions. None is trained again.

    Args:
        entries: The policies. Their own agents play the first condition, and copies of them play each other.
        conditions: Each is applied to the simulator's task by itself.
        simulator: The split to score, and the task.
        player: Holds the episodes, and plays them.
        bar: What the policies are measured against.

    Returns:
        What was played under each condition, in their order.
    """
    # The copies are made before any play, so that none remembers these episodes.
    copies = [[entry.copy() for entry in entries] for _ in conditions[1:]]
    scored = []
    for condition, playing in zip(conditions, [entries, *copies], strict=True):
        changed = condition.apply(simulator)
        played = player.play(changed, playing)
        static = bar.choose_under(condition, changed, player.episodes)
        scored.append(Scored(condition, changed, player.episodes, static, played))
    return scored
