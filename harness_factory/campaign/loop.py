"""The one loop: experience, a typed proposal, validation, the audit, a score, the gate, a record."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness_factory.campaign.brief import Brief
from harness_factory.campaign.experience import Experience
from harness_factory.campaign.protocols import (
    BudgetExhaustedError,
    CampaignAgent,
    Factory,
    Gate,
    Meter,
    Proposal,
)
from harness_factory.campaign.records import Leak, Record, Score, Status, incumbent_of
from harness_factory.campaign.trials import Trial
from harness_factory.language import Harness, HarnessError, Mutation

_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Search:
    """It holds no state: each record follows from those before it, so it can go on from any ledger."""

    brief: Brief
    trial: Trial
    agent: CampaignAgent
    factory: Factory
    gate: Gate
    meter: Meter | None = None

    @property
    def generations(self) -> int:
        return min(self.brief.budget.generations, self.trial.generations)

    def run(self, lineage: list[Record], keep: Callable[[Record], None] = lambda record: None) -> str:
        """Extend ``lineage``, handing each new record to ``keep``. Returns why the search ended."""
        deadline = time.monotonic() + 60 * (self.brief.budget.minutes or float("inf"))
        while len(lineage) <= self.generations:
            if lineage and lineage[0].status == Status.VOID:
                return "the starting harness failed its audit"
            if lineage and not self.meter and time.monotonic() > deadline:
                return "the budget of minutes was spent"
            try:
                record = self.next_record(lineage)
            except BudgetExhaustedError as error:
                if not lineage:
                    raise
                return str(error)
            if record is None:
                return "the Factory had nothing more to propose"
            keep(record)
            lineage.append(record)
        return f"all {self.generations} generations were used"

    def experience(self, lineage: Sequence[Record]) -> Experience:
        return Experience(
            objective=self.brief.objective,
            terms=self.trial.simulator.terms,
            unit=self.brief.task.unit,
            limits=self.brief.limits,
            lineage=tuple(lineage),
            uses=frozenset(self.agent.uses) - set(self.brief.frozen),
            offsets=self.trial.offsets,
            classic=self.trial.classic,
            seed=self.brief.seed,
            read_states=lambda: self.trial.states(lineage),
        )

    def next_record(self, lineage: Sequence[Record]) -> Record | None:
        if not lineage:
            fields = self._assess(self.brief.start, lineage)
            fields.setdefault("status", Status.PROMOTED)
            fields["hypothesis"] = "The starting harness."
        else:
            experience = self.experience(lineage)
            proposal = self.factory.propose(experience) if experience.legal() else None
            if proposal is None and not self.trial.classic:
                return None
            fields = self._judge(proposal or Proposal(None, "", error="no proposal was made"), experience)
            if self.trial.classic and fields["status"] != Status.PROMOTED:
                # The day goes on: the episode is played with the harness as it was.
                fields["score"] = self.trial.assess(experience.harness, lineage)
        return Record(generation=len(lineage), spend=self.meter and self.meter.spend, **fields)

    def _judge(self, proposal: Proposal, experience: Experience) -> dict[str, Any]:
        parent, lineage = proposal.parent or experience.harness, experience.lineage
        mutation = proposal.mutation
        fields: dict[str, Any] = {
            "parent": parent.hash,
            "mutation": mutation and Mutation(_stored(mutation.kind), _stored(mutation.value)),
            "hypothesis": _stored(proposal.hypothesis),
        }
        try:
            child = _child(proposal, parent, experience)
        except HarnessError as error:
            return fields | {"status": Status.INVALID, "reason": _stored(str(error))}

        earlier = None if self.trial.classic else experience.tried.get(child.hash)
        fields |= self._assess(child, lineage, earlier)
        if "status" in fields:
            return fields
        score, best = fields["score"], incumbent_of(lineage).score
        objections = list(self.gate.objections(score, best))
        if not self.trial.classic:
            fields.update(
                effect=score.gain_over(experience.tried[parent.hash].score), gain=score.gain_over(best)
            )
        notes = [f"scored in generation {earlier.generation}"] if earlier else []
        status = Status.REJECTED if objections else Status.PROMOTED
        return fields | {"status": status, "reason": "; ".join(objections + notes)}

    def _assess(
        self, harness: Harness, lineage: Sequence[Record], earlier: Record | None = None
    ) -> dict[str, Any]:
        found: Score | Leak | None = (
            (earlier.leak or earlier.score) if earlier else self.trial.assess(harness, lineage)
        )
        fields: dict[str, Any] = {"harness": harness.hash, "text": harness.text}
        if isinstance(found, Leak):
            return fields | {"status": Status.VOID, "reason": f"look-ahead: {found}", "leak": found}
        return fields | {"score": found}


def _child(proposal: Proposal, parent: Harness, experience: Experience) -> Harness:
    if proposal.mutation is None:
        raise HarnessError(proposal.error or "the proposal holds no mutation")
    if parent.hash not in experience.parents:
        raise HarnessError("the parent is not a harness that passed its audit and was scored")
    child = proposal.mutation.apply(parent)
    if proposal.mutation not in experience.legal(parent):
        raise HarnessError(f"{proposal.mutation} is not on offer: it is ruled out here, or cannot matter")
    return child


def _stored(text: str) -> str:
    """A model's words, cut to length, without what a terminal would obey or UTF-8 cannot hold."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:_LONGEST_TEXT])
