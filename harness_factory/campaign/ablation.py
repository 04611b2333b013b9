"""What each part of a harness is worth: the agent is made again without it, and scored before the test split."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import NamedTuple

from harness_factory.campaign.evaluator import Lineage
from harness_factory.campaign.expanding_window import ExpandingWindow
from harness_factory.campaign.explanation import ALL_FEATURES, Worth
from harness_factory.factories.lineage import Score
from harness_factory.language import OFFSET_OF, Harness, Mutation
from harness_factory.language.mutations import KINDS
from lob_gym.tasks.actions import price_of

_SAME_TREES, _NEW_TREES, _NEW_ROLLOUTS = 0.25, 1.0, 4.0
"""The default learner's work to do without a part, in the unit of ``Effort.ablations``."""


class _Part(NamedTuple):
    name: str
    without: Harness
    work: float


def worth_of_parts(
    trial: ExpandingWindow, harness: Harness, whole: Score, lineage: Lineage
) -> tuple[Worth, ...]:
    """What the ledger has is free. The rest are played as far as ``Effort.ablations`` goes."""
    known = {record.harness for record in lineage if record.score and not record.score.dropped}
    parts, left = list(_parts(harness, whole, trial.trainer.uses)), float(trial.effort.ablations)
    chosen = []
    for part in parts:
        if (work := 0 if part.without.hash in known else part.work) <= left:
            chosen.append(part)
            left -= work
    chosen.sort(key=lambda part: part.work)  # so that the learner still holds what they share
    gains = {part.name: whole.gain_over(trial.scored(part.without, lineage)) for part in chosen}
    return tuple(Worth(part=part.name, gain=gains.get(part.name)) for part in parts)


def _parts(harness: Harness, whole: Score, uses: Collection[str]) -> Iterator[_Part]:
    """Those that can matter to the agent, first those that tell most for their work."""

    def each(kind: str, words: Collection[str], work: float) -> Iterator[_Part]:
        for word in words if KINDS[f"remove_{kind}"].field in uses else ():
            yield _Part(f"{kind} {word}", Mutation(f"remove_{kind}", word).apply(harness), work)

    base = OFFSET_OF[price_of(min(harness.actions, key=lambda action: whole.actions[action.name].cost))]
    others = [word for word in harness.offsets if word != base]
    yield from each("offset", others, _SAME_TREES)
    yield from each("quantity", harness.quantities if len(harness.quantities) > 1 else (), _NEW_TREES)
    if "features" in uses and len(harness.features) > 1:
        yield _Part(ALL_FEATURES, dataclasses.replace(harness, features=()), _NEW_TREES)
    yield from each("guard", harness.guards, _NEW_ROLLOUTS)
    yield from each("feature", harness.features, _NEW_TREES)
    yield from each("offset", [base] if others else [], _NEW_ROLLOUTS)
