"""What a new guard or expression may read in a campaign, and the values that those operands take."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from harness_factory.factories.experience import Experience
from harness_factory.factories.replays import Replays
from harness_factory.language import Harness, HarnessError, Mutation
from harness_factory.language.schema import ADD_GUARD, SOURCES, TIMES
from lob_gym.tasks import slots


class OperandRange(NamedTuple):
    """The quantiles of an operand, in the unit of a guard's threshold. An expression has no ``slot``."""

    name: str
    slot: slots.Slot | None
    quantiles: list[float]


def list_expression_sources(experience: Experience) -> list[str]:
    """List the keys of ``SOURCES`` that a new expression may read."""
    sources = []
    for source in SOURCES:
        # Two are tried, because the harness may have one already.
        probes = [f"RATIO({term}, OPPOSITE.GAP)" for term in _list_terms(source, TIMES[:2])]
        if any(_is_allowed(experience, Mutation("add_feature", probe)) for probe in probes):
            sources.append(source)
    return sources


def list_guard_sources(experience: Experience) -> list[str]:
    """List the keys of ``SOURCES`` that a guard may read."""
    return [source for source in SOURCES if _guard_may_read(experience, _list_terms(source)[0])]


def list_guard_slots(experience: Experience) -> dict[str, slots.Slot]:
    """List the slots that a guard may read, by the names that they have there."""
    candidates = [*slots.OWN, *experience.harness.compile().kind.slots]
    for feature in experience.features.operands:
        candidates += feature.slots
    return {slot.name.upper(): slot for slot in candidates if _guard_may_read(experience, slot.name.upper())}


def measure_operands(experience: Experience, replays: Replays) -> list[OperandRange]:
    """Give the quantiles of each slot that a guard may read, and of some terms of each source."""
    operands: dict[str, slots.Slot | None] = dict(list_guard_slots(experience))
    for source in list_guard_sources(experience):
        operands |= dict.fromkeys(_list_terms(source, TIMES[::2]))
    return [OperandRange(name, slot, replays.quantiles(name)) for name, slot in operands.items()]


def _list_terms(source: str, times: Sequence[str] = TIMES) -> list[str]:
    """Write a source's term on our side at each of some times. Those of a plain book value are all the same."""
    return [SOURCES[source].format(side="SAME", time=time) for time in times]


def _guard_may_read(experience: Experience, operand: str) -> bool:
    """Try a guard that reads an operand, on the best harness without its guards, which may already be the most."""
    parent = dataclasses.replace(experience.harness, guards=())
    return _is_allowed(experience, Mutation(ADD_GUARD, f"WHEN {operand} > 0 THEN CANCEL"), parent)


def _is_allowed(experience: Experience, mutation: Mutation, parent: Harness | None = None) -> bool:
    try:
        return experience.allows(mutation, parent or experience.harness)
    except HarnessError:
        return False
