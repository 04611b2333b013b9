"""The statistics of the default learner: how each action's advantage over a base policy is estimated.

An advantage is the sum of three parts:

1. Its mean in the *place* of our order, such as first in the queue at the touch.
2. Boosted trees and a ridge regression, fitted to what that mean leaves.
3. A ridge regression of its *drift*: the part that is the mid's later wandering, which is most of the noise.

The models are cross-fitted. The time is cut into two halves, and each half says how far the other's model can be
trusted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from baselines.learners.boosting import Trees, fit_trees
from baselines.learners.regression import Matrix, Ridge, fit_ridge
from lob_gym.data.layout import NS
from lob_gym.evaluation import estimate
from lob_gym.evaluation.sampling import BLOCKS
from lob_gym.sim.branching import Branches
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.tasks import TaskKind
from lob_gym.tasks.slots import OWN_NAMES

PLACE_COUNT = 5
FEWEST_STATES = 40
"""Nothing is estimated from fewer states than this."""

_RIDGE_PENALTY = 0.3
_MOST_TRUST = 2.0
"""It is above 1, as both models are shrunk on purpose."""
_VOLATILITY_WINDOWS = 40
"""The targets' local size is measured over a window of one in so many of the states."""
_ALTERNATING_STRETCHES = 8
"""The two halves take these stretches of time in turn, so that both see the open and the close."""
_INDEPENDENT_NS = 5 * NS // 2
"""The states within one such interval count as a single observation."""
_MARGIN_ERRORS = 2.0
"""So many standard errors are taken off a mean advantage."""
_THRESHOLD_QUANTILES = (0, 0.5, 0.8, 0.95)
"""Of the expected gains that are positive."""
_TINY = 1e-30
"""It keeps a divisor from being 0."""

_QUANTITY_LEFT = OWN_NAMES.index("quantity_left")
_RESTING = OWN_NAMES.index("resting")
_ORDER_OFFSET = OWN_NAMES.index("order_offset")
_QUEUE_AHEAD = OWN_NAMES.index("queue_ahead")


def find_places(rows: NDArray[np.float32]) -> NDArray[np.intp]:
    """Give the place of our order in each row, which must start with the own state.

    It is 0: not in the book, 1: inside the spread, 2: behind the touch, 3: first at the touch, or 4: queued there.
    """
    offsets = rows[:, _ORDER_OFFSET]
    at_the_touch = np.where(rows[:, _QUEUE_AHEAD] == 0, 3, 4)
    resting_places = np.where(offsets < 0, 1, np.where(offsets > 0, 2, at_the_touch))
    return np.where(rows[:, _RESTING] == 0, 0, resting_places)


class ActionFit(NamedTuple):
    """What has been fitted for one action.

    Attributes:
        trees: Those of both halves, with leaves that are already multiplied by the trust in them.
        ridge_weight: The weight of the regression of its residuals.
        drift_weight: The weight of the regression of its drifts.
        threshold: The expected gain above which the action is played.
    """

    trees: Trees
    ridge_weight: float
    drift_weight: float
    threshold: float


class CrossFit:
    """The estimates from one view's observations of one set of paired rollouts.

    An action's trees are fitted when they are first wanted, so views that differ only in their actions share them.

    Args:
        slots: The names of the columns of ``rows``.
        rows: An observation of each of the branches' states.
        branches: The states in time order, and each action's advantage from each.
        kind: The kind of the task that they are of.
        seed: For the trees.

    Attributes:
        targets: The advantages without their drift, as [row, action].
        cautious_means: The mean of the targets, less a margin for noise, as [place, action].
        scales: The weight of the trees and regressions as [place, action], which is low where little is at stake.
    """

    def __init__(
        self, slots: tuple[str, ...], rows: NDArray[np.float32], branches: Branches, kind: TaskKind, seed: int
    ) -> None:
        self.slots = slots
        self.rows = rows
        self.branches = branches
        self._kind = kind
        self._seed = seed
        self._places = find_places(rows)
        self._fits: dict[int, ActionFit] = {}

        self.targets = _even_out_volatility(branches.advantages - branches.drifts)
        means, deviations, errors = self._describe_places()
        self.cautious_means: Matrix = means - _MARGIN_ERRORS * errors
        self.scales: Matrix = np.minimum(1, deviations / (self.targets.std(axis=0) + _TINY))
        self._residuals = self.targets - means[self._places]
        # The drifts' mean is luck, so only their slopes are fitted.
        self._drifts = branches.drifts - branches.drifts.mean(axis=0)

        stretches = np.arange(len(rows)) * _ALTERNATING_STRETCHES // len(rows)
        self._halves = (stretches % 2 == 0, stretches % 2 == 1)
        # One regression has an output for each action's residuals, and then one for each action's drifts.
        outputs = np.hstack([self._residuals, self._drifts])
        self._ridge = fit_ridge(rows, outputs, _RIDGE_PENALTY)
        ridges_by_half = [fit_ridge(rows[half], outputs[half], _RIDGE_PENALTY) for half in self._halves]
        self._ridge_predictions = np.array([ridge(rows) for ridge in ridges_by_half])
        """As [half that was fitted on, row, output]."""

    def fit_actions(self, actions: Sequence[int]) -> list[ActionFit]:
        """Give the fit of each of these actions, and make any that is missing."""
        missing = [action for action in actions if action not in self._fits]
        if missing:
            grown = self._grow_trees(missing)
            for action in missing:
                self._fits[action] = self._weigh_models(action, grown[0, action], grown[1, action])
        return [self._fits[action] for action in actions]

    def blend_ridges(self, actions: Sequence[int]) -> Ridge:
        """Give one regression with an output for each of these actions: the weighted sum of its two."""
        blend = np.zeros((len(self._ridge.intercept), len(actions)))
        for column, (action, fit) in enumerate(zip(actions, self.fit_actions(actions), strict=True)):
            blend[action, column] = fit.ridge_weight
            blend[self._drift_output(action), column] = fit.drift_weight
        ridge = self._ridge
        return Ridge(ridge.low, ridge.high, ridge.weights @ blend, ridge.intercept @ blend)

    def _drift_output(self, action: int) -> int:
        return int(self.targets.shape[1] + action)

    def _describe_places(self) -> Matrix:
        """Give the targets' means, deviations and standard errors, each as [place, action]."""
        states = self.branches.states
        intervals = states["now_ns"] // _INDEPENDENT_NS * 2**16 + states["tape"]
        by_place = []
        for place in range(PLACE_COUNT):
            chosen = self._places == place
            if np.count_nonzero(chosen) < FEWEST_STATES:  # a rare place gets the figures of all
                chosen[:] = True
            targets = self.targets[chosen]
            deviation = targets.std(axis=0)
            error = deviation / np.sqrt(len(np.unique(intervals[chosen])))
            by_place.append((targets.mean(axis=0), deviation, error))
        return np.stack(by_place, axis=1)

    def _grow_trees(self, actions: list[int]) -> dict[tuple[int, int], _HalfTrees]:
        """Fit trees to each action's residuals in each half, on several threads. The keys are (half, action)."""
        columns = np.ascontiguousarray(self.rows.T)
        threads = thread_count(None, len(self.rows))
        group_count = min(len(actions), (threads + 1) // 2)
        groups = [actions[first::group_count] for first in range(group_count)]
        jobs = [(half, group) for half in range(2) for group in groups]
        grown = {}

        def run_jobs(part: tuple[int, int]) -> None:
            for half, group in jobs[slice(*part)]:
                in_half = self._halves[half]
                residuals = [self._residuals[in_half, action] for action in group]
                fitted = fit_trees(self.rows[in_half], residuals, self._seed + half)
                for action, trees in zip(group, fitted, strict=True):
                    grown[half, action] = _HalfTrees(trees, trees(columns))

        in_parts(run_jobs, len(jobs), min(threads, len(jobs)))
        return grown

    def _weigh_models(self, action: int, first: _HalfTrees, second: _HalfTrees) -> ActionFit:
        """Weigh an action's trees and regressions by how well they do in the half that they have not seen."""
        tree_predictions = np.array([first.predictions, second.predictions])
        predictions = (tree_predictions + self._ridge_predictions[..., action]) / 2
        weight = self._measure_trust(predictions, self._residuals[:, action]) / 2  # each of the two models'
        drift_predictions = self._ridge_predictions[..., self._drift_output(action)]
        drift_weight = self._measure_trust(drift_predictions, self._drifts[:, action])

        # Where actions choose a quantity, a wrong one can cost a hundred times what a right one gains.
        threshold = 0.0
        if self._kind.quantities:
            weighted_predictions = 2 * weight * predictions + drift_weight * drift_predictions
            threshold = self._choose_threshold(action, weighted_predictions)

        splits = np.concatenate([first.trees.splits, second.trees.splits])
        leaves = np.concatenate([first.trees.leaves, second.trees.leaves])
        return ActionFit(Trees(splits, leaves * weight / 2), weight, drift_weight, threshold)

    def _measure_trust(self, predictions: Matrix, targets: Matrix) -> float:
        """Give the slope of the targets on the mean of the halves' predictions, from rows that each has not seen."""
        centred = predictions - predictions.mean(axis=1, keepdims=True)
        covariance = np.mean(self._pick_held_out(centred) * targets)
        return float(np.clip(covariance / (centred.mean(axis=0).var() + _TINY), 0, _MOST_TRUST))

    def _choose_threshold(self, action: int, predictions: Matrix) -> float:
        """Find the expected gain above which an action gained most, less a standard error, in held-out rows.

        If it gained above none, the threshold is out of reach.
        """
        places = self._places
        held_out = self._pick_held_out(predictions)
        expected = self.cautious_means[places, action] + self.scales[places, action] * held_out
        positive = expected[expected > 0]
        advantages = self.branches.advantages[:, action]
        out_of_reach = np.abs(advantages).max() + positive.max(initial=0)
        gain_by_threshold = {out_of_reach: 0.0}
        if len(positive) > FEWEST_STATES:
            gains = advantages * self.rows[:, _QUANTITY_LEFT]
            blocks = np.arange(len(gains)) * BLOCKS // len(gains)
            for threshold in np.quantile(positive, _THRESHOLD_QUANTILES):
                gain = estimate(gains * (expected > threshold), blocks)
                gain_by_threshold[threshold] = gain.mean - (gain.error or 0)
        return float(max(gain_by_threshold, key=gain_by_threshold.__getitem__))

    def _pick_held_out(self, predictions: Matrix) -> Matrix:
        """From predictions as [half that was fitted on, row], take for each row that of the other half."""
        return np.asarray(np.where(self._halves[0], predictions[1], predictions[0]))


class _HalfTrees(NamedTuple):
    """Trees that were fitted on one half of the rows, and their predictions for all rows."""

    trees: Trees
    predictions: Matrix


def _even_out_volatility(advantages: Matrix) -> Matrix:
    """Scale rows that are in time order, so that a wild hour weighs no more than a calm one."""
    window = max(len(advantages) // _VOLATILITY_WINDOWS, FEWEST_STATES)
    mean_squares = uniform_filter1d((advantages**2).mean(axis=1), window)
    local_size = np.sqrt(np.maximum(mean_squares, 1e-3 * mean_squares.mean()) + _TINY)
    return np.asarray(advantages * (local_size.mean() / local_size)[:, None])
