"""The default learner: boosted trees and a ridge regression, from what a view shows to each action's advantage.

It trains on paired rollouts of every action, which replay can give and a market cannot. Its results are therefore
labelled full-information.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from baselines.learners.boosting import Trees, fit_trees
from baselines.learners.regression import Matrix, Ridge, fit_ridge
from lob_gym import Action, ParentAction, Simulator, View
from lob_gym.data.layout import NS
from lob_gym.evaluation import Arena, Context, Schedule, estimate
from lob_gym.evaluation.agent import rowwise
from lob_gym.evaluation.sampling import BLOCKS, thinned
from lob_gym.evaluation.static import ScheduleTuner
from lob_gym.sim import Records
from lob_gym.sim.branching import SCHEDULED, Base, Branches, branch, column_of, follow
from lob_gym.sim.guards import Guard
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.tasks.actions import distinct
from lob_gym.tasks.parent_order import PARENT_ORDER
from lob_gym.tasks.slots import OWN_NAMES

_PENALTY = 0.3
_MOST_TRUST = 2.0
"""Above 1, as both models are shrunk on purpose."""
_STRETCHES, _TURNS = 40, 8
_INDEPENDENT_NS = 5 * NS // 2
_MARGIN = 2.0
"""In standard errors."""
_FEWEST_STATES = 40
_GUARDED_EPISODES = 6_000
_PLACES = 5
_THRESHOLDS = (0, 0.5, 0.8, 0.95)
"""As quantiles of the expected gains that are positive."""


@rowwise
@dataclass(frozen=True)
class Advantages:
    """A trained policy. It plays ``base`` unless it expects more of another action, beyond a margin for noise."""

    slots: tuple[str, ...]
    base: int
    """An action; or ``SCHEDULED``, for its ``schedule``."""
    others: tuple[int, ...]
    trees: tuple[Trees, ...]
    """For each of ``others``, as are the outputs of ``ridge``. The two are added."""
    ridge: Ridge
    means: Matrix
    """[place of our order, other action]: the mean advantage, less the margin."""
    scales: Matrix
    """[place, other action]: the weight of the trees and the regression, which is low where little is at stake."""
    name: str = "learner"
    schedule: Schedule | None = None
    kind: Literal["advantages"] = "advantages"

    def __post_init__(self) -> None:
        ridge, inputs, outputs = self.ridge, len(self.slots), len(self.others)
        if len(self.trees) != outputs or len({self.base, *self.others}) <= outputs:
            raise ValueError("it needs one set of trees for each action but its base")
        last = len(ParentAction if PARENT_ORDER.slot_names[0] in self.slots else Action) - (
            self.schedule is None
        )
        if not all(0 <= action <= last for action in (self.base, *self.others)) or SCHEDULED in self.others:
            raise ValueError("it names an action that does not exist")
        shapes = ridge.low.shape, ridge.high.shape, ridge.weights.shape, ridge.intercept.shape
        if outputs and shapes != ((inputs,), (inputs,), (inputs, outputs), (outputs,)):
            raise ValueError("its regression does not fit its slots and actions")
        if outputs and self.slots[: len(OWN_NAMES)] != OWN_NAMES:
            raise ValueError("its slots must start with the own state")
        if outputs and not self.means.shape == self.scales.shape == (_PLACES, outputs):
            raise ValueError(f"it needs a mean and a scale for each action in {_PLACES} places")
        if any(trees.splits[..., 0].max() >= inputs for trees in self.trees):
            raise ValueError(f"a tree reads an input that is not among its {inputs} slots")

    def __call__(self, rows: NDArray[np.float32]) -> Matrix:
        """[row, action]: the expected gain over ``base``, less the margin; minus infinity for an action not fitted."""
        found = np.full((len(rows), max(len(Action) - 1, self.base, *self.others) + 1), -np.inf)
        found[:, self.base] = 0
        if self.others:
            columns, places = np.ascontiguousarray(rows.T, np.float32), _places(rows)
            fitted = self.ridge(rows) + np.transpose([trees(columns) for trees in self.trees])
            found[:, self.others] = self.means[places] + self.scales[places] * fitted
        return found

    def choices(self, rows: NDArray[np.float32]) -> NDArray[np.int64]:
        gains = self(rows)
        return np.where(gains.max(axis=1) > 0, gains.argmax(axis=1), self.base)

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        choices = self.choices(observations[:, context.columns(self.slots)])
        if self.schedule:
            return np.where(choices == SCHEDULED, self.schedule.act(observations, context), choices)
        return choices


def _places(rows: NDArray[np.float32]) -> NDArray[np.intp]:
    """Our order is 0: not in the book, 1: inside the spread, 2: behind the touch, 3: first at it, 4: queued at it."""
    resting, offset, ahead = (
        rows[:, OWN_NAMES.index(name)] for name in ("resting", "order_offset", "queue_ahead")
    )
    return np.select([resting == 0, offset < 0, offset > 0, ahead == 0], range(_PLACES - 1), _PLACES - 1)


class _Fit(NamedTuple):
    """Of one action."""

    trees: Trees
    """Already weighted."""
    weights: tuple[float, float]
    """Of its regression, and of that of its drift."""
    threshold: float
    """The expected gain from which it is played."""


@dataclass
class Regression:
    """One view's rows against one set of branches. Each action's trees are fitted when first wanted.

    Models are cross-fitted: each half of the time says how far the other half's can be trusted.
    """

    slots: tuple[str, ...]
    rows: NDArray[np.float32]
    branches: Branches
    seed: int
    schedule: Schedule | None = None
    fitted: dict[int, _Fit] = dataclasses.field(default_factory=dict)

    def model(self, actions: tuple[int, ...]) -> Advantages:
        base, (means, scales), (whole, _) = self.branches.base, self._table, self._ridge
        allowed = {distinct(action): action for action in reversed(actions)}.values()
        others = [one for one in actions if one in allowed and one != base and self.targets[:, one].any()]
        if missing := [action for action in others if action not in self.fitted]:
            self._fit(missing)

        count = self.targets.shape[1]
        blend = np.zeros((2 * count, len(others)))
        for column, action in enumerate(others):
            blend[[action, count + action], column] = self.fitted[action].weights
        ridge = Ridge(whole.low, whole.high, whole.weights @ blend, whole.intercept @ blend)
        trees = tuple(self.fitted[action].trees for action in others)
        return Advantages(
            self.slots,
            base,
            tuple(others),
            trees,
            ridge,
            means[:, others] - [self.fitted[action].threshold for action in others],
            scales[:, others],
            schedule=self.schedule,
        )

    @functools.cached_property
    def targets(self) -> Matrix:
        """Advantages without their drift, scaled so that a wild hour weighs no more than a calm one."""
        steady = self.branches.advantages - self.branches.drifts
        squares = uniform_filter1d((steady**2).mean(axis=1), max(len(steady) // _STRETCHES, _FEWEST_STATES))
        scale = np.sqrt(np.maximum(squares, 1e-3 * squares.mean()) + 1e-30)
        return np.asarray(steady * (scale.mean() / scale)[:, None])

    @functools.cached_property
    def _by_place(self) -> Matrix:
        """[mean | deviation | standard error, place, action] of the targets. A rare place gets those of all."""
        states, places = self.branches.states, _places(self.rows)
        moments = states["now_ns"] // _INDEPENDENT_NS * 2**16 + states["tape"]
        found = []
        for place in range(_PLACES):
            here = (places == place) | (np.count_nonzero(places == place) < _FEWEST_STATES)
            mean, deviation = self.targets[here].mean(axis=0), self.targets[here].std(axis=0)
            found.append((mean, deviation, deviation / np.sqrt(len(np.unique(moments[here])))))
        return np.stack(found, axis=1)

    @property
    def _table(self) -> tuple[Matrix, Matrix]:
        means, deviations, errors = self._by_place
        return means - _MARGIN * errors, np.minimum(1, deviations / (self.targets.std(axis=0) + 1e-30))

    @functools.cached_property
    def _residuals(self) -> Matrix:
        return np.asarray(self.targets - self._by_place[0, _places(self.rows)])

    @functools.cached_property
    def _drifts(self) -> Matrix:
        """Their mean is luck, so only their slopes are fitted."""
        return np.asarray(self.branches.drifts - self.branches.drifts.mean(axis=0))

    @functools.cached_property
    def _halves(self) -> NDArray[np.bool_]:
        """[half, row]. They take turns, so that both see the open and the close."""
        return np.asarray(np.arange(len(self.rows)) * _TURNS // len(self.rows) % 2 == [[0], [1]])

    @functools.cached_property
    def _ridge(self) -> tuple[Ridge, Matrix]:
        """From all rows to the residuals and then the drifts; and each half's guesses, as [half, row, output]."""
        both = np.hstack([self._residuals, self._drifts])
        guesses = [fit_ridge(self.rows[half], both[half], _PENALTY)(self.rows) for half in self._halves]
        return fit_ridge(self.rows, both, _PENALTY), np.array(guesses)

    def _fit(self, actions: list[int]) -> None:
        columns, residuals = np.ascontiguousarray(self.rows.T), self._residuals.T
        threads = thread_count(None, len(self.rows))
        groups = min(len(actions), (threads + 1) // 2)
        jobs = [(half, actions[first::groups]) for half in range(2) for first in range(groups)]
        found: dict[tuple[int, int], tuple[Trees, Matrix]] = {}

        def grow(part: tuple[int, int]) -> None:
            for half, some in jobs[slice(*part)]:
                chosen = self._halves[half]
                grown = fit_trees(
                    self.rows[chosen], [residuals[one][chosen] for one in some], self.seed + half
                )
                found.update(
                    {(half, one): (trees, trees(columns)) for one, trees in zip(some, grown, strict=True)}
                )

        _ = self._halves  # before the threads share it
        in_parts(grow, len(jobs), min(threads, len(jobs)))
        for action in actions:
            (one, its_sums), (other, other_sums) = found[0, action], found[1, action]
            guesses = (np.array([its_sums, other_sums]) + self._ridge[1][..., action]) / 2
            weight = self._trust(guesses, self._residuals[:, action]) / 2
            splits, leaves = (
                np.concatenate([one.splits, other.splits]),
                np.concatenate([one.leaves, other.leaves]),
            )
            drifts = self._ridge[1][..., self.targets.shape[1] + action]
            weights = weight, self._trust(drifts, self._drifts[:, action])
            threshold = self._threshold(action, 2 * weight * guesses + weights[1] * drifts)
            self.fitted[action] = _Fit(Trees(splits, leaves * weight / 2), weights, threshold)

    def _threshold(self, action: int, guesses: Matrix) -> float:
        """For a parent order, where a wrong child can cost a hundred times what a right one gains.

        It is that above which the action gained most, less a standard error, in rows that the guess has not seen.
        If there is none, it is out of reach.
        """
        if PARENT_ORDER.slot_names[0] not in self.slots:
            return 0.0
        (means, scales), places = self._table, _places(self.rows)
        unseen = np.where(self._halves[0], guesses[1], guesses[0])
        expected = means[places, action] + scales[places, action] * unseen
        gains = self.branches.advantages[:, action] * self.rows[:, OWN_NAMES.index("quantity_left")]
        blocks, hopeful = np.arange(len(gains)) * BLOCKS // len(gains), expected[expected > 0]
        worth = {np.abs(self.branches.advantages[:, action]).max() + hopeful.max(initial=0): 0.0}
        for threshold in np.quantile(hopeful, _THRESHOLDS) if len(hopeful) > _FEWEST_STATES else ():
            gain = estimate(gains * (expected > threshold), blocks)
            worth[threshold] = gain.mean - (gain.error or 0)
        return float(max(worth, key=worth.__getitem__))

    def _trust(self, guesses: Matrix, targets: Matrix) -> float:
        """The slope of the targets on the mean of the two halves' guesses, from rows that each has not seen."""
        guesses = guesses - guesses.mean(axis=1, keepdims=True)
        unseen = np.where(self._halves[0], guesses[1], guesses[0])
        return float(
            np.clip(np.mean(unseen * targets) / (guesses.mean(axis=0).var() + 1e-30), 0, _MOST_TRUST)
        )


def _schedule_of(base: int | Schedule) -> Schedule | None:
    return base if isinstance(base, Schedule) else None


def _guarding(view: View) -> tuple[tuple[Guard, ...], int]:
    """All of a view that can change what a given action earns."""
    read = dataclasses.replace(view, features=()).used_features
    return view.guards, view.lookback * any(feature.windowed for feature in read)


class Fitter:
    """Fits :class:`Advantages` for any view on given episodes, and keeps the work that similar views share."""

    def __init__(self, simulator: Simulator, episodes: Records, seed: int = 0) -> None:
        self.simulator, self.episodes, self.seed = simulator, episodes, seed
        self._constants: dict[tuple[tuple[Guard, ...], int], dict[Base, float]] = {}
        self._branches: LRUCache[object, Branches] = LRUCache(3)
        self._regressions: LRUCache[object, Regression] = LRUCache(2)

    @functools.cached_property
    def schedule(self) -> Schedule | None:
        """The best for a parent order."""
        return ScheduleTuner(self.simulator).best() if self.simulator.task.parent else None

    def base(self, view: View) -> int | Schedule:
        """The best of the view's actions and any schedule that it allows, if played throughout under its guards."""
        if not len(self.episodes):
            return view.fallback
        bases: list[int | Schedule] = [view.fallback, *view.actions]
        if self.schedule and self.schedule.prices <= set(view.actions):
            bases.append(self.schedule)
        known = self._constants.setdefault(_guarding(view), {})
        new = [one for one in dict.fromkeys(bases) if one not in known]
        # Guards are dear to play, and leave little between the constants.
        episodes = thinned(self.episodes, 1 + len(self.episodes) // _GUARDED_EPISODES * bool(view.guards))
        known.update({one: self.returns(view, one, episodes).mean() for one in new})
        return max(bases, key=known.__getitem__)

    def returns(self, view: View, base: Base, episodes: Records | None = None) -> Matrix:
        """Of a base throughout, under the view's guards, on these episodes or on all."""
        batch = self.simulator.begin(self.episodes if episodes is None else episodes, view)
        while len(live := batch.live):
            batch.step(follow(base, batch, live), lanes=live)
        return np.array(batch.outcomes["episode_return"])

    def regression(self, view: View) -> Regression:
        """Feedback slots are not used."""
        view = view.on(self.simulator.task)
        key = (base := self.base(view)), _guarding(view)
        if key not in self._branches:
            self._branches[key] = branch(self.simulator, self.episodes, base, view, self.seed)
        view, branches = dataclasses.replace(view, history=0), self._branches[key]
        if (seen := (key, view.shown, view.lookback)) not in self._regressions:
            rows = Arena(self.simulator, view).observe(branches.states)
            self._regressions[seen] = Regression(view.shown, rows, branches, self.seed, _schedule_of(base))
        return self._regressions[seen]

    def fit(self, view: View) -> Advantages:
        if len(view.actions) > 1 and len(self.episodes) >= _FEWEST_STATES:
            return self.regression(view).model(view.actions)
        base, empty = self.base(view), np.zeros((0, 0))
        return Advantages(
            view.kind.slot_names,
            column_of(base),
            (),
            (),
            fit_ridge(empty, empty),
            empty,
            empty,
            schedule=_schedule_of(base),
        )
