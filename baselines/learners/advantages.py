"""The default learner's policy: boosted trees and a ridge regression, from slots to each action's advantage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.boosting import Trees
from baselines.learners.cross_fit import PLACE_COUNT, CrossFit, find_places
from baselines.learners.regression import Matrix, Ridge
from lob_gym import Action
from lob_gym.evaluation import Context, Schedule
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim.branching import SCHEDULED
from lob_gym.tasks import KINDS, TaskKind
from lob_gym.tasks.actions import distinct_actions
from lob_gym.tasks.slots import OWN_NAMES


@rowwise
@dataclass(frozen=True)
class TreePolicy:
    """The trained policy. It plays its base unless it expects more of another action, beyond a margin for noise.

    Attributes:
        slots: The names of the slots that it reads.
        base: An action, or ``SCHEDULED`` if the base is ``schedule``.
        others: The other actions that it may play.
        trees: Those of each of ``others``.
        ridge: It has an output for each of ``others``, which is added to that of the trees.
        means: The mean advantage less the margin, as [place of our order, other action].
        scales: The weight of the trees and the regression, in the same shape. It is low where little is at stake.
        name: What tables call it.
        schedule: The base, if that is not a constant action.
        kind: What a saved file calls this class.
    """

    slots: tuple[str, ...]
    base: int
    others: tuple[int, ...]
    trees: tuple[Trees, ...]
    ridge: Ridge
    means: Matrix
    scales: Matrix
    name: str = "learner"
    schedule: Schedule | None = None
    kind: Literal["advantages"] = "advantages"

    def __post_init__(self) -> None:
        """Refuse parts that do not fit together, as those of a damaged file may not."""
        if len(self.trees) != len(self.others) or len({self.base, *self.others}) <= len(self.others):
            raise ValueError("it needs one set of trees for each action but its base")
        if (self.schedule and SCHEDULED in self.others) or not any(self._can_play(kind) for kind in KINDS):
            raise ValueError("it names an action that does not exist")
        if self.others:
            self._check_shapes()

    def _can_play(self, kind: TaskKind) -> bool:
        """Tell whether it reads the own state of a kind of task, and names no action that the kind lacks."""
        column_count = len(kind.actions)
        if self.schedule is not None:
            column_count += 1
        has_actions = all(0 <= action < column_count for action in (self.base, *self.others))
        return has_actions and set(kind.slot_names) <= set(self.slots)

    def _check_shapes(self) -> None:
        inputs = len(self.slots)
        outputs = len(self.others)
        ridge = self.ridge
        shapes = (ridge.low.shape, ridge.high.shape, ridge.weights.shape, ridge.intercept.shape)
        if shapes != ((inputs,), (inputs,), (inputs, outputs), (outputs,)):
            raise ValueError("its regression does not fit its slots and actions")
        if self.slots[: len(OWN_NAMES)] != OWN_NAMES:
            raise ValueError("its slots must start with the own state")
        if not self.means.shape == self.scales.shape == (PLACE_COUNT, outputs):
            raise ValueError(f"it needs a mean and a scale for each action in {PLACE_COUNT} places")
        if any(trees.splits[..., 0].max() >= inputs for trees in self.trees):
            raise ValueError(f"a tree reads an input that is not among its {inputs} slots")

    def predict_gains(self, rows: NDArray[np.float32]) -> Matrix:
        """Give each action's expected gain over the base, less the margin.

        Args:
            rows: The values of ``slots``.

        Returns:
            The gains as [row, action]. That of an action which was not fitted is minus infinity.
        """
        highest_action = max(len(Action) - 1, self.base, *self.others)
        gains = np.full((len(rows), highest_action + 1), -np.inf)
        gains[:, self.base] = 0
        if self.others:
            columns = np.ascontiguousarray(rows.T, np.float32)
            predictions = self.ridge(rows) + np.transpose([trees(columns) for trees in self.trees])
            places = find_places(rows)
            gains[:, self.others] = self.means[places] + self.scales[places] * predictions
        return gains

    def choose(self, rows: NDArray[np.float32]) -> NDArray[np.int64]:
        """Give the best action, which may be ``SCHEDULED``, for each row of the values of ``slots``."""
        gains = self.predict_gains(rows)
        return np.where(gains.max(axis=1) > 0, gains.argmax(axis=1), self.base)

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose an action for each row."""
        choices = self.choose(observations[:, context.columns(self.slots)])
        if self.schedule:
            return np.where(choices == SCHEDULED, self.schedule.act(observations, context), choices)
        return choices


def build_policy(cross_fit: CrossFit, actions: Sequence[int], schedule: Schedule | None = None) -> TreePolicy:
    """Put a policy together from estimates.

    Args:
        cross_fit: The estimates of the advantages.
        actions: Those that are allowed. One that never differs from the base, or from an earlier one, is left out.
        schedule: The base of the estimates, if that is not a constant action.

    Returns:
        The policy.
    """
    base = cross_fit.branches.base
    others = [
        action
        for action in distinct_actions(actions)
        if action != base and cross_fit.targets[:, action].any()
    ]
    fits = cross_fit.fit_actions(others)
    return TreePolicy(
        slots=cross_fit.slots,
        base=base,
        others=tuple(others),
        trees=tuple(fit.trees for fit in fits),
        ridge=cross_fit.blend_ridges(others),
        means=cross_fit.cautious_means[:, others] - [fit.threshold for fit in fits],
        scales=cross_fit.scales[:, others],
        schedule=schedule,
    )
