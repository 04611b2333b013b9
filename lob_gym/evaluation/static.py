"""The bar that every agent has to clear: the cheapest policy that reads no signal.

That is a constant action or, for a parent order, a schedule, with a peg that moves it between decisions or without.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from lob_gym.evaluation.arena import Arena, Run
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, LEAD_VARIATIONS, PEGS, REPEGGED, UNMOVED, UNPEGGED, Peg
from lob_gym.evaluation.sampling import spread_episodes, thinned
from lob_gym.evaluation.schedules import Schedule, untuned_schedules
from lob_gym.sim import Action, Records, Simulator, View
from lob_gym.tasks.schedules import LEAVE, Curve

Returns: TypeAlias = NDArray[np.float64]

_STARTS = 10_000
_STARTS_A_TICKER = 2_000
_SCREENING_EVERY = 10
_SCREENING_ERRORS = 4.0
_FINALISTS = 4
_SCHEDULE_STEPS = 15_000
"""Start times, times decisions, on which a ticker's schedules are tuned."""


@dataclass(frozen=True)
class Static:
    """One policy that reads no signal: what it plays at each decision, and what moves its order between them."""

    base: Action | Schedule
    peg: Peg = UNPEGGED

    @property
    def name(self) -> str:
        """Its name without any settings."""
        return self.peg.prefix + self.base.name

    def __str__(self) -> str:
        base = str(self.base) if isinstance(self.base, Schedule) else self.base.name
        variation = f" ({self.peg.variation})" if self.peg.variation else ""
        return self.peg.prefix + base + variation

    def run(self, simulator: Simulator, episodes: Records) -> Run:
        """Play each of these episodes. A peg reads the true book, even where agents are shown a placebo."""
        simulator = simulator.without_placebo
        if isinstance(self.base, Schedule):
            return Arena(simulator, self.peg.view).run(self.base, episodes)
        return run_of(simulator, episodes, np.full(len(episodes), self.base, np.intp), self.peg.view)


def constants_under(pegs: Sequence[Peg] = PEGS) -> list[Static]:
    """List the constant actions that compete under each of these pegs."""
    return [Static(action, peg) for peg in pegs for action in _actions_under(peg)]


def _actions_under(peg: Peg) -> Sequence[Action]:
    if peg == UNPEGGED:
        return tuple(Action)
    if peg == REPEGGED:
        return [action for action in Action if action not in (Action.CROSS, Action.HOLD)]
    if peg in (UNMOVED, KEEP_THE_LEAD):
        return Action.IMPROVE, Action.JOIN
    return [Action.IMPROVE]


def in_words(name: str) -> str:
    """A static policy's name, as a sentence has it."""
    return f"a constant {name}" if name.removeprefix(REPEGGED.prefix)[:1].isupper() else name


def tickers_of(simulator: Simulator, episodes: Records) -> NDArray[np.str_]:
    return np.array([tape.info.ticker for tape in simulator.market.tapes]).take(episodes["tape"])


def run_of(
    simulator: Simulator, episodes: Records, actions: NDArray[np.intp], view: View | None = None
) -> Run:
    """Play the run in which each episode repeats its action throughout, under any guards of ``view``."""
    outcomes = simulator.play(episodes, actions, view)
    played = actions[:, None].astype(np.int16)
    return Run(episodes, outcomes, played, np.zeros(played.shape, np.bool_), np.zeros(len(episodes)))


def static_returns(simulator: Simulator, episodes: Records, statics: Sequence[Static]) -> Returns:
    """Play each policy on the same episodes, and give the returns as [episode, policy]."""
    return np.column_stack([-static.run(simulator, episodes).costs for static in statics])


_desk_costs: LRUCache[object, dict[tuple[Static, str], float]] = LRUCache(32)


class ScheduleTuner:
    """Tunes schedules by their mean cost on some splits, none of which should be the one scored.

    Desks on the same data and task share their costs, so each schedule is played once under each peg.
    """

    def __init__(self, *simulators: Simulator) -> None:
        self._simulators = simulators
        self.tickers = sorted({tape.info.ticker for split in simulators for tape in split.market.tapes})
        starts = max(200, _SCHEDULE_STEPS // simulators[0].task.decisions) * len(self.tickers)
        total = sum(split.positions for split in simulators)
        self._episodes = [
            spread_episodes(split, max(1, starts * split.positions // total)) for split in simulators
        ]
        self._costs = _desk_costs.setdefault(tuple(split.identity for split in simulators), {})

    def cost(self, schedule: Schedule, ticker: str | None = None, peg: Peg = UNPEGGED) -> float:
        """Sum a schedule's cost over the episodes of one ticker, or of all."""
        if ticker is None:
            return sum(self.cost(schedule, name, peg) for name in self.tickers)
        static = Static(schedule, peg)
        if (static, ticker) not in self._costs:
            total = 0.0
            for simulator, episodes in zip(self._simulators, self._episodes, strict=True):
                own = episodes[tickers_of(simulator, episodes) == ticker]
                total += float(static.run(simulator, own).costs.sum())
            self._costs[static, ticker] = total
        return self._costs[static, ticker]

    def best(self, ticker: str | None = None, peg: Peg = UNPEGGED) -> Schedule:
        """Tune every curve under one peg, and give the cheapest."""
        cost = functools.partial(self.cost, ticker=ticker, peg=peg)
        schedules = [
            start.tune(cost)
            for start in untuned_schedules(self._simulators[0].task.kind)
            if peg == UNPEGGED or start.curve != LEAVE
        ]
        return min(schedules, key=cost)

    def best_static(self, ticker: str | None, pegs: Sequence[Peg]) -> Static:
        """Find the cheapest schedule under any of these pegs.

        Tuning every curve under every peg would take minutes. So only TWAP and the curves that won without the rule
        are tuned to keep the lead, and the remaining pegs are tried on two schedules as they are.
        """
        unpegged = self.best(ticker)
        found = [(unpegged, UNPEGGED)]
        if REPEGGED in pegs:
            found.append((self.best(ticker, REPEGGED), REPEGGED))
        if KEEP_THE_LEAD in pegs:
            cost = functools.partial(self.cost, ticker=ticker, peg=KEEP_THE_LEAD)
            curves: list[Curve] = ["twap"]
            curves += [schedule.curve for schedule, _ in found if schedule.curve != LEAVE]
            leading = min((Schedule(curve, Action.JOIN).tune(cost) for curve in curves), key=cost)
            others = [peg for peg in (UNMOVED, KEEP_THE_LEAD, *LEAD_VARIATIONS) if peg in pegs]
            found += [(schedule, peg) for peg in others for schedule in (leading, unpegged)]
        return Static(*min(found, key=lambda pair: self.cost(pair[0], ticker, pair[1])))


@dataclass(frozen=True)
class StaticPolicy:
    """A static policy for each ticker, so that no agent gets credit for merely telling tickers apart."""

    by_ticker: dict[str, Static]
    pooled: Static
    """The best over all tickers, which one that was not seen gets."""

    @classmethod
    def chosen_on(cls, *simulators: Simulator, pegs: Sequence[Peg] = PEGS) -> StaticPolicy:
        """Choose by the mean return on these splits, none of which should be the one scored.

        Args:
            simulators: the splits, each with the task.
            pegs: those that compete. They include ``UNPEGGED``.
        """
        if simulators[0].task.kind.schedules:
            tuner = ScheduleTuner(*simulators)
            by_ticker = {ticker: tuner.best_static(ticker, pegs) for ticker in tuner.tickers}
            return cls(by_ticker, tuner.best_static(None, pegs))
        key = (tuple(pegs), _STARTS, *(simulator.identity for simulator in simulators))
        if key not in _chosen_constants:
            _chosen_constants[key] = _best_constants(simulators, constants_under(pegs))
        return _chosen_constants[key]

    def or_cheaper(self, other: StaticPolicy, simulator: Simulator, episodes: Records) -> StaticPolicy:
        """Give each ticker whichever of the two policies costs less on its part of these episodes.

        This is the bar under another condition, such as reaction. The policy that was chosen for that condition can
        turn out dearer than the usual one, and a saving over it alone would then seem to grow.
        """
        tickers = tickers_of(simulator, episodes)
        by_ticker = {}
        for ticker in np.unique(tickers).tolist():
            candidates = list(dict.fromkeys([self._of(ticker), other._of(ticker)]))
            returns = static_returns(simulator, episodes[tickers == ticker], candidates)
            by_ticker[ticker] = candidates[returns.sum(axis=0).argmax()]
        return StaticPolicy(by_ticker, self.pooled)

    def _of(self, ticker: str) -> Static:
        return self.by_ticker.get(ticker, self.pooled)

    def parts(self, simulator: Simulator, episodes: Records) -> Iterator[tuple[Static, NDArray[np.intp]]]:
        """Yield each policy that plays in these episodes, with the numbers of those that it plays."""
        by_tape = [self._of(tape.info.ticker) for tape in simulator.market.tapes]
        for static in dict.fromkeys(by_tape):
            numbers = np.flatnonzero(np.array([other == static for other in by_tape]).take(episodes["tape"]))
            if len(numbers):
                yield static, numbers

    def name(self, simulator: Simulator, episodes: Records, settings: bool = True) -> str:
        """Name what it plays in these episodes, with or without the ``settings`` of a schedule or a peg."""
        played = [static for static, _ in self.parts(simulator, episodes)]
        played.sort(key=lambda static: (str(static.base), PEGS.index(static.peg)))
        return "/".join(dict.fromkeys(str(static) if settings else static.name for static in played))

    def run(self, simulator: Simulator, episodes: Records) -> Run:
        """Play each episode with its ticker's policy."""
        parts = list(self.parts(simulator, episodes))
        runs = [static.run(simulator, episodes[numbers]) for static, numbers in parts]
        return Run.joined(runs)[np.argsort(np.concatenate([numbers for _, numbers in parts]))]


_chosen_constants: LRUCache[object, StaticPolicy] = LRUCache(32)


def _best_constants(simulators: Sequence[Simulator], candidates: Sequence[Static]) -> StaticPolicy:
    """All candidates play a sample of the episodes. Only those that may then be best for some ticker play the rest."""
    grids = []
    for simulator in simulators:
        count = len({tape.info.ticker for tape in simulator.market.tapes})
        grids.append((simulator, spread_episodes(simulator, max(_STARTS, _STARTS_A_TICKER * count))))

    def play(every: int, statics: Sequence[Static]) -> tuple[dict[str, Returns], Returns]:
        """Give each ticker's returns and all, as [episode, policy], weighted so that a split counts by its length."""
        parts = [(split, thinned(episodes, every)) for split, episodes in grids]
        returns = np.vstack(
            [static_returns(split, some, statics) * (split.positions / len(some)) for split, some in parts]
        )
        tickers = np.concatenate([tickers_of(*part) for part in parts])
        return {ticker: returns[tickers == ticker] for ticker in np.unique(tickers).tolist()}, returns

    by_ticker, pooled = play(_SCREENING_EVERY, candidates)
    left = [_contenders(returns, candidates) for returns in (*by_ticker.values(), pooled)]
    if any(len(numbers) > 1 for numbers in left):
        candidates = [candidates[number] for number in sorted(set().union(*left))]
        by_ticker, pooled = play(1, candidates)
    best = {ticker: candidates[returns.sum(axis=0).argmax()] for ticker, returns in by_ticker.items()}
    return StaticPolicy(best, candidates[pooled.sum(axis=0).argmax()])


def _contenders(returns: Returns, candidates: Sequence[Static]) -> set[int]:
    """Find the policies that are not clearly behind on this sample.

    The rules that keep the lead are many and slow to play, so of those only the best few that differ go on.
    """
    totals = returns.sum(axis=0)
    behind = returns[:, [totals.argmax()]] - returns
    margin = _SCREENING_ERRORS * behind.std(axis=0) / np.sqrt(len(behind) / 2)
    is_close = behind.mean(axis=0) <= margin
    is_plain = np.array([static.peg in (UNPEGGED, REPEGGED) for static in candidates])
    _, best_first = np.unique(-totals, return_index=True)
    finalists = best_first[is_close[best_first]][:_FINALISTS]
    return {*finalists.tolist(), *np.flatnonzero(is_close & is_plain).tolist()}


def best_static(*simulators: Simulator) -> Action | Schedule:
    """The one constant action, or for a parent order the one schedule, with the best mean return on these splits.

    It has no peg, so it can be played in a bare environment. The bar of a comparison may have one, and be cheaper.
    """
    return StaticPolicy.chosen_on(*simulators, pegs=[UNPEGGED]).pooled.base
