"""Finds guards for a base policy, by playing many of them on the data that agents learn from."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.fitting import FittingData
from lob_gym import Action, Quantity, View
from lob_gym.evaluation import Arena, Estimate, estimate
from lob_gym.evaluation.operands import read_operand, sample_states
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, PEGS, Peg
from lob_gym.evaluation.sampling import thinned
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.features.built_in import FORECAST
from lob_gym.features.expressions import SIDES
from lob_gym.sim import Records
from lob_gym.sim.branching import Base
from lob_gym.sim.guards import MAX_GUARDS, Condition, Guard
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.tasks import TaskKind

_OPERANDS = (
    "IMBALANCE",
    "DEEP_IMBALANCE",
    "SPREAD",
    "TIME_LEFT",
    "ORDER_OFFSET",
    "QUEUE_AHEAD",
    *(f"{side}.SIZE" for side in SIDES),
    *(f"DECAY({side}.{stream}, 0.5s)" for side in SIDES for stream in ("ORDER_FLOW", "TRADED")),
)
_FORECAST_THRESHOLDS = (0.06, 0.08, 0.1, 0.13, 0.16, 0.2, 0.25, 0.32)

# Thresholds are set so that a condition holds in these shares of the states.
_COARSE_SHARES = (0.05, 0.25)
_FINE_SHARES = (0.005, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5)
_SECOND_CONDITION_SHARES = (0.3, 0.7)

_MOST_SEARCHED_GUARDS = 3
_SEARCHED_SHARE_OF_TIME = 0.6
_SCREENING_EPISODES = 800
_FINALISTS = 8
_FINAL_EPISODES = 3_000

# A gain counts once it is so many standard errors above 0.
_ERRORS_IF_SEARCHED = 3.0
_ERRORS_IF_UNSEARCHED = 2.0
_ERRORS_FOR_FORECAST = 0.5
"""It is low, as the forecast has been cross-validated, and the price's noise is in each of its trials."""


class ScoredGuard(NamedTuple):
    """A guard, and what it is worth.

    Attributes:
        guard: The guard.
        gain: What the base gains from adding it to the guards that were found before it or with it.
    """

    guard: Guard
    gain: Estimate


class _Benchmark(NamedTuple):
    """Some episodes, and the returns in them over which a gain is measured."""

    episodes: Records
    returns: NDArray[np.float64]


class GuardSearch:
    """Searches the earlier blocks of time, and keeps the later ones to check what it has found.

    Args:
        data: The data that agents learn from.
        pegs: Those of the static policies that searched guards must beat.
    """

    def __init__(self, data: FittingData, pegs: Sequence[Peg] = PEGS) -> None:
        self._data = data
        self._fitter = data.fitter
        self._pegs = pegs
        episodes = data.fitter.episodes
        is_searched = episodes["block"] <= np.quantile(episodes["block"], _SEARCHED_SHARE_OF_TIME)
        searched = episodes[is_searched]
        self._screening_episodes = thinned(searched, max(1, len(searched) // _SCREENING_EPISODES))
        self._final_episodes = thinned(searched, max(1, len(searched) // _FINAL_EPISODES))
        self._held_out_episodes = episodes[~is_searched]

    def find(self, view: View, base: Base) -> list[ScoredGuard]:
        """Find guards that lower the cost of a base.

        A few standard guards are tried first. They are not searched for, so all of the data may speak for them.
        Searched guards are kept only if, with them, the base beats the best static policy in the later blocks.

        Args:
            view: The view to add guards to.
            base: The constant action or the schedule that is played at each decision.

        Returns:
            The guards that should go after the view's own, in order.
        """
        if not len(self._held_out_episodes):
            return []
        lead_keeping = self._try_lead_keeping(view, base)
        standard = self._try_forecast(view, base, _guards_of(lead_keeping)) + lead_keeping
        most_guards = min(len(standard) + _MOST_SEARCHED_GUARDS, MAX_GUARDS - len(view.guards))
        found = list(standard)
        while len(found) < most_guards:
            searched = self._search_one(view, base, _guards_of(found))
            if searched is None:
                break
            found.insert(0, searched)  # it is an exception to those found before it
        if found != standard and self._beats_static_later(_add_guards(view, _guards_of(found)), base):
            return found
        return standard

    def _try_lead_keeping(self, view: View, base: Base) -> list[ScoredGuard]:
        """Add all guards that keep the lead, and drop each that does not pay. One at a time, a search misses them."""
        if len(view.guards) + len(KEEP_THE_LEAD.guards) > MAX_GUARDS:
            return []
        episodes = self._fitter.episodes
        kept = list(KEEP_THE_LEAD.guards)
        returns = self._play(_add_guards(view, kept), base, episodes)
        gains = {}
        for guard in reversed(KEEP_THE_LEAD.guards):
            others = [other for other in kept if other != guard]
            returns_without = self._play(_add_guards(view, others), base, episodes)
            gains[guard] = estimate(returns - returns_without, episodes["block"])
            if not _is_significant(gains[guard], _ERRORS_IF_UNSEARCHED):
                kept = others
                returns = returns_without
        return [ScoredGuard(guard, gains[guard]) for guard in kept]

    def _try_forecast(self, view: View, base: Base, later_guards: list[Guard]) -> list[ScoredGuard]:
        """Give the guard that crosses before the price runs away, if it gains. Its threshold and size are chosen."""
        if len(view.guards) + len(later_guards) == MAX_GUARDS or not view.known.menu[FORECAST].fitted:
            return []
        benchmark = self._make_benchmark(_add_guards(view, later_guards), base, self._fitter.episodes)
        quantities = [None, *_name_quantities(view.kind, [Quantity.QUADRUPLE])]
        tried = []
        for threshold, quantity in itertools.product(_FORECAST_THRESHOLDS, quantities):
            guard = Guard((Condition(FORECAST, True, threshold),), "CROSS", quantity)
            gain = self._measure_gain(_add_guards(view, [guard, *later_guards]), base, benchmark)
            tried.append(ScoredGuard(guard, gain))
        best = max(tried, key=lambda scored: _lower_bound(scored.gain, _ERRORS_FOR_FORECAST))
        return [best] if _is_significant(best.gain, _ERRORS_FOR_FORECAST) else []

    def _search_one(self, view: View, base: Base, later_guards: list[Guard]) -> ScoredGuard | None:
        """Search for a guard to go before these: first a coarse one, then its threshold, then a second condition."""
        guarded = _add_guards(view, later_guards)
        heats = [
            self._make_benchmark(guarded, base, self._screening_episodes),
            self._make_benchmark(guarded, base, self._final_episodes),
        ]
        race = functools.partial(self._race, view, base, later_guards, heats)

        coarse = race(self._list_coarse_guards(view, base)).guard
        (condition,) = coarse.conditions

        retuned = [coarse]
        for finer in self._list_conditions(view, [condition.operand], _FINE_SHARES):
            if finer.above == condition.above:
                retuned.append(dataclasses.replace(coarse, conditions=(finer,)))
        single = race(retuned)

        doubled = []
        for second in self._list_conditions(view, _OPERANDS, _SECOND_CONDITION_SHARES):
            if second.operand != condition.operand:
                for first in {condition, *single.guard.conditions}:
                    pair = tuple(sorted((first, second), key=str))
                    doubled.append(dataclasses.replace(coarse, conditions=pair))
        double = race([single.guard, *sorted(doubled, key=str)])

        second_condition_pays = double.gain.mean - single.gain.mean > (double.gain.error or 0) / 2
        best = double if second_condition_pays else single
        return best if _is_significant(best.gain, _ERRORS_IF_SEARCHED) else None

    def _race(
        self,
        view: View,
        base: Base,
        later_guards: list[Guard],
        heats: list[_Benchmark],
        candidates: Iterable[Guard],
    ) -> ScoredGuard:
        """Find the candidate with the best gain less a standard error. Only the best of one heat play the next."""
        ranked = [ScoredGuard(guard, Estimate(0, None, 0)) for guard in dict.fromkeys(candidates)]

        def score_part(heat: _Benchmark, part: tuple[int, int]) -> None:
            for number in range(*part):
                guard = ranked[number].guard
                gain = self._measure_gain(_add_guards(view, [guard, *later_guards]), base, heat)
                ranked[number] = ScoredGuard(guard, gain)

        for heat in heats:
            threads = thread_count(None, len(ranked) * len(heat.episodes))
            in_parts(functools.partial(score_part, heat), len(ranked), threads)
            ranked.sort(key=lambda scored: -_lower_bound(scored.gain, 1))
            del ranked[_FINALISTS:]
        return ranked[0]

    def _list_coarse_guards(self, view: View, base: Base) -> Iterator[Guard]:
        """Yield each coarse condition with each thing that a guard might then do."""
        sizes = _name_quantities(view.kind, [Quantity.SLICE, Quantity.QUADRUPLE])
        for condition in self._list_conditions(view, _OPERANDS, _COARSE_SHARES):
            for quantity in sizes or [None]:
                yield Guard((condition,), "CROSS", quantity)
            for action in ("CANCEL", "BEHIND_1", _name_repeg(base, view.kind)):
                yield Guard((condition,), action, None)

    def _list_conditions(
        self, view: View, operands: Iterable[str], shares: tuple[float, ...]
    ) -> Iterator[Condition]:
        """Yield conditions, above and below, that hold in about each of these shares of the states."""
        arena = Arena(self._fitter.simulator, view)
        for operand in operands:
            feature, _ = view.operand(operand)
            if feature and not feature.works_on(arena.simulator.market.tapes):
                continue
            values = read_operand(arena, operand, self._states, self._data.for_here)
            for above, share in itertools.product((True, False), shares):
                quantile = np.quantile(values, 1 - share if above else share)
                threshold = float(f"{quantile:.2g}") + 0.0  # the sum turns -0.0 into 0.0
                holds = values > threshold if above else values < threshold
                if holds.any():
                    yield Condition(operand, above, threshold)

    @functools.cached_property
    def _states(self) -> Records:
        return sample_states(self._fitter.simulator, self._screening_episodes)

    @functools.cached_property
    def _best_static(self) -> StaticPolicy:
        return StaticPolicy.chosen_on(self._fitter.simulator, pegs=self._pegs)

    def _beats_static_later(self, view: View, base: Base) -> bool:
        episodes = self._held_out_episodes
        static_returns = -self._best_static.run(self._fitter.simulator, episodes).costs
        gain = self._measure_gain(view, base, _Benchmark(episodes, static_returns))
        return _is_significant(gain, _ERRORS_IF_UNSEARCHED)

    def _play(self, view: View, base: Base, episodes: Records) -> NDArray[np.float64]:
        return self._fitter.play_base(self._data.for_here(view), base, episodes)

    def _make_benchmark(self, view: View, base: Base, episodes: Records) -> _Benchmark:
        return _Benchmark(episodes, self._play(view, base, episodes))

    def _measure_gain(self, view: View, base: Base, benchmark: _Benchmark) -> Estimate:
        returns = self._play(view, base, benchmark.episodes)
        return estimate(returns - benchmark.returns, benchmark.episodes["block"])


def _name_quantities(kind: TaskKind, wanted: Iterable[Quantity]) -> list[str | None]:
    """Name those of some quantities that a kind of task has."""
    return [quantity.name for quantity in wanted if quantity in kind.quantities]


def _name_repeg(base: Base, kind: TaskKind) -> str:
    """Name the action by which a guard keeps the base at its price."""
    if kind.quantities or not isinstance(base, int):
        return "REPEG"  # the base is more than a price
    if base == Action.HOLD:
        return "JOIN"
    return Action(base).name


def _guards_of(found: Iterable[ScoredGuard]) -> list[Guard]:
    return [scored.guard for scored in found]


def _add_guards(view: View, guards: Iterable[Guard]) -> View:
    return dataclasses.replace(view, guards=(*view.guards, *guards))


def _lower_bound(gain: Estimate, standard_errors: float) -> float:
    return gain.mean - standard_errors * (gain.error or 0)


def _is_significant(gain: Estimate, standard_errors: float) -> bool:
    return gain.error is not None and gain.mean > standard_errors * gain.error + 1e-9
