"""The usual search: every harness plays the same episodes, and a gate sets each against the best so far."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from harness_factory.audit import Leak
from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.search.loop import (
    Fields,
    Search,
    apply_proposal,
    clean_text,
    describe_assessment,
    describe_proposal,
    describe_refusal,
)
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Lineage, Status, TunedGuard, incumbent_of, reopen
from harness_factory.factories.proposal import Proposal
from harness_factory.language import Harness, HarnessError, Mutation, mutations_between
from harness_factory.language.drafts import open_conditions

_PRUNING = {"remove_feature", "remove_guard"}


@dataclass(frozen=True)
class Submission:
    """A draft whose numbers have been tuned, and which is ready to be scored.

    Attributes:
        parent: The harness that it is recorded as mutations of.
        draft: Its text, with ``?`` for each number that was tuned.
        harness: The harness with its final numbers.
        tuned: How those were tuned.
        hypothesis: Why it was submitted.
    """

    parent: Harness
    draft: str
    harness: Harness
    tuned: tuple[TunedGuard, ...]
    hypothesis: str


@dataclass(frozen=True)
class GatedSearch(Search):
    """Promotes a candidate if the evaluator's gate allows it. It ends when the Factory has nothing to propose."""

    evaluator: ExpandingWindow

    def experience(self, lineage: Lineage) -> Experience:
        """Let the Factory read whole episodes too."""
        return dataclasses.replace(
            super().experience(lineage),
            read_replays=lambda harness: self.evaluator.replays(harness, lineage),
        )

    def tune(self, draft: Harness, parent: Generation, hypothesis: str) -> Submission:
        """Choose a number for each ``?`` of a draft."""
        harness, tuned = self.evaluator.tune(draft, parent)
        parents_harness = Harness.parse(parent.text or "", draft.feature_set)
        return Submission(parents_harness, draft.text, harness, tuned, hypothesis)

    def judge_submission(self, submission: Submission, experience: Experience) -> Fields:
        """Give the record of a generation with this submission."""
        mutations = list(mutations_between(submission.parent, submission.harness))
        fields = {
            "parent": submission.parent.hash,
            "mutation": mutations[0] if mutations else None,
            "further_mutations": tuple(mutations[1:]),
            "draft": submission.draft,
            "hypothesis": clean_text(submission.hypothesis),
        }
        return fields | self._score(
            submission.harness, submission.tuned, submission.parent, mutations, experience
        )

    def _judge(self, proposal: Proposal | None, experience: Experience) -> Fields | None:
        if proposal is None:
            return None
        parent = proposal.parent or experience.harness
        fields = describe_proposal(proposal, parent)
        try:
            child = apply_proposal(proposal, parent, experience)
        except HarnessError as error:
            return fields | describe_refusal(error)

        parents_record = experience.tried[parent.hash]
        if open_conditions(child):
            submission = self.tune(reopen(child, parents_record.tuned), parents_record, proposal.hypothesis)
            return self.judge_submission(submission, experience)
        inherited = tuple(guard for guard in parents_record.tuned if guard.final in child.guards)
        return fields | self._score(child, inherited, parent, [fields["mutation"]], experience)

    def _score(
        self,
        child: Harness,
        tuned: tuple[TunedGuard, ...],
        parent: Harness,
        mutations: Sequence[Mutation],
        experience: Experience,
    ) -> Fields:
        """Score a harness, unless it has been, and put it to the gate."""
        evaluator = self.evaluator
        earlier = experience.tried.get(child.hash)
        if earlier:
            score = earlier.leak or earlier.score
            tuned = earlier.tuned
        else:
            score = evaluator.assess(child, experience.lineage, tuned)
        fields = describe_assessment(child, score) | {"tuned": tuned}
        if isinstance(score, Leak):
            return fields

        best = incumbent_of(experience.lineage).score
        parents_score = experience.tried[parent.hash].score
        assert score and best and parents_score
        kinds = {mutation.kind for mutation in mutations} - {"replace_guard"}  # the rest may be tuned again
        pruned = parent == experience.harness and bool(kinds) and kinds <= _PRUNING
        objections = list(evaluator.gate.objections(score, best, pruned))
        remarks = [f"scored in generation {earlier.generation}"] if earlier else []
        return fields | {
            "status": Status.REJECTED if objections else Status.PROMOTED,
            "reason": "; ".join(objections + remarks),
            "effect": score.gain_over(parents_score),
            "gain": score.gain_over(best),
            "changed": evaluator.share_changed(child, parent),
        }
