"""The agent ``learner``: boosted trees and a ridge regression, from what a view shows to each action's advantage.

It trains on paired rollouts of every action, which replay can give and a market cannot. Its results are therefore
labelled full-information. This file has the policy and what trains it; ``cross_fit.py`` has the statistics.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from baselines.learners.boosting import Trees
from baselines.learners.cross_fit import FEWEST_STATES, PLACE_COUNT, CrossFit, find_places
from baselines.learners.regression import Matrix, Ridge, fit_ridge
from lob_gym import Action, Simulator, View
from lob_gym.evaluation import Arena, Context, Schedule
from lob_gym.evaluation.agent import rowwise
from lob_gym.evaluation.sampling import thinned
from lob_gym.evaluation.static import ScheduleTuner
from lob_gym.sim import Records
from lob_gym.sim.branching import SCHEDULED, Base, Branches, branch, column_of, follow
from lob_gym.sim.guards import Guard
from lob_gym.tasks import KINDS, TaskKind
from lob_gym.tasks.actions import NamedAction, distinct_actions
from lob_gym.tasks.slots import OWN_NAMES

_MOST_GUARDED_EPISODES = 6_000
"""On which the base is chosen under guards, which are dear to play and leave little between the constants."""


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
        if SCHEDULED in self.others or not any(self._can_play(kind) for kind in KINDS):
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


def build_policy(
    cross_fit: CrossFit, actions: tuple[NamedAction, ...], schedule: Schedule | None = None
) -> TreePolicy:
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


class TreeTrainer:
    """Trains :class:`TreePolicy` for any view, and keeps the work that similar views share.

    Args:
        simulator: The market and the task.
        episodes: Those to train on.
        seed: For the exploration and the trees.
    """

    def __init__(self, simulator: Simulator, episodes: Records, seed: int = 0) -> None:
        self.simulator = simulator
        self.episodes = episodes
        self.seed = seed
        self._mean_returns: dict[object, dict[Base, float]] = {}
        self._branches: LRUCache[object, Branches] = LRUCache(3)
        self._cross_fits: LRUCache[object, CrossFit] = LRUCache(2)

    def fit(self, view: View) -> TreePolicy:
        """Train a policy for a view. With only one action, or too few episodes, it always plays its base."""
        if len(view.actions) > 1 and len(self.episodes) >= FEWEST_STATES:
            return self.fit_with_estimates(view)[0]
        base = self.choose_base(view)
        empty = np.zeros((0, 0))
        return TreePolicy(
            slots=view.kind.slot_names,
            base=column_of(base),
            others=(),
            trees=(),
            ridge=fit_ridge(empty, empty),
            means=empty,
            scales=empty,
            schedule=_as_schedule(base),
        )

    def fit_with_estimates(self, view: View) -> tuple[TreePolicy, CrossFit]:
        """Train a policy for a view, and also give the estimates behind it. Feedback slots are not used."""
        observed = dataclasses.replace(view.on(self.simulator.task), history=0)
        base = self.choose_base(observed)
        branches_key = (base, _guards_key(observed))
        if branches_key not in self._branches:
            self._branches[branches_key] = branch(self.simulator, self.episodes, base, observed, self.seed)
        branches = self._branches[branches_key]

        key = (branches_key, observed.shown, observed.lookback)
        if key not in self._cross_fits:
            rows = Arena(self.simulator, observed).observe(branches.states)
            self._cross_fits[key] = CrossFit(observed.shown, rows, branches, observed.kind, self.seed)
        cross_fit = self._cross_fits[key]
        return build_policy(cross_fit, view.actions, _as_schedule(base)), cross_fit

    @functools.cached_property
    def schedule(self) -> Schedule | None:
        """The best schedule, if the task's kind has any."""
        if not self.simulator.task.kind.schedules:
            return None
        return ScheduleTuner(self.simulator).best()

    def choose_base(self, view: View) -> int | Schedule:
        """Find which of a view's actions, or the schedule if it allows that, earns most when played throughout."""
        if not len(self.episodes):
            return view.fallback
        candidates: list[int | Schedule] = [view.fallback, *view.actions]
        if self.schedule and self.schedule.prices <= set(view.actions):
            candidates.append(self.schedule)
        every = 1
        if view.guards:
            every += len(self.episodes) // _MOST_GUARDED_EPISODES
        episodes = thinned(self.episodes, every)
        mean_returns = self._mean_returns.setdefault(_guards_key(view), {})
        for base in candidates:
            if base not in mean_returns:
                mean_returns[base] = self.play_base(view, base, episodes).mean()
        return max(candidates, key=mean_returns.__getitem__)

    def play_base(self, view: View, base: Base, episodes: Records | None = None) -> Matrix:
        """Play a base throughout, under a view's guards, and give the return of each of these episodes or of all."""
        batch = self.simulator.begin(self.episodes if episodes is None else episodes, view)
        live = batch.live
        while len(live):
            batch.step(follow(base, batch, live), lanes=live)
            live = batch.live
        return np.array(batch.outcomes["episode_return"])


def _as_schedule(base: int | Schedule) -> Schedule | None:
    return base if isinstance(base, Schedule) else None


def _guards_key(view: View) -> tuple[tuple[Guard, ...], int]:
    """Give all of a view that can change what a given action earns: its guards, and any window that they read."""
    read_by_guards = dataclasses.replace(view, features=()).used_features
    reads_a_window = any(feature.windowed for feature in read_by_guards)
    return view.guards, view.lookback if reads_a_window else 0
