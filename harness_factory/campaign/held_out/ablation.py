"""What each part of a harness is worth: the agent is made again without it, and scored before the test split."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import NamedTuple

from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.results.explanation import ALL_FEATURES, Worth
from harness_factory.factories.lineage import Lineage, Score, tuned_guards_of
from harness_factory.language import OFFSET_OF, Harness, Mutation
from harness_factory.language.mutations import KINDS
from lob_gym.tasks.actions import price_of

# The default learner's work to do without a part, in the unit of `Effort.ablations`.
_SAME_TREES = 0.25
_NEW_TREES = 1.0
_NEW_ROLLOUTS = 4.0


class _Part(NamedTuple):
    name: str
    without: Harness
    work: float


def worth_of_parts(
    evaluator: ExpandingWindow, harness: Harness, whole: Score, lineage: Lineage
) -> tuple[Worth, ...]:
    """Score a harness without each of its parts, as far as ``Effort.ablations`` goes. What the ledger has is free.

    Args:
        evaluator: The search's.
        harness: The delivered harness.
        whole: Its score with all of its parts.
        lineage: The search's records.
    """
    in_ledger = {record.harness for record in lineage if record.score and not record.score.dropped}
    parts = list(_list_parts(harness, whole, evaluator.source.uses))
    budget = float(evaluator.effort.ablations)
    chosen = []
    for part in parts:
        work = 0 if part.without.hash in in_ledger else part.work
        if work <= budget:
            chosen.append(part)
            budget -= work
    chosen.sort(key=lambda part: part.work)  # so that the learner still holds what they share
    tuned = tuned_guards_of(harness, lineage)
    gains = {
        part.name: whole.gain_over(evaluator.look_up_score(part.without, lineage, tuned)) for part in chosen
    }
    return tuple(Worth(part=part.name, gain=gains.get(part.name)) for part in parts)


def _list_parts(harness: Harness, whole: Score, uses: Collection[str]) -> Iterator[_Part]:
    """Yield the parts that can matter to the agent, first those that tell most for their work."""

    def remove_each(sort: str, words: Collection[str], work: float) -> Iterator[_Part]:
        if KINDS[f"remove_{sort}"].field in uses:
            for word in words:
                yield _Part(f"{sort} {word}", Mutation(f"remove_{sort}", word).apply(harness), work)

    view = harness.compile()
    constants = view.kind.bases_among(view.actions) or [view.fallback]
    best_constant = min(constants, key=lambda action: whole.actions[action.name].cost)
    best_offset = OFFSET_OF[price_of(best_constant)]
    other_offsets = [word for word in harness.offsets if word != best_offset]
    yield from remove_each("offset", other_offsets, _SAME_TREES)
    if len(harness.quantities) > 1:
        yield from remove_each("quantity", harness.quantities, _NEW_TREES)
    if "features" in uses and len(harness.features) > 1:
        yield _Part(ALL_FEATURES, dataclasses.replace(harness, features=()), _NEW_TREES)
    yield from remove_each("guard", harness.guards, _NEW_ROLLOUTS)
    yield from remove_each("feature", harness.features, _NEW_TREES)
    if other_offsets:
        yield from remove_each("offset", [best_offset], _NEW_ROLLOUTS)
