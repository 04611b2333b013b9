"""The default Factory. It needs no model: it reads regret, and remembers what has been tried."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from harness_factory.campaign.experience import Experience
from harness_factory.campaign.protocols import Proposal
from harness_factory.campaign.records import Record, Status
from harness_factory.factory.forecast import Forecast
from harness_factory.language import OFFSETS, Harness, Mutation, mutations_between
from lob_gym.sim import FEATURES

_PLANS = 3
_WORTH_A_PLAN = 0.002
"""A gain, as a share of the present regret."""


class EvidenceFactory:
    """First follows plans, then tries single changes.

    A plan is a harness that the regret tables favour: a market state, its window, and the actions that win
    somewhere along it. The Factory walks there one mutation at a time, through steps that the gate rejects if
    need be, since a feature and an action may pay only together.
    """

    name = "evidence"

    def propose(self, experience: Experience) -> Proposal | None:
        reading = _Reading(experience)
        steps = (reading.next_step(goal) for goal in reading.plans())
        return next(filter(None, steps), None) or reading.single_change()


class _Reading:
    def __init__(self, experience: Experience) -> None:
        self.experience, self.best = experience, experience.harness
        leaked = {record.leak.slot for record in experience.lineage if record.leak}
        self.banned = {name for name, feature in FEATURES.items() if leaked & {s.name for s in feature.slots}}
        self.forecast = Forecast([state for state in experience.states if state.feature not in self.banned])
        self.now = self.forecast.of(self.best).regret
        self.enough = _WORTH_A_PLAN * self.now + 1e-9

    def plans(self) -> list[Harness]:
        """The most promising goals, best first."""
        uses, best = self.experience.uses, self.best
        views = {best: None}
        for state in self.forecast.states:
            features = (*best.features, state.feature) if "features" in uses else best.features
            lookback = state.lookback if state.lookback and "lookback" in uses else best.lookback
            views[dataclasses.replace(best, features=features, lookback=lookback)] = None
        wide = tuple(self.experience.offsets) if "offsets" in uses else best.offsets
        ranked = sorted(
            views, key=lambda view: self.forecast.of(dataclasses.replace(view, offsets=wide)).regret
        )
        goals = dict.fromkeys(self._with_actions(view, wide) for view in [*ranked[:_PLANS], best])
        gains = {goal: self.now - self.forecast.of(goal).regret for goal in goals}
        return sorted((goal for goal in goals if gains[goal] > self.enough), key=lambda goal: -gains[goal])

    def _with_actions(self, harness: Harness, offsets: tuple[str, ...]) -> Harness:
        """Add offsets, the most useful first, for as long as they help."""
        while True:
            wider = [dataclasses.replace(harness, offsets=(*harness.offsets, offset)) for offset in offsets]
            choice = min(wider, key=lambda other: self.forecast.of(other).regret)
            if self.forecast.of(harness).regret - self.forecast.of(choice).regret <= self.enough:
                return harness
            harness = choice

    def next_step(self, goal: Harness) -> Proposal | None:
        """The first untried harness on the way to ``goal``, taking the most useful step first."""
        here, experience = self.best, self.experience
        while here != goal and here.hash in experience.parents:
            legal = experience.legal(here)
            if not (steps := [step for step in mutations_between(here, goal) if step in legal]):
                return None
            step = min(steps, key=lambda step: self.forecast.of(step.apply(here)).regret)
            child = step.apply(here)
            if experience.classic or child.hash not in experience.tried:
                return Proposal(step, self._hypothesis(goal, child), here)
            here = child
        return None

    def _hypothesis(self, goal: Harness, child: Harness) -> str:
        outlook, unit = self.forecast.of(goal), self.experience.unit
        gain = f"about {self.now - outlook.regret:.2g} {unit}"
        if (state := outlook.state) is None:
            added = " and ".join(OFFSETS[o].name for o in goal.offsets if o not in self.best.offsets)
            return f"In training, {added} had {gain} less regret than any allowed action."
        actions = [OFFSETS[offset] for offset in goal.offsets]
        regrets = state.regrets[state.counts.sum(axis=0) > 0][:, actions]
        low, high = (actions[int(row.argmin())].name for row in (regrets[0], regrets[-1]))
        name = f"{state.slot} over {state.lookback} events" if state.lookback else state.slot
        pattern = f"{low} is best when {name} is low and {high} when it is high"
        if low == high:
            pattern = f"the best action varies with {name}"
        return f"In training, {pattern}: worth {gain}" + ("." if child == goal else ", with further steps.")

    def single_change(self) -> Proposal | None:
        """The untried change to the best harness that has most in its favour."""
        options = list(self._single_changes())
        return max(options, key=lambda option: option[0])[1] if options else None

    def _single_changes(self) -> Iterator[tuple[tuple[int, float], Proposal]]:
        experience = self.experience
        earlier: dict[Mutation | None, Record] = {record.mutation: record for record in experience.lineage}
        for mutation in experience.legal():
            child = mutation.apply(self.best)
            if self.banned & set(child.features) or (
                child.hash in experience.tried and not experience.classic
            ):
                continue
            gain = self.now - self.forecast.of(child).regret
            record = earlier.get(mutation)
            if record and record.effect and record.status == Status.REJECTED:
                if record.effect.mean <= (record.effect.error or 0) + 1e-9:
                    continue
                yield (
                    (3, record.effect.mean),
                    Proposal(mutation, f"It gained in generation {record.generation}."),
                )
            else:
                rank, hypothesis = self._case_for(mutation, gain)
                yield (
                    (0 if record or child.hash in experience.tried else rank[0], rank[1]),
                    Proposal(mutation, hypothesis),
                )

    def _case_for(self, mutation: Mutation, gain: float) -> tuple[tuple[int, float], str]:
        score, unit = self.experience.score, self.experience.unit
        if mutation.kind == "add_offset":
            action = score.actions[OFFSETS[mutation.value].name]
            why = f"Played throughout, it would have cost {action.cost:.3g} {unit}, against the agent's {score.cost:.3g}."
            urgent = action.cost < score.cost or self.experience.limits.broken(score.risk)
            return (4 if urgent else 1, -action.regret), why
        if mutation.kind == "remove_offset":
            action = score.actions[OFFSETS[mutation.value].name]
            why = f"It is chosen in {action.chosen:.0%} of decisions, and its regret is {action.regret:.3g} {unit}."
            harm = action.chosen * (action.cost - score.cost)
            return (2 if harm > self.enough else 0, harm), why
        if mutation.kind == "add_feature":
            alone = dataclasses.replace(self.best, features=(mutation.value,))
            worth = (
                self.forecast.of(dataclasses.replace(alone, features=())).regret
                - self.forecast.of(alone).regret
            )
            if worth > self.enough:
                return (
                    3,
                    worth,
                ), f"Alone it is worth about {worth:.2g} {unit} in training, and may add to the rest."
            return (1, 0.0), "Alone it says little in training, but it may help beside the rest."
        if mutation.kind == "set_lookback":
            return (
                2 if gain > -0.05 * self.now else 0,
                gain,
            ), "The tables cannot tell this window from the best."
        if mutation.kind == "remove_feature":
            return (
                2 if gain >= -self.enough else 0,
                gain,
            ), "The other slots may say the same with less noise."
        return (1, 0.0), "The tables say nothing of this setting, so it takes a trial."
