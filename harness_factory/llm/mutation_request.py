"""Writes a language-model Factory's request: the evidence from the search so far, and the mutations on offer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from harness_factory.factories.experience import Experience, StateTable
from harness_factory.factories.replays import QUANTILES, Episode, Replays
from harness_factory.language import OFFSETS
from harness_factory.language.schema import ADD_GUARD, Offer, read_first_operand
from harness_factory.language.spec import object_schema
from harness_factory.llm.backends import Request
from harness_factory.llm.operands import (
    list_expression_sources,
    list_guard_slots,
    list_guard_sources,
    measure_operands,
)
from harness_factory.llm.prompting import observation_text, rules_text
from harness_factory.llm.search_guide import describe_language
from harness_factory.llm.templates import render
from harness_factory.llm.units import describe_slot
from lob_gym.sim.guards import GUARD_QUANTITIES, MAX_GUARDS
from lob_gym.tasks import TaskKind

SERVED_EPISODE_CHARACTERS = 12_000
"""The room in a prompt for the observations of whole episodes."""
LOCAL_EPISODE_CHARACTERS = 1_500
"""The same, for a model that runs in this process, whose context is short."""
_MOST_GENERATIONS = 30
_GENERATIONS_WITH_HYPOTHESES = 3
_MOST_DECISIONS = 60
_MOST_STATES = 4
_FEWEST_EPISODES_FOR_STATES = 100


class _ShownEpisode(NamedTuple):
    episode: Episode
    decisions: list[tuple[str, str]]
    """The observation's text, which is empty if there was no room for it, and the name of the action."""


class _OperandRange(NamedTuple):
    name: str
    meaning: str
    """It is empty unless a guard's unit differs from that of the agent's prompt."""
    quantiles: list[float]


def make_offer(experience: Experience) -> Offer:
    """List the untried mutations of the best harness, and what the campaign would let a new expression or guard use."""
    quantities = {quantity.name for quantity in _get_kind(experience).quantities}
    harness = experience.harness
    has_room_for_guard = len(harness.guards) < MAX_GUARDS
    expression_sources = list_expression_sources(experience)
    guard_sources = list_guard_sources(experience) if has_room_for_guard else []
    used_by_expressions = _list_first_operands(experience, "add_feature", harness.features)
    used_by_guards = _list_first_operands(experience, ADD_GUARD, harness.guards)
    return Offer(
        mutations=experience.untried(),
        expression_sources=expression_sources if set(expression_sources) - used_by_expressions else [],
        guard_sources=guard_sources if set(guard_sources) - used_by_guards else [],
        guard_slots=list(list_guard_slots(experience)) if has_room_for_guard else [],
        guard_quantities=tuple(name for name in GUARD_QUANTITIES if name in quantities),
        used_by_expressions=used_by_expressions,
        used_by_guards=used_by_guards,
    )


def _list_first_operands(experience: Experience, kind: str, present: Sequence[str]) -> set[str]:
    """List what begins each of these features or guards, and each that has been proposed for the same harness.

    A small model answers a like prompt alike, and so would repeat itself for ever. A flat schema cannot leave out one
    whole expression, but it can leave out the source or the slot with which that begins.
    """
    texts = list(present)
    for record in experience.lineage:
        if record.parent == experience.harness.hash and record.mutation and record.mutation.kind == kind:
            texts.append(record.mutation.value)
    return {read_first_operand(text) for text in texts}


def make_request(
    experience: Experience,
    offer: Offer,
    characters: int = SERVED_EPISODE_CHARACTERS,
    prompts: Mapping[str, str] | None = None,
) -> Request:
    """Write the request for one mutation.

    Args:
        experience: What the search has found so far.
        offer: What the model may propose.
        characters: The room for the observations of whole episodes.
        prompts: The user's own templates, by name.

    Returns:
        The request, whose schema admits only what is on offer.
    """
    evidence = _write_evidence(experience, offer, characters, prompts)
    system = _write_system_prompt(experience, prompts)
    schema = object_schema({"hypothesis": {"type": "string"}, "mutation": offer.schema()})
    return Request(system, (evidence,), schema)


def _get_kind(experience: Experience) -> TaskKind:
    return experience.harness.compile().kind


def _write_system_prompt(experience: Experience, prompts: Mapping[str, str] | None) -> str:
    return render(
        "factory",
        prompts,
        experience=experience,
        limits=experience.limits.model_dump(exclude_none=True),
        language=describe_language(experience),
        names={offset: action.name for offset, action in OFFSETS.items() if offset != action.name},
    )


def _write_evidence(
    experience: Experience, offer: Offer, characters: int, prompts: Mapping[str, str] | None
) -> str:
    replays = experience.replays
    episodes = _choose_episodes(replays.episodes, characters, prompts) if replays else []
    ranges = _list_operand_ranges(experience, replays) if replays and offer.guard_sources else []
    return render(
        "experience",
        prompts,
        experience=experience,
        records=experience.lineage[-_MOST_GENERATIONS:],
        in_full=_GENERATIONS_WITH_HYPOTHESES,
        states=_rank_states(experience)[:_MOST_STATES],
        rules=episodes and rules_text(episodes[0].episode.decisions[0].context, prompts),
        episodes=episodes,
        quantiles=QUANTILES,
        ranges=ranges,
        offer=offer,
    )


def _list_operand_ranges(experience: Experience, replays: Replays) -> list[_OperandRange]:
    """Give the quantiles of what a guard may read, so that the model can choose a threshold."""
    kind = _get_kind(experience)
    ranges = []
    for name, slot, quantiles in measure_operands(experience, replays):
        meaning = slot.meaning if slot and slot.meaning != describe_slot(slot, kind, "share") else ""
        ranges.append(_OperandRange(name, meaning, quantiles))
    return ranges


def _choose_episodes(
    by_regret: Sequence[Episode], characters: int, prompts: Mapping[str, str] | None
) -> list[_ShownEpisode]:
    """Choose the episodes of most, middling and least regret, as far as their observations fit in the room.

    The first is always shown, if need be with the observations of only some of its decisions, or of none.
    """
    shown: list[_ShownEpisode] = []
    for number in dict.fromkeys((len(by_regret) - 1, len(by_regret) // 2, 0)):
        episode = by_regret[number]
        decisions = episode.decisions[:_MOST_DECISIONS]
        texts = [observation_text(decision.observation, decision.context, prompts) for decision in decisions]
        length = sum(len(text) for text in texts)
        stride = math.ceil(length / max(characters, 1))
        if shown and stride > 1:
            continue
        kept = range(0, len(texts), stride) if stride <= len(texts) else range(0)
        steps = []
        for index, decision in enumerate(decisions):
            steps.append((texts[index] if index in kept else "", decision.action))
        shown.append(_ShownEpisode(episode, steps))
        characters -= length
    return shown


def _rank_states(experience: Experience) -> list[dict[str, Any]]:
    """List the market states that would have lowered the regret out of sample, with the largest saving first.

    Each has its ``table`` at its best window, its ``saving``, and as ``favourites`` the best action in each bin.
    """
    actions = list(experience.harness.actions_at(experience.offsets))
    savings: dict[str, float] = {}
    tables: dict[str, StateTable] = {}
    for table in experience.states:
        if table.counts.sum() < _FEWEST_EPISODES_FOR_STATES:
            continue
        saving = float((table.held_out_regrets(actions, seen=False) - table.held_out_regrets(actions)).mean())
        if saving > savings.get(table.slot, 0.0):
            savings[table.slot] = saving
            tables[table.slot] = table

    states = []
    for slot in sorted(savings, key=lambda slot: -savings[slot]):
        table = tables[slot]
        visited_bins = table.regrets[table.counts.sum(axis=0) > 0]
        favourites = [actions[number].name for number in visited_bins[:, actions].argmin(axis=1)]
        states.append({"table": table, "saving": savings[slot], "favourites": favourites})
    return states
