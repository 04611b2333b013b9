"""Writes all that a proposer must know to drive an open search, for one that has read nothing else."""

from collections.abc import Mapping

from harness_factory.factories.experience import Experience
from harness_factory.factories.replays import QUANTILES
from harness_factory.language import OFFSETS, SETTINGS, reference
from harness_factory.language.mutations import KINDS
from harness_factory.llm.operands import measure_operands
from harness_factory.llm.templates import render
from harness_factory.llm.units import FORECAST_HORIZON, FORECAST_SLOT


def describe_language(experience: Experience) -> str:
    """Give the reference of the harness language for a campaign's task and features, as plain text."""
    markdown = reference(experience.features, experience.harness.compile().kind)
    return markdown.replace("`", "").replace("**", "")


def write_guide(experience: Experience, prompts: Mapping[str, str] | None = None) -> str:
    """Describe the task, the language, the operands and the rules. It names no ticker, date or price.

    Args:
        experience: What the search has found so far.
        prompts: The user's own templates, by name.
    """
    operands = []
    ranges = measure_operands(experience, experience.replays) if experience.replays else []
    for name, slot, quantiles in ranges:
        meaning = slot.meaning if slot else ""
        if slot == FORECAST_SLOT:
            meaning = meaning.replace(" over the next seconds", f", {FORECAST_HORIZON}")
        operands.append((name, meaning, quantiles))
    has_quantities = bool(experience.harness.quantities)
    changeable = [field for field in experience.uses if has_quantities or field != "quantities"]
    knowledge = experience.harness.compile().kind.knowledge
    templates = list(knowledge.reflexes) if operands else []
    templates.append(knowledge.choices if experience.learns_from_all else knowledge.advice)
    return render(
        "search",
        prompts,
        experience=experience,
        has_quantities=has_quantities,
        limits=experience.limits.model_dump(exclude_none=True),
        fixed=[field for field in SETTINGS if field not in experience.uses],
        language=describe_language(experience),
        names={offset: action.name for offset, action in OFFSETS.items() if offset != action.name},
        kinds=[kind for kind, setting in KINDS.items() if setting.field in changeable],
        quantiles=QUANTILES,
        operands=operands,
        templates=templates,
    )
