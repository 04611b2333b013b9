"""Scores harnesses forward in time, on all the data before the test split."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness_factory.agents.saving import describe_origin, save_agent
from harness_factory.audit import Audit, Leak
from harness_factory.campaign.search.evaluator import Evaluator
from harness_factory.campaign.search.gate import Gate, StandardErrorGate
from harness_factory.factories.experience import StateTable, state_tables
from harness_factory.factories.feature_screen import FeatureScreen
from harness_factory.factories.lineage import Limits, Lineage, Score, Status, incumbent_of, score_of
from harness_factory.factories.replays import Replays
from harness_factory.language import OFFSETS, Harness
from harness_factory.policies.checks import Leeway
from harness_factory.policies.fitting import OnEarlierData
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Policy
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Dataset, Market, Simulator
from lob_gym.evaluation import Arena, Estimate, Run, Schedule, spread_episodes
from lob_gym.evaluation.agent import fresh
from lob_gym.evaluation.pegs import UNPEGGED, Peg
from lob_gym.evaluation.static import Static, StaticPolicy
from lob_gym.evaluation.statistics import block_means, from_blocks


class _FoldRun(NamedTuple):
    """A run of some of one fold's episodes, with the counterfactual return of each action in them."""

    run: Run
    returns: NDArray[np.float64]


class _ScoredStatic(NamedTuple):
    """The best static policy, with its mean cost in each block that harnesses are scored on."""

    policy: StaticPolicy
    block_costs: NDArray[np.float64]
    block_sizes: NDArray[np.int64]


@dataclass
class ExpandingWindow(Evaluator):
    """Every harness plays the same episodes, each through an agent and feature models made from earlier data alone.

    The scored time is cut into ``effort.folds`` folds. With 0, the validation split is the one fold.

    Attributes:
        placebo: Unrelated data to take the observations from, as a control in which no gain exists.
        gate: Decides on each promotion.
        data: What the delivered agent learns from.
        episodes: Those that every harness is scored on.
        returns: The counterfactual return of each action in each of those episodes.
    """

    placebo: Dataset | None = None

    def __post_init__(self) -> None:
        effort = self.effort
        self.generations = effort.generations
        self.gate: Gate = StandardErrorGate(self.goal.limits, prunes=bool(effort.folds))
        train = Market(self.dataset, "train")
        validation = Market(self.dataset, "validation")
        placebo = Market(self.placebo, "all") if self.placebo else None
        learnt_from = train.followed_by(validation) if effort.folds else train.sealed()
        self.train = Simulator(learnt_from, self.task, placebo=placebo)
        training_episodes = spread_episodes(self.train, effort.train_starts, self.seed)
        self.data = TrainingData(self.train, training_episodes, self.seed)

        parts = self.data.parts(effort.folds) or [(0.0, self.data)]
        cuts = [cut for cut, _ in parts]
        self._data_before_fold = [earlier for _, earlier in parts]
        scored = learnt_from.between(cuts[0], 1) if effort.folds else validation.sealed()
        self.simulator = self.train.on(scored)
        self.episodes = spread_episodes(self.simulator, effort.validation_starts, self.seed)
        self.returns = self.simulator.counterfactuals(self.episodes)
        progress = cuts[0] + (1 - cuts[0]) * scored.progress(self.episodes)
        self._fold_of_episode = np.searchsorted(cuts, progress, "right") - 1

        self._before_test = [self.train] if effort.folds else [self.train, self.simulator]
        self._audit = Audit(*(simulator.market for simulator in self._before_test), seed=self.seed)
        self._memory_audited_on = self.train.on(train.sealed())  # one fold is too short to convict
        self._policies: dict[Harness, dict[int, Policy]] = {}
        self._statics: dict[Sequence[Peg], _ScoredStatic] = {}

    def final_policy(self, harness: Harness, lineage: Lineage = ()) -> Policy:
        """Give the policy for the test: the one that has learnt from all of ``data``."""
        return self._policy_for_fold(harness, lineage, self.effort.folds)

    def _policy_for_fold(self, harness: Harness, lineage: Lineage, fold: int) -> Policy:
        """Give the policy that has learnt from all before a fold. The test comes after the last."""
        if harness not in self._policies:
            self._forget_policies(lineage)
        by_fold = self._policies.setdefault(harness, {})
        if fold not in by_fold:
            data = (*self._data_before_fold, self.data)[fold]
            by_fold[fold] = make_policy(
                self.source,
                harness,
                self.simulator,
                fitting=OnEarlierData(data),
                leeway=Leeway.HARNESS,
                audit=self._audit,
            )
        return by_fold[fold]

    def _forget_policies(self, lineage: Lineage) -> None:
        """Keep only the start and the best so far, as no others are needed again and a network is not small."""
        if lineage:
            kept = {lineage[0].harness, incumbent_of(lineage).harness}
            self._policies = {
                harness: by_fold for harness, by_fold in self._policies.items() if harness.hash in kept
            }

    def save(self, policy: Policy, folder: Path) -> None:
        """Store a final policy, with feature models that serve both the campaign's data and later data."""
        harness = policy.harness
        view = harness.compile()
        kept = self.source.kept_feature_models(harness)
        feature_models = tuple(kept.get(name) or self.data.chain(name, view) for name in view.fitted)
        origin = describe_origin(self.source, self.seed, harness, self.train, self.simulator.market)
        save_agent(self.source, policy.agent, harness, origin, folder, feature_models)

    def assess(self, harness: Harness, lineage: Lineage) -> Score | Leak:
        """Audit the harness's features and its agent, and score it on every fold."""
        leak = self._audit.of_view(harness.compile())
        if not leak:
            leak = self._policy_for_fold(harness, lineage, 0).audit_memory(self._memory_audited_on)
        if leak:
            return leak
        if self.effort.drop_early:
            return self._score_by_halves(harness, lineage)
        return self._score_in_full(harness, lineage)

    def look_up_score(self, harness: Harness, lineage: Lineage) -> Score:
        """Take a harness's score from the ledger if it is there in full, or else play it."""
        for record in lineage:
            if record.harness == harness.hash and record.score and not record.score.dropped:
                return record.score
        return self._score_in_full(harness, lineage)

    def _score_in_full(self, harness: Harness, lineage: Lineage) -> Score:
        return self._score(harness, self._play(harness, lineage, self._fold_of_episode >= 0))

    def _score_by_halves(self, harness: Harness, lineage: Lineage) -> Score:
        """Play every other block, and the rest only if the harness is not behind the best so far by then."""
        # Every harness plays the same two halves, so that feedback is the same for those that finish.
        blocks = self.episodes["block"]
        in_first_half = np.isin(blocks, np.unique(blocks)[::2])
        first_half = self._play(harness, lineage, in_first_half)
        so_far = self._score(harness, first_half)
        best = incumbent_of(lineage).score if lineage else None
        if best and so_far.gain_over(best).mean < 0:
            return so_far.model_copy(update={"dropped": True})
        return self._score(harness, first_half + self._play(harness, lineage, ~in_first_half))

    def _play(self, harness: Harness, lineage: Lineage, chosen: NDArray[np.bool_]) -> list[_FoldRun]:
        """Play the chosen episodes, fold by fold."""
        played = []
        for fold in np.unique(self._fold_of_episode[chosen]).tolist():
            policy = self._policy_for_fold(harness, lineage, fold)
            in_fold = chosen & (self._fold_of_episode == fold)
            arena = Arena(self.simulator, policy.view)
            run = self.recorder.play(arena, fresh(policy.agent), self.episodes[in_fold])
            played.append(_FoldRun(run, self.returns[in_fold]))
        return played

    def _score(self, harness: Harness, played: Sequence[_FoldRun]) -> Score:
        run = Run.joined([part.run for part in played])
        returns = np.concatenate([part.returns for part in played])
        return score_of(Arena(self.simulator, harness.compile()), run, returns, self.task.actions)

    def states(self, lineage: Lineage) -> list[StateTable]:
        """Give the tables, which are the same in every generation."""
        return self._state_tables

    @functools.cached_property
    def _state_tables(self) -> list[StateTable]:
        data = self.data
        return state_tables(self.train, data.episodes, data.counterfactuals, self.goal.start.feature_set)

    @functools.cached_property
    def feature_screen(self) -> FeatureScreen | None:
        """What lets a Factory try out features and guards on the data that agents learn from. It needs folds."""
        if not self.effort.folds:
            return None
        return FeatureScreen(self.data, self.goal.start.feature_set, self.yardstick.pegs(guarded=True))

    def replays(self, harness: Harness, lineage: Lineage) -> Replays:
        """Let a Factory play a scored harness's last fold again."""
        last = int(self._fold_of_episode.max())
        policy = self._policy_for_fold(harness, lineage, last)
        episodes = self.episodes[self._fold_of_episode == last]
        arena = Arena(self.simulator, policy.view)
        return Replays(arena, policy.agent, episodes, self._data_before_fold[last].for_later)

    def pegs_against(self, harness: Harness) -> Sequence[Peg]:
        """List the pegs that a harness's bar may have."""
        return self.yardstick.pegs(guarded=bool(harness.guards))

    def static(self, harness: Harness) -> StaticPolicy:
        """Choose a harness's bar, before the test split."""
        return self._best_static(self.pegs_against(harness)).policy

    def gain_over_static(self, harness: Harness, score: Score) -> Estimate:
        """Work out how much less a harness cost than its bar."""
        return self._gain_over(self.pegs_against(harness), score)

    def _best_static(self, pegs: Sequence[Peg]) -> _ScoredStatic:
        if pegs not in self._statics:
            policy = StaticPolicy.chosen_on(*self._before_test, pegs=pegs)
            costs = policy.run(self.simulator, self.episodes).costs
            self._statics[pegs] = _ScoredStatic(policy, *block_means(costs, self.episodes["block"]))
        return self._statics[pegs]

    def _gain_over(self, pegs: Sequence[Peg], score: Score) -> Estimate:
        static = self._best_static(pegs)
        return from_blocks(static.block_costs - score.block_costs, static.block_sizes)

    def deliver(self, lineage: Lineage, frozen: Collection[str]) -> Harness:
        """For a learner, take the latest promoted harness that beats the bar by a standard error, or else the bar."""
        best = super().deliver(lineage, frozen)
        if len(lineage) == 1 or not self._may_deliver_static(frozen):
            return best
        # A peg is a set of guards, so it cannot be delivered where the guards may not change.
        pegs = (UNPEGGED,) if "guards" in frozen else self.pegs_against(best)
        for record in reversed(lineage):
            if record.status == Status.PROMOTED and record.score:
                gain = self._gain_over(pegs, record.score)
                if gain.mean > (gain.error or 0):
                    return Harness.parse(record.text or "", self.goal.start.feature_set)
        statics = set(self._best_static(pegs).policy.by_ticker.values())
        if len(statics) > 1:  # no harness can play another policy on each ticker
            return best
        return _write_as_harness(statics.pop(), self.goal.start)

    def _may_deliver_static(self, frozen: Collection[str]) -> bool:
        """Tell whether a static policy, written as a harness, would keep to the brief and be played as it says."""
        actions_are_free = "offsets" not in frozen and "quantities" not in frozen
        asks_nothing_else = not self.goal.start.guards and self.goal.limits == Limits()
        learns_forward = bool(self.effort.folds) and self.source.full_information
        return actions_are_free and asks_nothing_else and learns_forward


def _write_as_harness(static: Static, start: Harness) -> Harness:
    """Write a static policy as a harness: the start, with only that policy's prices allowed, and with its guards."""
    if isinstance(static.base, Schedule):
        prices = static.base.prices
        quantities = ["ALL"]
    else:
        prices = {static.base}
        quantities = []
    offsets = tuple(word for word, action in OFFSETS.items() if action in prices)
    guards = tuple(str(guard) for guard in static.peg.guards)
    return dataclasses.replace(
        start, offsets=offsets, quantities=tuple(quantities), fallback=offsets[0], guards=guards
    )
