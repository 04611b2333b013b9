"""Chooses the bar that every agent has to clear: the cheapest policy that reads no signal.

That is one of the task kind's constant actions or schedules, with a peg that moves it between decisions or without.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from lob_gym.evaluation.arena import Arena, Run
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, LEAD_VARIATIONS, PEGS, REPEGGED, UNMOVED, UNPEGGED, Peg
from lob_gym.evaluation.quoters import Quoter
from lob_gym.evaluation.sampling import spread_by_ticker, spread_episodes, thinned
from lob_gym.evaluation.schedules import Schedule
from lob_gym.evaluation.weights import ticker_weights
from lob_gym.sim import Action, Records, Simulator, View
from lob_gym.tasks.quoting import QuotingRule
from lob_gym.tasks.schedules import LEAVE, ScheduleRule

Returns: TypeAlias = NDArray[np.float64]
"""As [episode, policy]."""
Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like ``map``, or a pool's: it gives the results in order."""
RuleAgent: TypeAlias = Schedule | Quoter
"""An agent that plays a static policy with settings."""

_STARTS = 10_000
"""Constants are compared on this many start times of each split, or on so many for each ticker if that is more."""
_STARTS_A_TICKER = 2_000
_SCREENING_EVERY = 10
"""All constants play one start time in this many."""
_SCREENING_ERRORS = 4.0
"""A constant that is then more than this many standard errors behind plays no more."""
_FINALISTS = 4
_MOST_NAMES = 2
_SCHEDULE_STEPS = 15_000
"""Start times, times decisions, on which a ticker's schedules are tuned."""
_FEWEST_SCHEDULE_STARTS = 200


@dataclass(frozen=True)
class Static:
    """One policy that reads no signal.

    Attributes:
        base: What it plays at each decision.
        peg: What moves its order between decisions.
    """

    base: Action | RuleAgent
    peg: Peg = UNPEGGED

    @property
    def name(self) -> str:
        """Its name without any settings."""
        return self.peg.prefix + self.base.name

    def __str__(self) -> str:
        base = str(self.base) if isinstance(self.base, RuleAgent) else self.base.name
        variation = f" ({self.peg.variation})" if self.peg.variation else ""
        return self.peg.prefix + base + variation

    def run(self, simulator: Simulator, episodes: Records) -> Run:
        """Play each of these episodes. A peg reads the true book, even where agents are shown a placebo."""
        simulator = simulator.without_placebo
        if isinstance(self.base, RuleAgent):
            return Arena(simulator, self.peg.view).run(self.base, episodes)
        return run_of(simulator, episodes, np.full(len(episodes), self.base, np.intp), self.peg.view)


def constants_under(pegs: Sequence[Peg] = PEGS, constants: Sequence[Action] = tuple(Action)) -> list[Static]:
    """Pair each of these pegs with each of a task kind's ``constants`` that is worth trying under it."""
    statics = []
    for peg in pegs:
        statics += [Static(action, peg) for action in _actions_under(peg) if action in constants]
    return statics


def _actions_under(peg: Peg) -> Sequence[Action]:
    if peg == UNPEGGED:
        return tuple(Action)
    if peg == REPEGGED:
        return [action for action in Action if action not in (Action.CROSS, Action.HOLD)]
    if peg in (UNMOVED, KEEP_THE_LEAD):
        return [Action.IMPROVE, Action.JOIN]
    return [Action.IMPROVE]


def in_words(name: str) -> str:
    """Word a static policy's name for a sentence. An action, whose name is in capitals, is called a constant."""
    is_action = name.removeprefix(REPEGGED.prefix)[:1].isupper()
    return f"a constant {name}" if is_action else name


def tickers_of(simulator: Simulator, episodes: Records) -> NDArray[np.str_]:
    """Give each episode's ticker."""
    return np.array([tape.info.ticker for tape in simulator.market.tapes]).take(episodes["tape"])


def _tickers_in(simulator: Simulator) -> set[str]:
    return {tape.info.ticker for tape in simulator.market.tapes}


def _spread_alike(simulator: Simulator, starts: int) -> Records:
    """Spread episodes over a split. Each of a panel's tickers gets as many, so that each has a well-chosen policy."""
    if not simulator.market.is_panel:
        return spread_episodes(simulator, starts)
    tickers = ticker_weights(simulator)
    return spread_by_ticker(simulator, dict.fromkeys(tickers, starts / len(tickers)))


def _weigh_tickers(simulators: Sequence[Simulator]) -> dict[str, float]:
    """Give what each ticker's mean counts for in the policy of all tickers."""
    weights = dict.fromkeys(set().union(*map(_tickers_in, simulators)), 1.0)
    if simulators[0].market.is_panel:
        weights = dict.fromkeys(weights, 0.0)
        for simulator in simulators:
            for ticker, weight in ticker_weights(simulator).items():
                weights[ticker] += weight
    return weights


def run_of(
    simulator: Simulator, episodes: Records, actions: NDArray[np.intp], view: View | None = None
) -> Run:
    """Play the run in which each episode repeats its action throughout, under any guards of ``view``."""
    return Run(
        episodes,
        outcomes=simulator.play(episodes, actions, view),
        actions=actions[:, None].astype(np.int16),
        replaced=np.zeros((len(actions), 1), np.bool_),
        thinking_seconds=np.zeros(len(episodes)),
    )


def static_returns(simulator: Simulator, episodes: Records, statics: Sequence[Static]) -> Returns:
    """Play each policy on the same episodes, and give the returns as [episode, policy]."""
    return np.column_stack([-static.run(simulator, episodes).costs for static in statics])


def _best_of(statics: Sequence[Static], returns: Returns) -> Static:
    """Give the policy with the highest total return, or the first of those that tie."""
    return statics[int(returns.sum(axis=0).argmax())]


class _Tally(NamedTuple):
    """A policy's total cost on some episodes, that of its squares, and in how many of them it had a passive fill."""

    cost: float
    squares: float
    filled: int


_desk_tallies: LRUCache[object, dict[tuple[Static, str], _Tally]] = LRUCache(32)
"""For some splits and a task, how each schedule did under each peg on each ticker."""


class ScheduleTuner:
    """Tunes the task kind's schedules by their mean cost.

    Tuners on the same data and task share their costs, so each schedule is played once under each peg.

    Args:
        simulators: The splits, each with the task. None should be the split that is scored.

    Attributes:
        tickers: Those of all the splits, in alphabetical order.
    """

    def __init__(self, *simulators: Simulator) -> None:
        task = simulators[0].task
        self.tickers = sorted(set().union(*map(_tickers_in, simulators)))
        self._simulators = simulators
        self._weights = _weigh_tickers(simulators)
        self._rules = task.kind.schedules
        self._quoters: dict[str | None, list[Quoter]] = {}
        self._tallies = _desk_tallies.setdefault(tuple(simulator.identity for simulator in simulators), {})

        # The splits share the start times by their length.
        starts = max(_FEWEST_SCHEDULE_STARTS, _SCHEDULE_STEPS // task.decisions) * len(self.tickers)
        positions = sum(simulator.positions for simulator in simulators)
        self._episodes = [
            _spread_alike(simulator, max(1, starts * simulator.positions // positions))
            for simulator in simulators
        ]

    def cost(self, schedule: RuleAgent, ticker: str | None = None, peg: Peg = UNPEGGED) -> float:
        """Sum a schedule's cost over the episodes of one ticker, or of all."""
        if ticker is None:
            return sum(self._weights[name] * self.cost(schedule, name, peg) for name in self.tickers)
        return self._tally(Static(schedule, peg), ticker).cost

    def mean_and_variance(self, schedule: RuleAgent) -> tuple[float, float]:
        """Give those of a schedule's cost, over the episodes of all tickers."""
        tallies = [self._tally(Static(schedule), ticker) for ticker in self.tickers]
        count = sum(map(len, self._episodes))
        mean = sum(tally.cost for tally in tallies) / count
        return mean, sum(tally.squares for tally in tallies) / count - mean**2

    def share_filled(self, schedule: RuleAgent) -> float:
        """Give the share of episodes in which a schedule has a passive fill."""
        tallies = [self._tally(Static(schedule), ticker) for ticker in self.tickers]
        return sum(tally.filled for tally in tallies) / sum(map(len, self._episodes))

    def _tally(self, static: Static, ticker: str) -> _Tally:
        if (static, ticker) not in self._tallies:
            cost = 0.0
            squares = 0.0
            filled = 0
            for simulator, episodes in zip(self._simulators, self._episodes, strict=True):
                run = static.run(simulator, episodes[tickers_of(simulator, episodes) == ticker])
                cost += float(run.costs.sum())
                squares += float(run.costs @ run.costs)
                filled += int(np.count_nonzero(run.outcomes["passive_filled"]))
            self._tallies[static, ticker] = _Tally(cost, squares, filled)
        return self._tallies[static, ticker]

    @property
    def _untuned(self) -> list[Schedule]:
        return [Schedule(**vars(rule)) for rule in self._rules if isinstance(rule, ScheduleRule)]

    def fitted(self, quoter: Quoter, ticker: str | None = None) -> Quoter:
        """Fit a quoter's model of the market to one ticker, or to all."""
        task = self._simulators[0].task
        segments = [segment for simulator in self._simulators for segment in simulator.market.segments]
        of_ticker = [segment for segment in segments if ticker in (None, segment.tape.info.ticker)]
        return quoter.fitted_to(of_ticker, task.horizon_ns // task.decisions)

    def _fitted_quoters(self, ticker: str | None) -> list[Quoter]:
        names = [rule.name for rule in self._rules if isinstance(rule, QuotingRule)]
        if ticker not in self._quoters:
            fitted = self.fitted(Quoter(), ticker) if names else Quoter()
            self._quoters[ticker] = [dataclasses.replace(fitted, name=name) for name in names]
        return self._quoters[ticker]

    def best(self, ticker: str | None = None, peg: Peg = UNPEGGED) -> RuleAgent:
        """Tune every schedule under one peg, and give the cheapest. Submit-and-leave takes no peg."""
        untuned = [schedule for schedule in self._untuned if peg == UNPEGGED or schedule.curve != LEAVE]
        return self._best_tuned([*untuned, *self._fitted_quoters(ticker)], ticker, peg)

    def best_static(self, ticker: str | None, pegs: Sequence[Peg]) -> Static:
        """Find the cheapest schedule under any of these pegs."""
        return Static(*self._cheapest(self._shortlist(ticker, pegs), ticker))

    def best_after(self, earlier: ScheduleTuner, ticker: str | None, pegs: Sequence[Peg]) -> Static:
        """Take the cheapest of another tuner's shortlist, and tune it again. That is far quicker than starting anew."""
        schedule, peg = self._cheapest(earlier._shortlist(ticker, pegs), ticker)
        tuned = self._best_tuned([schedule], ticker, peg)
        return Static(*self._cheapest([(schedule, peg), (tuned, peg)], ticker))

    def _cheapest(
        self, candidates: Sequence[tuple[RuleAgent, Peg]], ticker: str | None
    ) -> tuple[RuleAgent, Peg]:
        costs = [self.cost(schedule, ticker, peg) for schedule, peg in candidates]
        return candidates[costs.index(min(costs))]

    def _shortlist(self, ticker: str | None, pegs: Sequence[Peg]) -> list[tuple[RuleAgent, Peg]]:
        """List the best schedules for each of these pegs.

        Tuning every schedule under every peg would take minutes. So only a few are tuned to keep the lead, and the
        remaining pegs are tried on two schedules as they are.
        """
        unpegged = self.best(ticker)
        candidates = [(unpegged, UNPEGGED)]
        if REPEGGED in pegs:
            candidates.append((self.best(ticker, REPEGGED), REPEGGED))
        if self._fitted_quoters(
            ticker
        ):  # a market maker's pegs follow the touch, or keep a place in the queue
            touch = [quoter for quoter in self._fitted_quoters(ticker) if quoter.name == "touch"]
            if UNMOVED in pegs:
                candidates.append((self._best_tuned(touch, ticker, UNMOVED), UNMOVED))
        elif KEEP_THE_LEAD in pegs:
            lead_keeping = self._best_lead_keeping(ticker, [schedule for schedule, _ in candidates])
            for peg in (UNMOVED, KEEP_THE_LEAD, *LEAD_VARIATIONS):
                if peg in pegs:
                    candidates += [(lead_keeping, peg), (unpegged, peg)]
        return candidates

    def _best_lead_keeping(self, ticker: str | None, winners: Sequence[RuleAgent]) -> RuleAgent:
        """Tune the resting TWAP to keep the lead, and likewise the curves that won under other pegs."""
        resting = {schedule.curve: schedule for schedule in self._untuned if schedule.resting}
        untuned = [resting["twap"]]
        curves = [winner.curve for winner in winners if isinstance(winner, Schedule)]
        untuned += [resting[curve] for curve in curves if curve != LEAVE]
        return self._best_tuned(untuned, ticker, KEEP_THE_LEAD)

    def _best_tuned(self, untuned: Sequence[RuleAgent], ticker: str | None, peg: Peg) -> RuleAgent:
        cost = functools.partial(self.cost, ticker=ticker, peg=peg)
        return min((schedule.tune(cost) for schedule in untuned), key=cost)


@dataclass(frozen=True)
class StaticPolicy:
    """A static policy for each ticker, so that no agent gets credit for merely telling tickers apart.

    Attributes:
        by_ticker: The best for each ticker that it was chosen on.
        pooled: The best over all of them, which any other ticker gets.
    """

    by_ticker: dict[str, Static]
    pooled: Static

    @classmethod
    def chosen_on(
        cls, *simulators: Simulator, pegs: Sequence[Peg] = PEGS, mapper: Mapper = map
    ) -> StaticPolicy:
        """Choose by the mean return: among the task kind's schedules if it has any, and else among its constants.

        Args:
            simulators: The splits, each with the task. None should be the split that is scored.
            pegs: Those that compete, which must include ``UNPEGGED``.
            mapper: A pool's ``map``, which then chooses among the constants of each of a panel's tickers.
        """
        kind = simulators[0].task.kind
        if kind.schedules:
            tuner = ScheduleTuner(*simulators)
            by_ticker = {ticker: tuner.best_static(ticker, pegs) for ticker in tuner.tickers}
            return cls(by_ticker, tuner.best_static(None, pegs))
        key = (tuple(pegs), _STARTS, *(simulator.identity for simulator in simulators))
        if key not in _chosen_constants:
            candidates = constants_under(pegs, kind.constants)
            if simulators[0].market.is_panel:
                _chosen_constants[key] = _choose_for_panel(simulators, candidates, mapper)
            else:
                _chosen_constants[key] = _choose_constants(_sample_splits(simulators), candidates)[0]
        return _chosen_constants[key]

    def or_cheaper(self, other: StaticPolicy, simulator: Simulator, episodes: Records) -> StaticPolicy:
        """Give each ticker whichever of the two policies costs less on its part of these episodes.

        This is the bar under another condition, such as reaction. The policy that was chosen for that condition can
        turn out dearer than the usual one, and a saving over it alone would then seem to grow.
        """
        tickers = tickers_of(simulator, episodes)
        by_ticker = {}
        for ticker in np.unique(tickers).tolist():
            candidates = list(dict.fromkeys([self._static_for(ticker), other._static_for(ticker)]))
            returns = static_returns(simulator, episodes[tickers == ticker], candidates)
            by_ticker[ticker] = _best_of(candidates, returns)
        return StaticPolicy(by_ticker, self.pooled)

    def or_idle(self, simulator: Simulator, episodes: Records) -> StaticPolicy:
        """For a market maker, give a ticker no quotes if its policy loses on these episodes.

        A policy that was chosen for a profit on earlier data can lose, and an agent that loses less has gained nothing.
        """
        idle = Quoter("no-quotes")
        if QuotingRule(idle.name) not in simulator.task.kind.schedules:
            return self
        return StaticPolicy({}, Static(idle)).or_cheaper(self, simulator, episodes)

    def _static_for(self, ticker: str) -> Static:
        return self.by_ticker.get(ticker, self.pooled)

    def parts(self, simulator: Simulator, episodes: Records) -> Iterator[tuple[Static, NDArray[np.intp]]]:
        """Yield each policy that plays in these episodes, with the numbers of those that it plays."""
        by_tape = [self._static_for(tape.info.ticker) for tape in simulator.market.tapes]
        for static in dict.fromkeys(by_tape):
            plays_tape = np.array([other == static for other in by_tape])
            numbers = np.flatnonzero(plays_tape.take(episodes["tape"]))
            if len(numbers):
                yield static, numbers

    def name(self, simulator: Simulator, episodes: Records, settings: bool = True) -> str:
        """Name what it plays in these episodes, with or without the ``settings`` of a schedule or a peg."""
        played = [static for static, _ in self.parts(simulator, episodes)]
        played.sort(key=lambda static: (str(static.base), PEGS.index(static.peg)))
        names = [str(static) if settings else static.name for static in played]
        if simulator.market.is_panel and len(set(names)) > _MOST_NAMES:
            return "each ticker's own static policy"
        return "/".join(dict.fromkeys(names))

    def run(self, simulator: Simulator, episodes: Records) -> Run:
        """Play each episode with its ticker's policy."""
        parts = list(self.parts(simulator, episodes))
        joined = Run.joined([static.run(simulator, episodes[numbers]) for static, numbers in parts])
        joined_numbers = np.concatenate([numbers for _, numbers in parts])
        return joined[np.argsort(joined_numbers)]


_chosen_constants: LRUCache[object, StaticPolicy] = LRUCache(256)


class _WeightedReturns(NamedTuple):
    """The returns of some policies on several splits, weighted so that a split counts by its length."""

    by_ticker: dict[str, Returns]
    pooled: Returns


def _sample_splits(simulators: Sequence[Simulator]) -> list[tuple[Simulator, Records]]:
    splits = []
    for simulator in simulators:
        starts = max(_STARTS, _STARTS_A_TICKER * len(_tickers_in(simulator)))
        splits.append((simulator, spread_episodes(simulator, starts)))
    return splits


def _choose_for_panel(
    simulators: Sequence[Simulator], candidates: Sequence[Static], mapper: Mapper
) -> StaticPolicy:
    """Choose for each ticker alone, and for all by their weights."""
    weights = {ticker: weight for ticker, weight in sorted(_weigh_tickers(simulators).items()) if weight}
    starts = max(_STARTS // len(weights), _STARTS_A_TICKER)
    chosen = list(mapper(functools.partial(_choose_for_ticker, simulators, candidates, starts), weights))
    mean_returns = np.array(
        [returns * weight for (_, returns), weight in zip(chosen, weights.values(), strict=True)]
    )
    by_ticker = {ticker: static for ticker, (static, _) in zip(weights, chosen, strict=True)}
    return StaticPolicy(by_ticker, _best_of(candidates, mean_returns))


def _choose_for_ticker(
    simulators: Sequence[Simulator], candidates: Sequence[Static], starts: int, ticker: str
) -> tuple[Static, NDArray[np.float64]]:
    """Give one ticker's best policy, and the mean return of each candidate."""
    with_episodes = [simulator for simulator in simulators if ticker in ticker_weights(simulator)]
    splits = [(simulator, spread_by_ticker(simulator, {ticker: starts})) for simulator in with_episodes]
    policy, totals = _choose_constants(splits, candidates)
    return policy.pooled, totals / sum(simulator.positions for simulator in with_episodes)


def _choose_constants(
    splits: Sequence[tuple[Simulator, Records]], candidates: Sequence[Static]
) -> tuple[StaticPolicy, NDArray[np.float64]]:
    """Play all candidates on a sample of the episodes, and on the rest only those that may be best for some ticker.

    Returns:
        The choice, and each candidate's weighted return on the sample.
    """
    played = _play_splits(splits, candidates, _SCREENING_EVERY)
    totals = played.pooled.sum(axis=0)
    contenders = [_contenders(returns, candidates) for returns in (*played.by_ticker.values(), played.pooled)]
    if any(len(numbers) > 1 for numbers in contenders):
        candidates = [candidates[number] for number in sorted(set().union(*contenders))]
        played = _play_splits(splits, candidates, 1)
    by_ticker = {ticker: _best_of(candidates, returns) for ticker, returns in played.by_ticker.items()}
    return StaticPolicy(by_ticker, _best_of(candidates, played.pooled)), totals


def _play_splits(
    splits: Sequence[tuple[Simulator, Records]], statics: Sequence[Static], every: int
) -> _WeightedReturns:
    """Play each policy on one in ``every`` of each split's start times."""
    returns_by_split = []
    tickers_by_split = []
    for simulator, episodes in splits:
        sample = thinned(episodes, every)
        weight = simulator.positions / len(sample)
        returns_by_split.append(static_returns(simulator, sample, statics) * weight)
        tickers_by_split.append(tickers_of(simulator, sample))
    returns = np.vstack(returns_by_split)
    tickers = np.concatenate(tickers_by_split)
    by_ticker = {ticker: returns[tickers == ticker] for ticker in np.unique(tickers).tolist()}
    return _WeightedReturns(by_ticker, returns)


def _contenders(returns: Returns, candidates: Sequence[Static]) -> set[int]:
    """Give the numbers of the policies that are not clearly behind on this sample.

    The rules that keep the lead are many and slow to play, so of those only the best few that differ go on.
    """
    totals = returns.sum(axis=0)
    behind = returns[:, [totals.argmax()]] - returns
    starts = len(behind) / 2  # the buy and the sell at one time are not independent
    margin = _SCREENING_ERRORS * behind.std(axis=0) / np.sqrt(starts)
    is_close = behind.mean(axis=0) <= margin
    is_plain = np.array([static.peg in (UNPEGGED, REPEGGED) for static in candidates])
    _, best_first = np.unique(-totals, return_index=True)
    finalists = best_first[is_close[best_first]][:_FINALISTS]
    return {*finalists.tolist(), *np.flatnonzero(is_close & is_plain).tolist()}


def best_static(*simulators: Simulator) -> Action | RuleAgent:
    """Find the one constant action, or the one schedule or quoter, with the best mean return.

    It has no peg, so it can be played in a bare environment. The bar of a comparison may have one, and be cheaper.

    Args:
        simulators: One or more splits, each with the task. None should be the split on which it will be scored.

    Returns:
        The action, or the tuned schedule, that does best over all the splits and tickers.

    Example:
        >>> from lob_gym import Action, Market, Simulator, Synthetic
        >>> from lob_gym.evaluation import best_static
        >>> best_static(Simulator(Market(Synthetic(seconds=600)))) in list(Action)
        True
    """
    return StaticPolicy.chosen_on(*simulators, pegs=[UNPEGGED]).pooled.base
