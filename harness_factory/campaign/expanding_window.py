"""Scores harnesses forward in time, on all the data before the test split."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness_factory.audit import Audit, Leak, audit_agent
from harness_factory.campaign.evaluator import Evaluator, Lineage
from harness_factory.campaign.gate import StandardErrorGate
from harness_factory.factories.experience import StateTable, state_tables
from harness_factory.factories.feature_screen import FeatureScreen
from harness_factory.factories.lineage import Limits, Score, Status, incumbent_of, score_of
from harness_factory.factories.replays import Replays
from harness_factory.language import OFFSETS, Harness
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Dataset, Market, Simulator
from lob_gym.evaluation import Agent, Arena, Estimate, Run, Schedule, spread_episodes
from lob_gym.evaluation.agent import fresh
from lob_gym.evaluation.pegs import UNPEGGED, Peg
from lob_gym.evaluation.static import Static, StaticPolicy
from lob_gym.evaluation.statistics import block_means, from_blocks


@dataclass
class ExpandingWindow(Evaluator):
    """Every harness plays the same episodes, each through an agent and calculators made from earlier data alone."""

    placebo: Dataset | None = None
    """Unrelated data to take the observations from, as a control in which no gain exists."""

    def __post_init__(self) -> None:
        effort = self.effort
        self.generations = effort.generations
        self.gate = StandardErrorGate(self.goal.limits, prunes=bool(effort.folds))
        train, validation = Market(self.dataset, "train"), Market(self.dataset, "validation")
        placebo = Market(self.placebo, "all") if self.placebo else None
        self.train = Simulator(
            train.followed_by(validation) if effort.folds else train.sealed(), self.task, placebo=placebo
        )
        episodes = spread_episodes(self.train, effort.train_starts, self.seed)
        self.data = TrainingData(self.train, episodes, self.seed)
        """From which the delivered agent learns."""

        cuts, self._earlier = zip(*self.data.parts(effort.folds) or [(0.0, self.data)], strict=True)
        scored = self.train.market.between(cuts[0], 1) if effort.folds else validation.sealed()
        self.simulator = self.train.on(scored)
        self.episodes = spread_episodes(self.simulator, effort.validation_starts, self.seed)
        self.returns = self.simulator.counterfactuals(self.episodes)
        times = cuts[0] + (1 - cuts[0]) * scored.progress(self.episodes)
        self._folds = np.searchsorted(cuts, times, "right") - 1

        self._before_test = [self.train] if effort.folds else [self.train, self.simulator]
        self._audit = Audit(*(simulator.market for simulator in self._before_test), seed=self.seed)
        self._audited_on = self.train.on(train.sealed())  # one fold is too short to convict
        self._agents: dict[Harness, dict[int, Agent]] = {}
        self._statics: dict[Sequence[Peg], tuple[StaticPolicy, NDArray[np.float64], NDArray[np.int64]]] = {}

    @property
    def fitted_on(self) -> TrainingData:
        return self.data

    @functools.cached_property
    def _states(self) -> list[StateTable]:
        data = self.data
        return state_tables(self.train, data.episodes, data.counterfactuals, self.goal.start.feature_set)

    def states(self, lineage: Lineage) -> list[StateTable]:
        return self._states

    @functools.cached_property
    def _scout(self) -> FeatureScreen:
        return FeatureScreen(self.data, self.goal.start.feature_set, self.yardstick.pegs(guarded=True))

    def scout(self) -> FeatureScreen | None:
        return self._scout if self.effort.folds else None

    def replays(self, harness: Harness, lineage: Lineage) -> Replays:
        last = int(self._folds.max())
        arena = self.arena(harness, self.simulator, self._earlier[last])
        return Replays(
            arena,
            self._agent(harness, lineage, last),
            self.episodes[self._folds == last],
            self._earlier[last].for_later,
        )

    def arena(self, harness: Harness, simulator: Simulator, earlier: TrainingData | None = None) -> Arena:
        """Its calculators are fitted on ``earlier``; by default, on all that the delivered agent learns from."""
        return Arena(simulator, self.trainer.view(harness, earlier or self.data))

    def prepared(self, harness: Harness, lineage: Lineage = ()) -> Agent:
        return self._agent(harness, lineage, self.effort.folds)

    def _agent(self, harness: Harness, lineage: Lineage, fold: int) -> Agent:
        """For a fold or, after the last, for the test."""
        if harness not in self._agents:
            # Only the start and the best so far are needed again, and a trained network is not small.
            keep = {lineage[0].harness, incumbent_of(lineage).harness} if lineage else None
            self._agents = {old: made for old, made in self._agents.items() if not keep or old.hash in keep}
        if fold not in (agents := self._agents.setdefault(harness, {})):
            agents[fold] = self.trainer.prepare(harness, (*self._earlier, self.data)[fold])
        return agents[fold]

    def assess(self, harness: Harness, lineage: Lineage) -> Score | Leak:
        if leak := self._audit.of_view(harness.compile()):
            return leak
        arena = self.arena(harness, self._audited_on, self._earlier[0])
        if leak := audit_agent(arena, self._agent(harness, lineage, 0)):
            return leak
        if not self.effort.drop_early:
            return self._score(harness, self._played(harness, lineage, self._folds >= 0))

        # Every harness plays the same two halves, so that feedback is the same for those that finish.
        some = np.isin(self.episodes["block"], np.unique(self.episodes["block"])[::2])
        half = self._score(harness, played := self._played(harness, lineage, some))
        best = incumbent_of(lineage).score if lineage else None
        if best and half.gain_over(best).mean < 0:
            return half.model_copy(update={"dropped": True})
        return self._score(harness, played + self._played(harness, lineage, ~some))

    def _played(
        self, harness: Harness, lineage: Lineage, chosen: NDArray[np.bool_]
    ) -> list[tuple[Run, NDArray[np.float64]]]:
        """These episodes, fold by fold, with their counterfactuals."""
        found = []
        for fold in np.unique(self._folds[chosen]).tolist():
            arena, now = (
                self.arena(harness, self.simulator, self._earlier[fold]),
                chosen & (self._folds == fold),
            )
            run = self.recorder.play(arena, fresh(self._agent(harness, lineage, fold)), self.episodes[now])
            found.append((run, self.returns[now]))
        return found

    def _score(self, harness: Harness, played: list[tuple[Run, NDArray[np.float64]]]) -> Score:
        runs, returns = zip(*played, strict=True)
        arena = Arena(self.simulator, harness.compile())
        return score_of(arena, Run.joined(runs), np.concatenate(returns), self.task.actions)

    def scored(self, harness: Harness, lineage: Lineage) -> Score:
        """From the ledger if it is there in full, or else played now, with no audit."""
        scores = (record.score for record in lineage if record.harness == harness.hash)
        known = next((score for score in scores if score and not score.dropped), None)
        return known or self._score(harness, self._played(harness, lineage, self._folds >= 0))

    def static(self, harness: Harness) -> StaticPolicy:
        """Choose a harness's bar, before the test split."""
        return self._bar(self.pegs_against(harness))[0]

    def pegs_against(self, harness: Harness) -> Sequence[Peg]:
        """List the pegs that a harness's bar may have."""
        return self.yardstick.pegs(guarded=bool(harness.guards))

    def gain_over_static(self, harness: Harness, score: Score) -> Estimate:
        return self._gain_over(self.pegs_against(harness), score)

    def _bar(self, pegs: Sequence[Peg]) -> tuple[StaticPolicy, NDArray[np.float64], NDArray[np.int64]]:
        """Give the best static policy under these pegs, its mean cost in each scored block, and the blocks' sizes."""
        if pegs not in self._statics:
            policy = StaticPolicy.chosen_on(*self._before_test, pegs=pegs)
            costs = policy.run(self.simulator, self.episodes).costs
            self._statics[pegs] = policy, *block_means(costs, self.episodes["block"])
        return self._statics[pegs]

    def _gain_over(self, pegs: Sequence[Peg], score: Score) -> Estimate:
        _, means, sizes = self._bar(pegs)
        return from_blocks(means - score.block_costs, sizes)

    def delivered(self, lineage: Lineage, frozen: Collection[str]) -> Harness:
        """For a learner: the latest promoted that beats the best one's bar by a standard error, or else that bar."""
        best, start = super().delivered(lineage, frozen), self.goal.start
        free = (
            not {"offsets", "quantities"} & set(frozen) and not start.guards and self.goal.limits == Limits()
        )
        if not (free and self.effort.folds and self.trainer.full_information and len(lineage) > 1):
            return best
        # A peg is a set of guards, so it cannot be delivered where the guards may not change.
        pegs = (UNPEGGED,) if "guards" in frozen else self.pegs_against(best)
        for record in reversed(lineage):
            if record.status == Status.PROMOTED and record.score:
                gain = self._gain_over(pegs, record.score)
                if gain.mean > (gain.error or 0):
                    return Harness.parse(record.text or "", start.feature_set)
        statics = set(self._bar(pegs)[0].by_ticker.values())
        if len(statics) > 1:  # no harness says that
            return best
        return _harness_of(statics.pop(), start)


def _harness_of(static: Static, start: Harness) -> Harness:
    """Write a static policy as a harness: the start, with only that policy's prices allowed, and with its guards."""
    if isinstance(static.base, Schedule):
        prices = static.base.prices
        quantities = ["ALL"]
    else:
        prices = {static.base}
        quantities = []
    offsets = tuple(word for word, action in OFFSETS.items() if action in prices)
    guards = tuple(map(str, static.peg.guards))
    return dataclasses.replace(
        start, offsets=offsets, quantities=tuple(quantities), fallback=offsets[0], guards=guards
    )
