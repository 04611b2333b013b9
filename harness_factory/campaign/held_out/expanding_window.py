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
from harness_factory.campaign.store.notebook import ScoredReference
from harness_factory.factories.experience import StateTable, state_tables
from harness_factory.factories.lineage import (
    Generation,
    Limits,
    Lineage,
    Score,
    Status,
    TunedGuard,
    harness_in_fold,
    incumbent_of,
    score_of,
    tuned_guards_of,
)
from harness_factory.factories.replays import Replays
from harness_factory.language import OFFSETS, Harness
from harness_factory.language.drafts import fill_guards, forecast_draft, open_conditions
from harness_factory.policies.checks import Leeway
from harness_factory.policies.fitting import OnEarlierData
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Policy
from harness_factory.trainers.rehearsal import Rehearsal
from harness_factory.trainers.trainer import TrainingData
from harness_factory.trainers.tuning import ThresholdTuner
from lob_gym import Dataset, Market, Simulator
from lob_gym.evaluation import Arena, Estimate, Quoter, Run, Schedule, spread_episodes
from lob_gym.evaluation.agent import fresh
from lob_gym.evaluation.pegs import UNPEGGED, Peg
from lob_gym.evaluation.static import Static, StaticPolicy
from lob_gym.evaluation.statistics import block_means, from_blocks
from lob_gym.sim.branching import Base

_ROUNDING = 1e-9
_NEVER_QUOTE = "WHEN TIME_LEFT > -1 THEN CANCEL"


class _FoldRun(NamedTuple):
    """A run of some of one fold's episodes, with the counterfactual return of each action in them."""

    run: Run
    returns: NDArray[np.float64]
    numbers: NDArray[np.intp]
    """The episodes' places among all that are scored."""


class TunedForecast(NamedTuple):
    """The reference policy ``forecast``: its harness with the final number, and its score before the test split."""

    harness: Harness
    scored: ScoredReference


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
        self.gate: Gate = StandardErrorGate(
            self.goal.limits, effort.promotion_errors, prunes=bool(effort.folds)
        )
        train = Market(self.dataset, "train")
        validation = Market(self.dataset, "validation")
        placebo = Market(self.placebo, "all") if self.placebo else None
        learnt_from = train.followed_by(validation) if effort.folds else train.sealed()
        self.train = Simulator(learnt_from, self.task, placebo=placebo)
        training_episodes = spread_episodes(self.train, effort.train_starts, self.seed)
        self.data = TrainingData(self.train, training_episodes, self.seed)

        self._earlier_parts = self.data.parts(effort.folds)
        parts = self._earlier_parts or [(0.0, self.data)]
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

    def audit_features(self, harness: Harness) -> Leak | None:
        """Check the user's features that a harness or a draft reads, on the data before the test split."""
        return self._audit.of_view(harness.compile())

    @functools.cached_property
    def rehearsal(self) -> Rehearsal:
        """Where guards are tried without the agent. Its periods end where the folds begin."""
        return Rehearsal(self.data, self._earlier_parts)

    @functools.cached_property
    def tuner(self) -> ThresholdTuner:
        """What chooses the numbers of a draft."""
        return ThresholdTuner(self.rehearsal)

    def choose_bases(self, draft: Harness, parent: Generation) -> list[Base]:
        """Choose what stands in for the agent: a learner's base, or the action that another agent chose most."""
        if self.source.full_information or self.task.kind.quantities or not parent.score:
            return self.rehearsal.choose_bases(draft)
        actions = parent.score.actions
        allowed = [draft.compile().fallback, *draft.actions]
        return self.rehearsal.choose_bases(
            draft, max(allowed, key=lambda action: actions[action.name].chosen)
        )

    def tune(self, draft: Harness, parent: Generation) -> tuple[Harness, tuple[TunedGuard, ...]]:
        """Give a draft its final numbers, and say which numbers each fold is to be played with."""
        if not open_conditions(draft):
            return draft, ()
        if self.audit_features(draft):  # it will be void, so any numbers serve
            guards = fill_guards(draft, range(len(open_conditions(draft))))
            return dataclasses.replace(draft, guards=tuple(guards)), ()
        return self._tune(draft, self.choose_bases(draft, parent), parent.tuned)

    def _tune(
        self, draft: Harness, bases: Sequence[Base], inherited: Sequence[TunedGuard] = ()
    ) -> tuple[Harness, tuple[TunedGuard, ...]]:
        known = {guard.draft: (*guard.by_fold, guard.final) for guard in inherited}
        by_period = self.tuner.tune(draft, bases, known)
        by_fold = by_period[: len(self._data_before_fold)]
        tuned = [
            TunedGuard(draft=text, by_fold=tuple(guards[place] for guards in by_fold), final=final)
            for place, (text, final) in enumerate(zip(draft.guards, by_period[-1], strict=True))
            if text != final
        ]
        return dataclasses.replace(draft, guards=tuple(by_period[-1])), tuple(tuned)

    @functools.cached_property
    def forecast(self) -> TunedForecast:
        """The reference policy, tuned and scored as a submission would be."""
        draft = forecast_draft(self.task.kind)
        action = draft.compile().fallback
        harness, tuned = self._tune(draft, self.rehearsal.choose_bases(draft, action))
        costs = np.zeros(len(self.episodes))
        for fold in np.unique(self._fold_of_episode).tolist():
            view = self._data_before_fold[fold].view(harness_in_fold(harness, tuned, fold))
            in_fold = self._fold_of_episode == fold
            costs[in_fold] = -self.simulator.play(self.episodes[in_fold], action, view)["episode_return"]
        block_costs, _ = block_means(costs, self.episodes["block"])
        scored = ScoredReference(name="forecast", harness=draft.text, block_costs=tuple(block_costs.tolist()))
        return TunedForecast(harness, scored)

    def assess(self, harness: Harness, lineage: Lineage, tuned: Sequence[TunedGuard] = ()) -> Score | Leak:
        """Audit the harness's features and its agent, and score it on every fold, with that fold's tuned numbers."""
        leak = self.audit_features(harness)
        if not leak:
            first = self._policy_for_fold(harness_in_fold(harness, tuned, 0), lineage, 0)
            leak = first.audit_memory(self._memory_audited_on)
        if leak:
            return leak
        if self.effort.drop_early:
            played = self._play_by_halves(harness, lineage, tuned)
        else:
            played = self._play(harness, lineage, tuned, self._fold_of_episode >= 0)

        costs = np.full(len(self.episodes), np.nan)
        for part in played:
            costs[part.numbers] = part.run.costs
        self.notebook.keep_costs(harness.hash, costs)
        return self._score(harness, played).model_copy(update={"dropped": bool(np.isnan(costs).any())})

    def share_changed(self, harness: Harness, other: Harness) -> float | None:
        """Give the share of episodes in which two assessed harnesses cost differently, if both costs were kept."""
        costs = self.notebook.costs(harness.hash, len(self.episodes))
        other_costs = self.notebook.costs(other.hash, len(self.episodes))
        if costs is None or other_costs is None:
            return None
        gaps = np.abs(costs - other_costs)
        return float((gaps[~np.isnan(gaps)] > _ROUNDING).mean())

    def look_up_score(self, harness: Harness, lineage: Lineage, tuned: Sequence[TunedGuard] = ()) -> Score:
        """Take a harness's score from the ledger if it is there in full, or else play it with these tuned numbers."""
        for record in lineage:
            if record.harness == harness.hash and record.score and not record.score.dropped:
                return record.score
        return self._score(harness, self._play(harness, lineage, tuned, self._fold_of_episode >= 0))

    def _play_by_halves(
        self, harness: Harness, lineage: Lineage, tuned: Sequence[TunedGuard]
    ) -> list[_FoldRun]:
        """Play every other block, and the rest only if the harness is not behind the best so far by then."""
        # Every harness plays the same two halves, so that feedback is the same for those that finish.
        blocks = self.episodes["block"]
        in_first_half = np.isin(blocks, np.unique(blocks)[::2])
        first_half = self._play(harness, lineage, tuned, in_first_half)
        best = incumbent_of(lineage).score if lineage else None
        if best and self._score(harness, first_half).gain_over(best).mean < 0:
            return first_half
        return first_half + self._play(harness, lineage, tuned, ~in_first_half)

    def _play(
        self, harness: Harness, lineage: Lineage, tuned: Sequence[TunedGuard], chosen: NDArray[np.bool_]
    ) -> list[_FoldRun]:
        """Play the chosen episodes, fold by fold."""
        played = []
        for fold in np.unique(self._fold_of_episode[chosen]).tolist():
            in_fold = harness_in_fold(harness, tuned, fold)
            policy = self._policy_for_fold(in_fold, lineage, fold)
            numbers = np.flatnonzero(chosen & (self._fold_of_episode == fold))
            arena = Arena(self.simulator, policy.view)
            run = self.recorder.play(arena, fresh(policy.agent), self.episodes[numbers])
            played.append(_FoldRun(run, self.returns[numbers], numbers))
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

    @property
    def last_fold(self) -> NDArray[np.intp]:
        """The places of the last fold's episodes among ``episodes``."""
        return np.flatnonzero(self._fold_of_episode == self._fold_of_episode.max())

    def last_fold_policy(self, harness: Harness, lineage: Lineage) -> Policy:
        """Give the policy with which a scored harness played the last fold."""
        last = int(self._fold_of_episode.max())
        in_fold = harness_in_fold(harness, tuned_guards_of(harness, lineage), last)
        return self._policy_for_fold(in_fold, lineage, last)

    def replays(self, harness: Harness, lineage: Lineage) -> Replays:
        """Let a Factory play a scored harness's last fold again."""
        policy = self.last_fold_policy(harness, lineage)
        fit = self._data_before_fold[self._fold_of_episode.max()].for_later
        return Replays(Arena(self.simulator, policy.view), policy.agent, self.episodes[self.last_fold], fit)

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

    def describe_static(self, pegs: Sequence[Peg]) -> ScoredReference:
        """Name and score the best static policy with one of these pegs. Its harness is that of all tickers pooled."""
        static = self._best_static(pegs)
        return ScoredReference(
            name=static.policy.name(self.simulator, self.episodes),
            harness=_write_as_harness(static.policy.pooled, self.goal.start).text,
            block_costs=tuple(static.block_costs.tolist()),
        )

    def deliverable_pegs(self, frozen: Collection[str], guarded: bool) -> Sequence[Peg]:
        """List the pegs that a delivered static policy may have. A peg is guards, so it needs those to be free."""
        return (UNPEGGED,) if "guards" in frozen else self.yardstick.pegs(guarded)

    def deliver(self, lineage: Lineage, frozen: Collection[str]) -> Harness:
        """For a learner, take the latest promoted harness that beats the bar by the margin, or else the bar."""
        best = super().deliver(lineage, frozen)
        if len(lineage) == 1 or not self.may_deliver_static(frozen):
            return best
        pegs = self.deliverable_pegs(frozen, bool(best.guards))
        record = latest_beating(
            self._best_static(pegs).block_costs.tolist(), lineage, self.effort.delivery_errors
        )
        if record:
            return Harness.parse(record.text or "", self.goal.start.feature_set)
        statics = set(self._best_static(pegs).policy.by_ticker.values())
        if len(statics) > 1:  # no harness can play another policy on each ticker
            return best
        return _write_as_harness(statics.pop(), self.goal.start)

    def may_deliver_static(self, frozen: Collection[str]) -> bool:
        """Tell whether a static policy, written as a harness, would keep to the brief and be played as it says."""
        actions_are_free = "offsets" not in frozen and "quantities" not in frozen
        if self.task.quoting and "guards" in frozen:  # never quoting is written as a guard
            return False
        asks_nothing_else = not self.goal.start.guards and self.goal.limits == Limits()
        learns_forward = bool(self.effort.folds) and self.source.full_information
        return actions_are_free and asks_nothing_else and learns_forward


def latest_beating(static_block_costs: Sequence[float], lineage: Lineage, errors: float) -> Generation | None:
    """Find the latest promoted record that beats a static policy by more than so many standard errors."""
    for record in reversed(lineage):
        if record.status == Status.PROMOTED and record.score:
            savings = np.subtract(static_block_costs, record.score.block_costs)
            gain = from_blocks(savings, record.score.block_sizes)
            if gain.mean > errors * (gain.error or 0) + _ROUNDING:
                return record
    return None


def _write_as_harness(static: Static, start: Harness) -> Harness:
    """Write a static policy as a harness: the start, with only that policy's prices allowed, and with its guards."""
    guards = tuple(str(guard) for guard in static.peg.guards)
    if isinstance(static.base, Quoter):
        # Only a plain touch can be written. Any other, if nothing beats it, is best replaced by no quotes at all.
        is_plain = static.base.name == "touch" and not (static.base.skew or static.base.sheds_from)
        offset = "IMPROVE" if is_plain and static.base.improves else "0"
        guards = guards if is_plain else (_NEVER_QUOTE,)
        return dataclasses.replace(start, offsets=(offset,), fallback=offset, guards=guards)
    if isinstance(static.base, Schedule):
        prices = static.base.prices
        quantities = ["ALL"]
    else:
        prices = {static.base}
        quantities = []
    offsets = tuple(word for word, action in OFFSETS.items() if action in prices)
    return dataclasses.replace(
        start, offsets=offsets, quantities=tuple(quantities), fallback=offsets[0], guards=guards
    )
