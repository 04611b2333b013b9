"""What trains the agent ``learner``.

It trains on paired rollouts of every action, which replay can give and a market cannot. Its results are therefore
labelled full-information. ``advantages.py`` has the policy, and ``cross_fit.py`` the statistics.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from cachetools import LRUCache

from baselines.learners.advantages import TreePolicy, build_policy
from baselines.learners.cross_fit import FEWEST_STATES, CrossFit
from baselines.learners.quoting import QuotingPolicy, fit_quoting_policy
from baselines.learners.regression import Matrix, fit_ridge
from lob_gym import Simulator, View
from lob_gym.evaluation import Arena, Schedule
from lob_gym.evaluation.sampling import thinned
from lob_gym.evaluation.static import ScheduleTuner
from lob_gym.sim import Records
from lob_gym.sim.branching import Base, Branches, branch, column_of, follow
from lob_gym.sim.guards import Guard

_FEWEST_QUOTING_STATES = 400
_MOST_GUARDED_EPISODES = 6_000
"""On which the base is chosen under guards, which are dear to play and leave little between the constants."""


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

    def fit(self, view: View) -> TreePolicy | QuotingPolicy:
        """Train a policy for a view. With only one action, or too few episodes, it always plays its base."""
        task = self.simulator.task
        if task.kind.side_count > 1:
            view = dataclasses.replace(view.on(task), history=0)
            if len(view.actions) > 1 and len(self.episodes) * task.decisions >= _FEWEST_QUOTING_STATES:
                usual = column_of(self.choose_base(view))
                return fit_quoting_policy(self.simulator, self.episodes, view, usual, self.seed)
        elif len(view.actions) > 1 and len(self.episodes) >= FEWEST_STATES:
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
        if not self.simulator.task.kind.quantities:
            return None
        return _as_schedule(ScheduleTuner(self.simulator).best())

    def choose_base(self, view: View) -> int | Schedule:
        """Find which of a view's actions, or the schedule if it allows that, earns most when played throughout."""
        if not len(self.episodes):
            return view.fallback
        candidates: list[int | Schedule] = [view.fallback, *view.kind.bases_among(view.actions)]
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


def _as_schedule(base: object) -> Schedule | None:
    return base if isinstance(base, Schedule) else None


def _guards_key(view: View) -> tuple[tuple[Guard, ...], int]:
    """Give all of a view that can change what a given action earns: its guards, and any window that they read."""
    read_by_guards = dataclasses.replace(view, features=()).used_features
    reads_a_window = any(feature.windowed for feature in read_by_guards)
    return view.guards, view.lookback if reads_a_window else 0
