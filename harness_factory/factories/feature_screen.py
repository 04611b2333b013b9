"""Cheap trials on the data that agents learn from: what the default learner relies on, and what it still misses."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.fitting import FittingData
from baselines.learners.cross_fit import CrossFit
from baselines.learners.regression import fit_ridge
from baselines.learners.trees import TreePolicy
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
from lob_gym.sim import Features, Records
from lob_gym.sim.branching import SCHEDULED
from lob_gym.tasks.actions import NamedAction

_MOST_ROWS = 12_000
_LEAST_ACTION_SHARE = 0.005
"""An action must be played in this share of the states, times the task's number of actions at each price."""
_LEAST_IMPORTANCE = 0.015
_DUPLICATE_CORRELATION = 0.95
"""From this correlation with one that is shown, a slot says nothing new."""
_LEAST_T_STATISTIC = 3.5
"""That of an expression's covariance with the learner's error."""


class Survey(NamedTuple):
    """What the learner does when it is shown every feature.

    Attributes:
        actions: The share of states in which it plays each action, unless that is negligible. Its base's actions
            come first, and then the shares fall.
        features: The permutation importance of each feature that is worth adding, falling. Near-duplicates are left
            out.
    """

    actions: dict[NamedAction, float]
    features: dict[str, float]


class ErrorSignal(NamedTuple):
    """How an expression moves with the learner's error.

    Attributes:
        action: The action on whose advantage the learner errs.
        t_statistic: The size of the covariance, in standard errors.
    """

    action: int
    t_statistic: float


class FeatureScreen:
    """Screens actions, features, expressions and guards with the default learner.

    What it finds follows from its data alone, so each result is cached.

    Args:
        data: The data that agents learn from.
        features: The set of features to screen.
        pegs: Those of the static policies that a searched guard must beat.

    Attributes:
        survey: The cached :meth:`_survey`.
        permutation_importance: The cached :meth:`_measure_importance`.
        find_expressions: The cached :meth:`_find_expressions`.
        find_guards: The cached :meth:`GuardSearch.find`.
    """

    def __init__(self, data: FittingData, features: Features, pegs: Sequence[Peg] = PEGS) -> None:
        self._data = data
        self._fitter = data.fitter
        self._tapes = data.simulator.market.tapes
        self._offered = features.named(features.offered(self._tapes))
        self.survey = functools.cache(self._survey)
        self.permutation_importance = functools.cache(self._measure_importance)
        self.find_expressions = functools.cache(self._find_expressions)
        self.find_guards = functools.cache(GuardSearch(data, pegs).find)

    def choose_base(self, view: View) -> int | Schedule:
        """Find the constant action or the schedule that earns most under a view."""
        return self._fitter.choose_base(self._prepare(view))

    def _prepare(self, view: View) -> View:
        """Drop the features that depend on an agent's state, and fit the models of the others."""
        kept = tuple(feature.name for feature in view.shown_features if feature.by_event)
        return self._data.for_here(dataclasses.replace(view, features=kept))

    def _survey(self, start: View, banned: Collection[str]) -> Survey:
        """Train the learner on a view with every feature added but those banned, and see what it uses."""
        shown = self._prepare(start).features
        excluded = {*banned, *shown}
        added = [
            feature.name for feature in self._offered if feature.by_event and feature.name not in excluded
        ]
        view = self._prepare(dataclasses.replace(start, features=(*shown, *added)))
        policy, cross_fit = self._fitter.fit_with_estimates(view)
        rows = _subsample(cross_fit.rows)

        worth_adding: dict[str, float] = {}
        for name, importance in self._measure_importance(view).items():
            if name not in added or importance < _LEAST_IMPORTANCE:
                continue
            own_columns = _find_columns(policy, view, [name])
            earlier_columns = _find_columns(policy, view, [*shown, *worth_adding])
            if _adds_information(rows[:, own_columns], rows[:, earlier_columns]):
                worth_adding[name] = importance
        return Survey(_measure_action_shares(policy, rows, view), worth_adding)

    def _measure_importance(self, view: View) -> dict[str, float]:
        """Give the share of its expected gain that the learner loses when each feature is shuffled, falling."""
        view = self._prepare(view)
        policy, cross_fit = self._fitter.fit_with_estimates(view)
        rows = _subsample(cross_fit.rows)
        gains = policy.predict_gains(rows)
        full_gain = gains.max(axis=1).mean()
        permutation = np.random.default_rng(self._fitter.seed).permutation(len(rows))
        importance = {}
        for name in view.features:
            columns = _find_columns(policy, view, [name])
            shuffled = rows.copy()
            shuffled[:, columns] = rows[:, columns][permutation]
            remaining_gain = gains[np.arange(len(rows)), policy.choose(shuffled)].mean()
            importance[name] = float(1 - remaining_gain / full_gain) if full_gain else 0.0
        ranked = sorted(importance, key=lambda name: -importance[name])
        return {name: min(importance[name], 1.0) for name in ranked}

    def _find_expressions(self, view: View) -> dict[str, ErrorSignal]:
        """Find new expressions that move with the learner's error on some action, the strongest first."""
        view = self._prepare(view)
        policy, cross_fit = self._fitter.fit_with_estimates(view)
        errors_by_action = _measure_errors(policy, cross_fit)
        if not errors_by_action:
            return {}
        states = _subsample(cross_fit.branches.states)
        blocks = np.arange(len(states)) * BLOCKS // len(states)
        significant = []
        for name, values in self._evaluate_candidates(view.known, states):
            for action, errors in errors_by_action.items():
                covariance = estimate((values - values.mean()) * errors, blocks)
                if covariance.error and abs(covariance.mean) > _LEAST_T_STATISTIC * covariance.error:
                    signal = ErrorSignal(action, abs(covariance.mean) / covariance.error)
                    significant.append((signal, name, values))
        significant.sort(key=lambda entry: -entry[0].t_statistic)

        shown_columns = _subsample(cross_fit.rows)
        chosen = {}
        for signal, name, values in significant:
            if _adds_information(values[:, None], shown_columns):
                shown_columns = np.column_stack([shown_columns, values])
                chosen[name] = signal
        return chosen

    def _evaluate_candidates(
        self, known: Features, states: Records
    ) -> Iterator[tuple[str, NDArray[np.float32]]]:
        """Yield the name of each candidate expression that the data supports, and its values in these states."""
        candidates = known.named(map(str, _list_candidate_expressions()))
        names = [feature.name for feature in candidates if feature.works_on(self._tapes)]
        first_feature_column = len(View(1).shown)
        for first in range(0, len(names), MAX_EXPRESSIONS):
            view = View(1, features=tuple(names[first : first + MAX_EXPRESSIONS]), known=known)
            rows = Arena(self._fitter.simulator, view).observe(states)
            yield from zip(view.features, rows.T[first_feature_column:], strict=False)


def _measure_action_shares(
    policy: TreePolicy, rows: NDArray[np.float32], view: View
) -> dict[NamedAction, float]:
    """Give ``Survey.actions``. A schedule's share is divided among its prices."""
    shares = np.bincount(policy.choose(rows), minlength=SCHEDULED + 1) / len(rows)
    base_actions = policy.schedule.prices if policy.schedule else {policy.base}
    shares[list(base_actions)] += shares[SCHEDULED] / len(base_actions)
    ranked = sorted(view.actions, key=lambda action: (action not in base_actions, -shares[action]))
    least_share = _LEAST_ACTION_SHARE * len(view.kind.actions) / len(Action)
    kept = [action for action in ranked if action in base_actions or shares[action] >= least_share]
    return {action: float(shares[action]) for action in kept}


def _measure_errors(policy: TreePolicy, cross_fit: CrossFit) -> dict[int, NDArray[np.float64]]:
    """Give the learner's error in each state, on the two actions for which it leaves its base most often."""
    rows = _subsample(cross_fit.rows)
    counts = np.bincount(policy.choose(rows), minlength=SCHEDULED)
    actions = sorted(policy.others, key=lambda action: -counts[action])[:2]
    errors = _subsample(cross_fit.targets)[:, actions] - policy.predict_gains(rows)[:, actions]
    # The learner shrinks its estimates on purpose, so what the shown slots explain is no news.
    unexplained = errors - fit_ridge(rows, errors, 1e-4)(rows)
    return dict(zip(actions, unexplained.T, strict=True))


def _list_candidate_expressions() -> Iterator[Expression]:
    """Yield one side against the other, each flow against the queue that it eats, and the book's own changes."""
    for seconds in SCALES[:-1]:
        for source in (*STREAMS, "SIZE", "DEPTH"):
            yield Expression(tuple(Term(side, source, seconds) for side in SIDES), "DIFFERENCE")
        for side in SIDES:
            yield Expression((Term(side, "SIZE", seconds),))
            for stream in ("TRADED", "ORDER_FLOW"):
                yield Expression((Term(side, stream, seconds), Term(side, "SIZE")), "RATIO")
    for side in SIDES:
        for value in BOOK_VALUES:
            yield Expression((Term(side, value),))


def _subsample(rows: NDArray[np.generic]) -> NDArray[Any]:
    return rows[:: 1 + len(rows) // _MOST_ROWS].copy()


def _find_columns(policy: TreePolicy, view: View, names: list[str]) -> list[int]:
    """Give the places, among a policy's inputs, of the slots of the features with these names."""
    slots = [slot for feature in view.known.named(names) for slot in feature.slots]
    return [policy.slots.index(slot.name) for slot in slots]


def _adds_information(columns: NDArray[np.float32], shown: NDArray[np.float32]) -> bool:
    """Tell whether any of these columns varies, and is no near-duplicate of one that is shown."""
    correlations = _standardise(columns).T @ _standardise(shown) / len(columns)
    is_distinct = np.abs(correlations).max(axis=1, initial=0) < _DUPLICATE_CORRELATION
    varies = np.ptp(columns, axis=0) > 0
    return bool((is_distinct & varies).any())


def _standardise(columns: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12))
