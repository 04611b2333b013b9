"""Scores the reference policies before the test split, and sets a lineage against them."""

from collections.abc import Collection

import numpy as np

from harness_factory.campaign.held_out.expanding_window import (
    ExpandingWindow,
    latest_beating,
)
from harness_factory.campaign.store.notebook import References, ScoredReference
from harness_factory.factories.lineage import Generation, Lineage, Score, incumbent_of, parent_generation
from harness_factory.factories.scoreboard import Candidate, Reference, Scoreboard
from harness_factory.language import Harness
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.statistics import from_blocks


def make_scoreboard(
    evaluator: ExpandingWindow, lineage: Lineage, frozen: Collection[str], generations_left: int
) -> Scoreboard:
    """Say where a search stands. The references are scored the first time, and then read from the notebook."""
    references = evaluator.notebook.references() or _score_references(evaluator, frozen)
    start = lineage[0].score
    assert start
    errors = evaluator.effort.delivery_errors
    best = incumbent_of(lineage)
    delivered: Generation | None = best
    if references.deliverable and len(lineage) > 1:
        delivered = latest_beating(references.deliverable.block_costs, lineage, errors)

    def describe(reference: ScoredReference) -> Reference:
        savings = np.subtract(references.static.block_costs, reference.block_costs)
        return Reference(
            name=reference.name,
            harness=reference.harness,
            cost=from_blocks(reference.block_costs, start.block_sizes).mean,
            saving=from_blocks(savings, start.block_sizes),
        )

    return Scoreboard(
        terms=evaluator.simulator.terms,
        unit=evaluator.task.unit,
        episodes=start.episodes,
        static=describe(references.static),
        forecast=describe(references.forecast),
        promotion_errors=evaluator.effort.promotion_errors,
        delivery_errors=errors if references.deliverable else None,
        candidates=tuple(_describe_candidate(evaluator, record, lineage, references) for record in lineage),
        best=best.generation,
        delivers=delivered.generation if delivered else None,
        generations_left=generations_left,
    )


def _score_references(evaluator: ExpandingWindow, frozen: Collection[str]) -> References:
    references = References(
        static=evaluator.describe_static(evaluator.yardstick.pegs(guarded=True)),
        deliverable=None,
        forecast=evaluator.forecast.scored,
    )
    if evaluator.may_deliver_static(frozen):
        deliverable = evaluator.describe_static(evaluator.deliverable_pegs(frozen, guarded=True))
        references = references.model_copy(update={"deliverable": deliverable})
    evaluator.notebook.keep_references(references)
    return references


def _describe_candidate(
    evaluator: ExpandingWindow, record: Generation, lineage: Lineage, references: References
) -> Candidate:
    candidate = Candidate(
        generation=record.generation,
        parent=parent_generation(record, lineage),
        status=record.status,
        reason=record.reason,
        hypothesis=record.hypothesis,
        harness=record.text,
    )
    start = lineage[0].score
    if not (record.score and start):
        return candidate
    guards = Harness.parse(record.text or "", evaluator.goal.start.feature_set).guards
    figures = {
        "cost": record.score.cost,
        "saving": _gain_over(references.static, record.score, start),
        "over_forecast": _gain_over(references.forecast, record.score, start),
        "over_parent": record.effect,
        "over_best": None if record.gain == record.effect else record.gain,
        "changed": record.changed,
        "fired": dict(zip(guards, record.score.risk.guard_rates, strict=False)),
        "tuned": {guard.final: guard for guard in record.tuned},
    }
    return candidate.model_copy(update=figures)


def _gain_over(reference: ScoredReference, score: Score, start: Score) -> Estimate:
    """Pair a score with a reference, which played the same blocks as the start. The score may have fewer."""
    return score.gain_over(start.model_copy(update={"block_costs": reference.block_costs}))
