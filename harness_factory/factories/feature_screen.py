"""Cheap trials on the data that agents learn from: what the default learner leans on, and what it still misses."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.fitting import FittingData
from baselines.learners.regression import fit_ridge
from baselines.learners.trees import Regression
from harness_factory.factories.guard_search import GuardSearch
from lob_gym import Action, View
from lob_gym.evaluation import Arena, Schedule, estimate
from lob_gym.evaluation.pegs import PEGS, Peg
from lob_gym.evaluation.sampling import BLOCKS
from lob_gym.features.expressions import (
    BOOK_VALUES,
    MAX_EXPRESSIONS,
    SCALES,
    SIDES,
    STREAMS,
    Expression,
    Term,
)
from lob_gym.sim import Features
from lob_gym.sim.branching import SCHEDULED
from lob_gym.tasks.actions import NamedAction

_ROWS = 12_000
_LEAST_SHARE, _LEAST_LEAN = 0.005, 0.015
_DUPLICATE = 0.95
"""The correlation from which a slot says nothing new."""
_TELLING_ERRORS = 3.5


class Survey(NamedTuple):
    """What the learner does when it is shown everything. Each is in falling order."""

    actions: dict[NamedAction, float]
    """The share of states in which it plays each, if that is not negligible. Its base's come first."""
    features: dict[str, float]
    """The share of its expected gain that it loses when each is shuffled. Near-duplicates are left out."""


class FeatureScreen:
    """It keeps what it finds, which follows from its data alone."""

    def __init__(self, data: FittingData, features: Features, pegs: Sequence[Peg] = PEGS) -> None:
        self._data, self._fitter, self._tapes = data, data.fitter, data.simulator.market.tapes
        self._offered = features.named(features.offered(self._tapes))
        self.survey, self.permutation_importance = (
            functools.cache(self._survey),
            functools.cache(self._leaning),
        )
        self.expressions = functools.cache(self._expressions)
        self.guards = functools.cache(GuardSearch(data, pegs).found)

    def base(self, view: View) -> int | Schedule:
        return self._fitter.base(self._ready(view))

    def _ready(self, view: View) -> View:
        """Without the calculators that need an agent's state, and with the others fitted."""
        kept = tuple(one.name for one in view.shown_features if one.by_event)
        return self._data.for_here(dataclasses.replace(view, features=kept))

    def _survey(self, start: View, banned: Collection[str]) -> Survey:
        shown = self._ready(start).features
        more = [one.name for one in self._offered if one.by_event and one.name not in (*banned, *shown)]
        view = self._ready(dataclasses.replace(start, features=(*shown, *more)))
        regression = self._fitter.regression(view)
        rows, model = _some(regression.rows), regression.model(view.actions)
        shares = np.bincount(model.choices(rows), minlength=SCHEDULED + 1) / len(rows)
        based = model.schedule.prices if model.schedule else {model.base}
        shares[list(based)] += shares[SCHEDULED] / len(based)
        ranked = sorted(view.actions, key=lambda action: (action not in based, -shares[action]))
        least = _LEAST_SHARE * len(view.mask) / len(Action)
        actions = {one: float(shares[one]) for one in ranked if shares[one] >= least or one in based}

        features: dict[str, float] = {}
        for name, lean in self._leaning(view).items():
            own, others = _columns(regression, view, [name]), _columns(regression, view, [*shown, *features])
            if name in more and lean >= _LEAST_LEAN and _is_new(rows[:, own], rows[:, others]).any():
                features[name] = lean
        return Survey(actions, features)

    def _leaning(self, view: View) -> dict[str, float]:
        """For each of a view's features, as in :class:`Survey`."""
        regression = self._fitter.regression(view := self._ready(view))
        rows, model = _some(regression.rows), regression.model(view.actions)
        gains, order = model(rows), np.random.default_rng(self._fitter.seed).permutation(len(rows))
        whole, leans = gains.max(axis=1).mean(), {}
        for name in view.features:
            shuffled, own = rows.copy(), _columns(regression, view, [name])
            shuffled[:, own] = rows[:, own][order]
            kept = gains[np.arange(len(rows)), model.choices(shuffled)].mean()
            leans[name] = float(1 - kept / whole) if whole else 0.0
        return {name: min(leans[name], 1.0) for name in sorted(leans, key=lambda name: -leans[name])}

    def _expressions(self, view: View) -> dict[str, tuple[int, float]]:
        """New ones that move with the learner's error on some action: that, and the standard errors, falling."""
        regression = self._fitter.regression(view := self._ready(view))
        errors = self._errors(regression, view)
        known = view.known.named(map(str, _candidates()))
        names = [feature.name for feature in known if feature.works_on(self._tapes)] if errors else []
        states, found = _some(regression.branches.states), []
        blocks = np.arange(len(states)) * BLOCKS // len(states)
        for first in range(0, len(names), MAX_EXPRESSIONS):
            some = View(1, features=tuple(names[first : first + MAX_EXPRESSIONS]), known=view.known)
            rows = Arena(self._fitter.simulator, some).observe(states)
            for name, values in zip(some.features, rows.T[len(View(1).shown) :], strict=False):
                for action, error in errors.items():
                    moves = estimate((values - values.mean()) * error, blocks)
                    if moves.error and abs(moves.mean) > _TELLING_ERRORS * moves.error:
                        found.append((abs(moves.mean) / moves.error, name, action, values))
        shown, chosen = _some(regression.rows), {}
        for size, name, action, values in sorted(found, key=lambda one: -one[0]):
            if _is_new(values[:, None], shown).any():
                shown, chosen[name] = np.column_stack([shown, values]), (action, size)
        return chosen

    @staticmethod
    def _errors(regression: Regression, view: View) -> dict[int, NDArray[np.float64]]:
        """On the two actions for which the learner leaves its base most often."""
        rows, model = _some(regression.rows), regression.model(view.actions)
        counts = np.bincount(model.choices(rows), minlength=SCHEDULED)
        often = sorted(model.others, key=lambda action: -counts[action])[:2]
        errors = _some(regression.targets)[:, often] - model(rows)[:, often]
        # The learner shrinks its estimates on purpose, so what the shown slots explain is no news.
        return dict(zip(often, (errors - fit_ridge(rows, errors, 1e-4)(rows)).T, strict=True))


def _candidates() -> Iterator[Expression]:
    """One side against the other, each flow against the queue that it eats, and the book's own changes."""
    for seconds in SCALES[:-1]:
        for source in (*STREAMS, "SIZE", "DEPTH"):
            yield Expression(tuple(Term(side, source, seconds) for side in SIDES), "DIFFERENCE")
        for side in SIDES:
            yield Expression((Term(side, "SIZE", seconds),))
            for stream in ("TRADED", "ORDER_FLOW"):
                yield Expression((Term(side, stream, seconds), Term(side, "SIZE")), "RATIO")
    yield from (Expression((Term(side, value),)) for side in SIDES for value in BOOK_VALUES)


def _some(rows: NDArray[np.generic]) -> NDArray[Any]:
    return rows[:: 1 + len(rows) // _ROWS].copy()


def _columns(regression: Regression, view: View, names: list[str]) -> list[int]:
    return [
        regression.slots.index(slot.name) for feature in view.known.named(names) for slot in feature.slots
    ]


def _is_new(columns: NDArray[np.float32], shown: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which of these columns vary, and follow none that is shown."""
    ours, theirs = ((one - one.mean(axis=0)) / (one.std(axis=0) + 1e-12) for one in (columns, shown))
    closest = np.abs(ours.T @ theirs / len(ours)).max(axis=1, initial=0)
    return np.asarray((closest < _DUPLICATE) & (np.ptp(columns, axis=0) > 0))
