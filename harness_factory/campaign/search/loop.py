"""What every search shares: its budget, its first record, and how a proposal is asked for and applied."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from baselines.comparison.table import printable
from harness_factory.audit import Leak
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.search.evaluator import Evaluator
from harness_factory.campaign.search.invalid_proposals import NO_MUTATION, InvalidProposalLimit
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Lineage, Score, Status
from harness_factory.factories.proposal import Factory, Proposal
from harness_factory.language import OFFSETS, Harness, HarnessError, Mutation, as_harness
from harness_factory.llm.meter import Meter
from lob_gym import SettingError
from lob_gym.features.built_in import ADVICE

Fields: TypeAlias = dict[str, Any]
"""Some of the fields of a :class:`Generation`."""
NOTHING_MORE = "the Factory had nothing more to propose"
_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Search(ABC):
    """Runs generations. It holds no state: each record follows from those before it, so it can go on from any ledger.

    Attributes:
        brief: The campaign's settings.
        evaluator: Scores each harness.
        factory: Proposes each mutation.
        meter: Counts what language models use, if there are any.
    """

    brief: Brief
    evaluator: Evaluator
    factory: Factory
    meter: Meter | None = None

    @property
    def generations(self) -> int:
        """The most generations that it may run."""
        return min(self.brief.budget.generations, self.evaluator.generations)

    def run(self, lineage: list[Generation], keep: Callable[[Generation], None] = lambda record: None) -> str:
        """Extend ``lineage``, hand each new record to ``keep``, and say why the search ended."""
        limit = InvalidProposalLimit(self.factory, lineage, keep, self.generations)
        stopped = self._extend(limit)
        limit.close()
        return stopped

    def _extend(self, limit: InvalidProposalLimit) -> str:
        lineage = limit.lineage
        deadline = self.start_clock()
        while True:
            stopped = self.why_stop(lineage, deadline)
            if stopped:
                return stopped
            try:
                record = self.next_record(lineage, limit.note)
            except BudgetExhaustedError as error:
                if not lineage:
                    raise
                return str(error)
            if record is None:
                return NOTHING_MORE
            limit.add(record)

    def start_clock(self) -> float:
        """Give the ``time.monotonic`` at which the budget of minutes runs out, counted from now."""
        return time.monotonic() + 60 * (self.brief.budget.minutes or float("inf"))

    def why_stop(self, lineage: Lineage, deadline: float) -> str | None:
        """Say why no further generation may run, or give ``None`` if one may."""
        if len(lineage) > self.generations:
            if self.generations == 1:
                return "its one generation was used"
            return f"all {self.generations} generations were used"
        if lineage and lineage[0].status == Status.VOID:
            return "the starting harness failed its audit"
        if lineage and not self.meter and time.monotonic() > deadline:  # a meter keeps the time itself
            return "the budget of minutes was spent"
        return None

    def next_record(
        self, lineage: Lineage, note: Callable[[Proposal], None] = lambda proposal: None
    ) -> Generation | None:
        """Run one generation, and give its record, or ``None`` if the search is over.

        Args:
            lineage: The records so far. With none, the starting harness is scored.
            note: Is shown any proposal before it is judged.
        """
        if lineage:
            experience = self.experience(lineage)
            proposal = self._ask_factory(experience)
            if proposal:
                note(proposal)
            fields = self._judge(proposal, experience)
        else:
            start = self.evaluator.goal.start
            fields = {"status": Status.PROMOTED, "hypothesis": "The starting harness."}
            fields |= describe_assessment(start, self.evaluator.assess(start, lineage))
        return None if fields is None else self.make_record(lineage, fields)

    def make_record(self, lineage: Lineage, fields: Fields) -> Generation:
        """Make the record that comes after a lineage."""
        return Generation(generation=len(lineage), spend=self.meter.spend if self.meter else None, **fields)

    def experience(self, lineage: Lineage) -> Experience:
        """Gather what the Factory may read."""
        evaluator = self.evaluator
        features = evaluator.goal.start.feature_set
        kind = evaluator.task.kind
        offered = set(features.offered(evaluator.train.market.tapes)) - (
            set() if kind.has_advice else {ADVICE}
        )
        return Experience(
            objective=self.brief.objective,
            terms=evaluator.simulator.terms,
            unit=self.brief.task.unit,
            limits=self.brief.limits,
            lineage=tuple(lineage),
            uses=frozenset(evaluator.source.uses) - set(self.brief.frozen),
            offsets=tuple(word for word, price in OFFSETS.items() if price.name in kind.guard_actions),
            online=False,
            features=features,
            seed=self.brief.seed,
            read_states=lambda: evaluator.states(lineage),
            withheld=features.menu.keys() - offered,
            frozen=self.brief.frozen,
            learns_from_all=evaluator.source.full_information,
        )

    def _ask_factory(self, experience: Experience) -> Proposal | None:
        proposal = self.factory.propose(experience) if experience.legal() else None
        if isinstance(proposal, Mutation):
            return Proposal(proposal)
        if not isinstance(proposal, Proposal | None):
            raise SettingError(
                f"{self.factory.name} returned {proposal!r:.80}: return a Mutation, a Proposal or None"
            )
        return proposal

    @abstractmethod
    def _judge(self, proposal: Proposal | None, experience: Experience) -> Fields | None:
        """Give the record of a generation with this proposal, or with none. ``None`` ends the search."""


def describe_proposal(proposal: Proposal, parent: Harness) -> Fields:
    """Record what was proposed."""
    mutation = None
    if proposal.mutation:
        mutation = Mutation(clean_text(proposal.mutation.kind), clean_text(proposal.mutation.value))
    return {"parent": parent.hash, "mutation": mutation, "hypothesis": clean_text(proposal.hypothesis)}


def describe_refusal(error: HarnessError) -> Fields:
    """Record why a proposal was invalid."""
    return {"status": Status.INVALID, "reason": clean_text(str(error))}


def describe_assessment(harness: Harness, found: Score | Leak | None) -> Fields:
    """Record a harness, with its score or with the leak that makes it void."""
    fields: Fields = {"harness": harness.hash, "text": harness.text}
    if isinstance(found, Leak):
        return fields | {"status": Status.VOID, "reason": f"look-ahead: {found}", "leak": found}
    return fields | {"score": found}


def apply_proposal(proposal: Proposal, parent: Harness, experience: Experience) -> Harness:
    """Mutate the parent as proposed, or raise a :class:`HarnessError` that says why that is not allowed."""
    if proposal.mutation is None:
        raise HarnessError(proposal.error or NO_MUTATION)
    if parent.hash not in experience.parents:
        raise HarnessError("the parent is not a harness that passed its audit and was scored")
    parent = as_harness(parent, experience.features)
    child = proposal.mutation.apply(parent)
    if not experience.allows(proposal.mutation, parent):
        raise HarnessError(f"{proposal.mutation} is not on offer: it is ruled out here, or cannot matter")
    return child


def clean_text(text: str) -> str:
    """Cut a model's words to length, and blank out what a terminal would obey or UTF-8 cannot hold."""
    return printable(str(text)[:_LONGEST_TEXT])
