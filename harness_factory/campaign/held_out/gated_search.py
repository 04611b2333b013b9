"""The usual search: every harness plays the same episodes, and a gate sets each against the best so far."""

import dataclasses
from dataclasses import dataclass

from harness_factory.audit import Leak
from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.search.loop import (
    Fields,
    Search,
    apply_proposal,
    describe_assessment,
    describe_proposal,
    describe_refusal,
)
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Lineage, Status, incumbent_of
from harness_factory.factories.proposal import Proposal
from harness_factory.language import HarnessError

_PRUNING = ("remove_feature", "remove_guard")


@dataclass(frozen=True)
class GatedSearch(Search):
    """Promotes a candidate if the evaluator's gate allows it. It ends when the Factory has nothing to propose."""

    evaluator: ExpandingWindow

    def experience(self, lineage: Lineage) -> Experience:
        """Let the Factory read whole episodes too, and try out features on the data that agents learn from."""
        return dataclasses.replace(
            super().experience(lineage),
            read_replays=lambda harness: self.evaluator.replays(harness, lineage),
            screen=self.evaluator.feature_screen,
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

        earlier = experience.tried.get(child.hash)
        score = (
            (earlier.leak or earlier.score) if earlier else self.evaluator.assess(child, experience.lineage)
        )
        fields |= describe_assessment(child, score)
        if isinstance(score, Leak):
            return fields

        best = incumbent_of(experience.lineage).score
        parents_score = experience.tried[parent.hash].score
        assert score and best and parents_score
        pruned = parent == experience.harness and fields["mutation"].kind in _PRUNING
        objections = list(self.evaluator.gate.objections(score, best, pruned))
        remarks = [f"scored in generation {earlier.generation}"] if earlier else []
        return fields | {
            "status": Status.REJECTED if objections else Status.PROMOTED,
            "reason": "; ".join(objections + remarks),
            "effect": score.gain_over(parents_score),
            "gain": score.gain_over(best),
        }
