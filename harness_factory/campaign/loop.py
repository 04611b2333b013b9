"""The one loop: experience, a typed proposal, validation, the audit, a score, the gate, a record."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness_factory.audit import Leak
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.evaluator import Evaluator
from harness_factory.campaign.unreadable import NO_PROPOSAL, InvalidProposalLimit
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Score, Status, incumbent_of
from harness_factory.factories.proposal import Factory, Proposal
from harness_factory.language import Harness, HarnessError, Mutation, as_harness
from harness_factory.llm.meter import Meter
from lob_gym import SettingError

_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Search:
    """It holds no state: each record follows from those before it, so it can go on from any ledger."""

    brief: Brief
    trial: Evaluator
    factory: Factory
    meter: Meter | None = None

    @property
    def generations(self) -> int:
        return min(self.brief.budget.generations, self.trial.generations)

    def run(self, lineage: list[Generation], keep: Callable[[Generation], None] = lambda record: None) -> str:
        """Extend ``lineage``, handing each new record to ``keep``. Returns why the search ended."""
        probation = InvalidProposalLimit(self.factory, lineage, keep, self.generations)
        stopped = self._extend(probation)
        probation.close()
        return stopped

    def _extend(self, probation: InvalidProposalLimit) -> str:
        lineage = probation.lineage
        deadline = time.monotonic() + 60 * (self.brief.budget.minutes or float("inf"))
        while len(lineage) <= self.generations:
            if lineage and lineage[0].status == Status.VOID:
                return "the starting harness failed its audit"
            if lineage and not self.meter and time.monotonic() > deadline:
                return "the budget of minutes was spent"
            try:
                record = self.next_record(lineage, probation.hear)
            except BudgetExhaustedError as error:
                if not lineage:
                    raise
                return str(error)
            if record is None:
                return "the Factory had nothing more to propose"
            probation.add(record)
        return (
            "its one generation was used"
            if self.generations == 1
            else f"all {self.generations} generations were used"
        )

    def experience(self, lineage: Sequence[Generation]) -> Experience:
        features = self.trial.goal.start.feature_set
        return Experience(
            objective=self.brief.objective,
            terms=self.trial.simulator.terms,
            unit=self.brief.task.unit,
            limits=self.brief.limits,
            lineage=tuple(lineage),
            uses=frozenset(self.trial.trainer.uses) - set(self.brief.frozen),
            offsets=self.trial.offsets,
            online=self.trial.online,
            features=features,
            seed=self.brief.seed,
            read_states=lambda: self.trial.states(lineage),
            read_replays=lambda harness: self.trial.replays(harness, lineage),
            withheld=features.menu.keys() - features.offered(self.trial.train.market.tapes)
            | self.trial.withheld,
            scout=self.trial.scout(),
            learns_from_all=self.trial.trainer.full_information,
        )

    def next_record(
        self, lineage: Sequence[Generation], hear: Callable[[Proposal], None] = lambda proposal: None
    ) -> Generation | None:
        if not lineage:
            fields = self._assess(self.trial.goal.start, lineage)
            fields.setdefault("status", Status.PROMOTED)
            fields["hypothesis"] = "The starting harness."
        else:
            experience = self.experience(lineage)
            proposal = self.factory.propose(experience) if experience.legal() else None
            proposal = Proposal(proposal) if isinstance(proposal, Mutation) else proposal
            if not isinstance(proposal, Proposal | None):
                raise SettingError(
                    f"{self.factory.name} returned {proposal!r:.80}: return a Mutation, a Proposal or None"
                )
            if proposal is None and not self.trial.online:
                return None
            if proposal:
                hear(proposal)
            fields = self._judge(proposal or Proposal(None, "", error=NO_PROPOSAL), experience)
            if self.trial.online and fields["status"] != Status.PROMOTED:
                # The day goes on: the episode is played with the harness as it was.
                fields["score"] = self.trial.assess(experience.harness, lineage)
        return Generation(generation=len(lineage), spend=self.meter and self.meter.spend, **fields)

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

        earlier = None if self.trial.online else experience.tried.get(child.hash)
        fields |= self._assess(child, lineage, earlier)
        if "status" in fields:
            return fields
        score, best = fields["score"], incumbent_of(lineage).score
        pruned = parent == experience.harness and fields["mutation"].kind in (
            "remove_feature",
            "remove_guard",
        )
        objections = list(self.trial.gate.objections(score, best, pruned))
        if not self.trial.online:
            fields.update(
                effect=score.gain_over(experience.tried[parent.hash].score), gain=score.gain_over(best)
            )
        notes = [f"scored in generation {earlier.generation}"] if earlier else []
        status = Status.REJECTED if objections else Status.PROMOTED
        return fields | {"status": status, "reason": "; ".join(objections + notes)}

    def _assess(
        self, harness: Harness, lineage: Sequence[Generation], earlier: Generation | None = None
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
    child = proposal.mutation.apply(parent := as_harness(parent, experience.features))
    if not experience.allows(proposal.mutation, parent):
        raise HarnessError(f"{proposal.mutation} is not on offer: it is ruled out here, or cannot matter")
    return child


def _stored(text: str) -> str:
    """A model's words, cut to length, without what a terminal would obey or UTF-8 cannot hold."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:_LONGEST_TEXT])
