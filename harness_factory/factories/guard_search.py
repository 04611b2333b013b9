"""Finds guards for a constant action, by playing many of them on the data that agents learn from."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.fitting import FittingData
from harness_factory.factories.replays import operand_values, visited_states
from lob_gym import Action, View
from lob_gym.evaluation import Arena, Estimate, estimate
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, PEGS, Peg
from lob_gym.evaluation.sampling import thinned
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.features.expressions import SIDES
from lob_gym.features.registry import FORECAST
from lob_gym.sim import Records
from lob_gym.sim.branching import Base
from lob_gym.sim.guards import MAX_GUARDS, Condition, Guard
from lob_gym.sim.threads import in_parts, thread_count

_OPERANDS = (
    *("IMBALANCE", "DEEP_IMBALANCE", "SPREAD", "TIME_LEFT", "ORDER_OFFSET", "QUEUE_AHEAD"),
    *(f"{side}.SIZE" for side in SIDES),
    *(f"DECAY({side}.{stream}, 0.5s)" for side in SIDES for stream in ("ORDER_FLOW", "TRADED")),
)
_COARSE, _FINE = (0.05, 0.25), (0.005, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5)
"""The shares of states in which a condition holds."""
_ROUNDS, _FINALISTS, _SEARCHED = 3, 8, 0.6
_FEW, _MANY = 800, 3_000
"""Episodes, for every candidate and for the finalists."""
_ERRORS, _ERRORS_OVER_BAR = 3.0, 2.0
_ERRORS_CROSSING = 0.5
"""Low, as the forecast has been cross-validated, and the price's noise is in each of its trials."""
_FORECASTS = (0.06, 0.08, 0.1, 0.13, 0.16, 0.2, 0.25, 0.32)


class Found(NamedTuple):
    guard: Guard
    gain: Estimate
    """Of the constant action, from adding it to the guards found before it or with it."""


class GuardSearch:
    """It searches the earlier blocks of time, and keeps the later ones to check what it has found."""

    def __init__(self, data: FittingData, pegs: Sequence[Peg] = PEGS) -> None:
        self._pegs = pegs
        fitter = self._fitter = data.fitter
        self._data, blocks = data, fitter.episodes["block"]
        searched = blocks <= np.quantile(blocks, _SEARCHED)
        earlier, self._later = fitter.episodes[searched], fitter.episodes[~searched]
        self._few, self._many = (thinned(earlier, max(1, len(earlier) // count)) for count in (_FEW, _MANY))

    def found(self, view: View, action: Base) -> list[Found]:
        """Guards to go after the view's own, in order. Searched ones must beat the best static policy later."""
        if not len(self._later):
            return []
        leading = self._leading(view, action)
        found = list(leading := self._crossing(view, leading, action) + leading)
        while len(found) < min(len(leading) + _ROUNDS, MAX_GUARDS - len(view.guards)):
            if not (best := self._next(view, tuple(one.guard for one in found), action)):
                break
            found.insert(0, best)  # an exception to those before it
        if found != leading and _clears(self._over_bar(view, found, action, self._later), _ERRORS_OVER_BAR):
            return found
        return leading  # these were not searched for, so all of the data may speak for them

    def _leading(self, view: View, action: Base) -> list[Found]:
        """The guards that keep the lead and earn their place. One at a time, a search would miss them."""
        if len(view.guards) + len(KEEP_THE_LEAD.guards) > MAX_GUARDS:
            return []
        kept, gains, episodes = list(KEEP_THE_LEAD.guards), {}, self._fitter.episodes
        returns = self._returns(_with(view, kept), action)
        for guard in reversed(KEEP_THE_LEAD.guards):
            rest = [one for one in kept if one != guard]
            without = self._returns(_with(view, rest), action)
            gains[guard] = estimate(returns - without, episodes["block"])
            if not _clears(gains[guard], _ERRORS_OVER_BAR):
                kept, returns = rest, without
        return [Found(guard, gains[guard]) for guard in kept]

    def _crossing(self, view: View, later: list[Found], action: Base) -> list[Found]:
        """The guard that crosses before the price runs away, if it gains. Only its threshold is chosen."""
        guards, episodes = [one.guard for one in later], self._fitter.episodes
        if len(view.guards) + len(guards) == MAX_GUARDS or not view.known.menu[FORECAST].fitted:
            return []
        before = self._returns(_with(view, guards), action, episodes)
        tried = (
            Guard((Condition(FORECAST, True, threshold),), "CROSS", quantity)
            for threshold in _FORECASTS
            for quantity in ((None, "QUADRUPLE") if view.parent else [None])
        )
        found = (
            Found(one, self._over(_with(view, [one, *guards]), action, before, episodes)) for one in tried
        )
        best = max(found, key=lambda one: one.gain.mean - _ERRORS_CROSSING * (one.gain.error or 0))
        return [best] if _clears(best.gain, _ERRORS_CROSSING) else []

    def _next(self, view: View, later: tuple[Guard, ...], action: Base) -> Found | None:
        now = _with(view, later)
        rounds = [(self._returns(now, action, some), some) for some in (self._few, self._many)]

        def best_of(guards: Iterable[Guard]) -> Found:
            ranked = [Found(guard, Estimate(0, None, 0)) for guard in dict.fromkeys(guards)]

            def play(before: NDArray[np.float64], episodes: Records, part: tuple[int, int]) -> None:
                for k in range(*part):
                    tried = _with(view, (ranked[k].guard, *later))
                    ranked[k] = Found(ranked[k].guard, self._over(tried, action, before, episodes))

            for before, episodes in rounds:
                threads = thread_count(None, len(ranked) * len(episodes))
                in_parts(functools.partial(play, before, episodes), len(ranked), threads)
                ranked.sort(key=lambda one: (one.gain.error or 0) - one.gain.mean)
                del ranked[_FINALISTS:]
            return ranked[0]

        coarse = list(self._conditions(view, _OPERANDS, _COARSE))
        crosses = [("CROSS", one) for one in (("SLICE", "QUADRUPLE") if view.parent else [None])]
        rests = [(name, None) for name in ("CANCEL", "BEHIND_1", _repeg(action, view))]
        best = best_of(Guard((one,), *then) for one in coarse for then in (*crosses, *rests)).guard
        (first,) = best.conditions
        fine = [one for one in self._conditions(view, [first.operand], _FINE) if one.above == first.above]
        single = best_of([best, *(dataclasses.replace(best, conditions=(one,)) for one in fine)])
        others = [
            one for one in self._conditions(view, _OPERANDS, (0.3, 0.7)) if one.operand != first.operand
        ]
        pairs = itertools.product({first, *single.guard.conditions}, others)
        both = (dataclasses.replace(best, conditions=tuple(sorted(pair, key=str))) for pair in pairs)
        double = best_of([single.guard, *sorted(both, key=str)])
        better = double if double.gain.mean - single.gain.mean > (double.gain.error or 0) / 2 else single
        return better if _clears(better.gain, _ERRORS) else None

    def _conditions(
        self, view: View, operands: Iterable[str], shares: tuple[float, ...]
    ) -> Iterator[Condition]:
        arena = Arena(self._fitter.simulator, view)
        for operand in operands:
            feature, _ = view.operand(operand)
            if feature and not feature.works_on(arena.simulator.market.tapes):
                continue
            values = operand_values(arena, operand, self._states, self._data.for_here)
            for above, share in itertools.product((True, False), shares):
                threshold = float(f"{np.quantile(values, 1 - share if above else share):.2g}") + 0.0
                if (values > threshold if above else values < threshold).any():
                    yield Condition(operand, above, threshold)

    @functools.cached_property
    def _states(self) -> Records:
        return visited_states(self._fitter.simulator, self._few)

    @functools.cached_property
    def _bar(self) -> StaticPolicy:
        return StaticPolicy.chosen_on(self._fitter.simulator, pegs=self._pegs)

    def _over_bar(self, view: View, found: list[Found], action: Base, episodes: Records) -> Estimate:
        bar = -self._bar.run(self._fitter.simulator, episodes).costs
        return self._over(_with(view, (one.guard for one in found)), action, bar, episodes)

    def _returns(self, view: View, action: Base, episodes: Records | None = None) -> NDArray[np.float64]:
        return self._fitter.returns(self._data.for_here(view), action, episodes)

    def _over(self, view: View, action: Base, before: NDArray[np.float64], episodes: Records) -> Estimate:
        return estimate(self._returns(view, action, episodes) - before, episodes["block"])


def _repeg(base: Base, view: View) -> str:
    """The action by which a guard keeps the base at its price."""
    return (
        "REPEG"
        if view.parent or not isinstance(base, int)
        else "JOIN"
        if base == Action.HOLD
        else Action(base).name
    )


def _with(view: View, guards: Iterable[Guard]) -> View:
    return dataclasses.replace(view, guards=(*view.guards, *guards))


def _clears(gain: Estimate, errors: float) -> bool:
    return gain.error is not None and gain.mean > errors * gain.error + 1e-9
