"""A language model as the Factory. It can only name a mutation, which the campaign then checks."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import create_model, model_validator

from harness_factory.budget import BudgetExhaustedError
from harness_factory.factories.experience import Experience, StateTable
from harness_factory.factories.proposal import Proposal
from harness_factory.factories.replays import QUANTILES, Episode, Replays
from harness_factory.language import OFFSET_OF, HarnessError, Mutation, reference
from harness_factory.language.schema import FIELDS, GUARD, SOURCES, TIMES, Offer, mutation_of
from harness_factory.language.spec import object_schema
from harness_factory.llm.backends import Request
from harness_factory.llm.client import LanguageModel, Purpose
from harness_factory.llm.procedures import Shape
from harness_factory.llm.prompting import observation_text, rules_text
from harness_factory.llm.reading import sample_of, spelled
from harness_factory.llm.templates import render
from harness_factory.llm.units import meaning_of
from lob_gym import Action
from lob_gym.tasks import slots

_STEP = "mutate"
_LATEST_RECORDS = 30
_RECORDS_IN_FULL = 3
"""The latest ones, which also show their hypotheses."""
_STATES = 4
_FEWEST_EPISODES_FOR_STATES = 100
_SERVED_CHARACTERS, _LOCAL_CHARACTERS = 12_000, 1_500
"""For what was seen in the raw episodes. A model that runs in this process has a short context."""
_MOST_DECISIONS = 60


class _Words(Shape):
    @model_validator(mode="before")
    @classmethod
    def _as_text(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        given = {name: value for name, value in fields.items() if value is not None}
        return {name: str(value) if type(value) in (int, float) else value for name, value in given.items()}


_KEYS: dict[str, Any] = {name: (str, ... if name == "kind" else "") for name in FIELDS}
_Fields: Any = create_model("_Fields", __base__=_Words, **_KEYS)


class _Reply(Shape):
    """Looser than the schema, so that the ledger can say which illegal mutation a server let through."""

    hypothesis: str
    mutation: _Fields


class LLMFactory:
    """Mutates the best harness so far, into one that has not been scored.

    Args:
        minutes: on the clock, after which it ends the search; for an agent whose time no meter counts.
    """

    def __init__(self, model: LanguageModel, minutes: float | None = None) -> None:
        self.name, self._model = model.name, model
        self._deadline = time.monotonic() + 60 * (minutes or math.inf)

    def propose(self, experience: Experience) -> Proposal | None:
        if time.monotonic() > self._deadline:
            raise BudgetExhaustedError("the budget of minutes was spent")
        if not (offer := offer_in(experience)):
            return None
        characters = _SERVED_CHARACTERS if self._model.backend.url else _LOCAL_CHARACTERS
        request = request_for(experience, offer, characters, self._model.prompts)
        (answer,) = self._model.ask([request], Purpose(_STEP, _Reply))
        if not isinstance(reply := answer.value, _Reply):
            return Proposal(None, "", error=f"bad reply ({answer.fault}): {sample_of(answer.text)}")
        mutation = mutation_of(reply.model_dump()["mutation"])
        value = spelled(
            mutation.value, {one.value for one in experience.legal() if one.kind == mutation.kind}
        )
        return Proposal(Mutation(mutation.kind, value), reply.hypothesis)

    def forget(self, latest: int) -> None:
        """The search has stopped on unreadable replies, and recorded none of the ``latest`` so many."""
        self._model.forget(_STEP, latest)


def offer_in(experience: Experience) -> Offer:
    """The untried mutations of the best harness, and what the campaign would let a new expression or guard read."""

    def allowed(kind: str, value: str) -> bool:
        try:
            return experience.allows(Mutation(kind, value), experience.harness)
        except HarnessError:
            return False

    def guards(operand: str) -> bool:
        return allowed(GUARD, f"WHEN {operand} > 1e-99 THEN CANCEL")

    def terms(source: str) -> list[str]:
        return [SOURCES[source].format(side="SAME", time=scale) for scale in TIMES]

    return Offer(
        experience.untried(),
        [
            source
            for source in SOURCES
            if any(allowed("add_feature", f"RATIO({term}, OPPOSITE.GAP)") for term in terms(source)[:2])
        ],
        [source for source in SOURCES if guards(terms(source)[0])],
        [name for name in _operands(experience) if guards(name)],
        parent=bool(experience.harness.quantities),
    )


def request_for(
    experience: Experience,
    offer: Offer,
    characters: int = _SERVED_CHARACTERS,
    own: Mapping[str, str] | None = None,
) -> Request:
    replays = experience.replays
    episodes = _shown(replays.episodes, characters, own) if replays else []
    text = render(
        "experience",
        own,
        experience=experience,
        records=experience.lineage[-_LATEST_RECORDS:],
        in_full=_RECORDS_IN_FULL,
        states=sorted(_worth_of_states(experience), key=lambda state: -state["saving"])[:_STATES],
        rules=episodes and rules_text(episodes[0][0].decisions[0].context, own),
        episodes=episodes,
        quantiles=QUANTILES,
        ranges=list(_ranges(experience, replays, offer)) if replays and offer.guard_sources else [],
        offer=offer,
    )
    system = render(
        "factory",
        own,
        experience=experience,
        limits=experience.limits.model_dump(exclude_none=True),
        language=reference(experience.features, offer.parent).replace("`", "").replace("**", ""),
        names={OFFSET_OF[action]: action.name for action in Action if OFFSET_OF[action] != action.name},
    )
    schema = object_schema({"hypothesis": {"type": "string"}, "mutation": offer.schema()})
    return Request(system, (text,), schema)


def _operands(experience: Experience) -> dict[str, slots.Slot]:
    """Each slot that a guard might read, by the name that it has there."""
    of_features = (slot for feature in experience.features.operands for slot in feature.slots)
    own = slots.OWN + experience.harness.compile().kind.slots
    return {slot.name.upper(): slot for slot in (*own, *of_features)}


def _ranges(experience: Experience, replays: Replays, offer: Offer) -> Iterator[tuple[str, str, list[float]]]:
    """Each operand, its meaning where the agent's prompt has another unit, and its quantiles."""
    for name, slot in _operands(experience).items():
        if name in offer.guard_slots:
            yield name, slot.meaning * (slot.meaning != meaning_of(slot, "share")), replays.quantiles(name)
    for source in offer.guard_sources:
        for term in dict.fromkeys(SOURCES[source].format(side="SAME", time=scale) for scale in TIMES[::2]):
            yield term, "", replays.quantiles(term)


def _shown(
    episodes: list[Episode], characters: int, own: Mapping[str, str] | None
) -> list[tuple[Episode, list[tuple[str, str]]]]:
    """Up to three episodes, each with what was seen and played at every decision, within so many characters.

    The one of most regret is always shown, if need be with what was seen at few or none of its decisions.
    """
    shown: list[tuple[Episode, list[tuple[str, str]]]] = []
    for number in dict.fromkeys((len(episodes) - 1, len(episodes) // 2, 0)):
        decisions = episodes[number].decisions[:_MOST_DECISIONS]
        seen = [observation_text(one.observation, one.context, own) for one in decisions]
        every = math.ceil((length := sum(map(len, seen))) / max(characters, 1))
        if shown and every > 1:
            continue
        kept = range(0, len(seen), every) if every <= len(seen) else ()
        steps = [(seen[k] * (k in kept), one.action) for k, one in enumerate(decisions)]
        shown.append((episodes[number], steps))
        characters -= length
    return shown


def _worth_of_states(experience: Experience) -> Iterator[dict[str, Any]]:
    """Each state that would have lowered the regret out of sample, at its best window."""
    harness = experience.harness
    actions = [
        harness.action(offset, one) for one in harness.quantities or [None] for offset in experience.offsets
    ]
    best: dict[str, tuple[float, StateTable]] = {}
    for table in experience.states:
        saving = float((table.held_out_regrets(actions, seen=False) - table.held_out_regrets(actions)).mean())
        if table.counts.sum() >= _FEWEST_EPISODES_FOR_STATES and saving > best.get(table.slot, (0.0,))[0]:
            best[table.slot] = saving, table
    for saving, table in best.values():
        visited = table.regrets[table.counts.sum(axis=0) > 0]
        favourites = [actions[number].name for number in visited[:, actions].argmin(axis=1)]
        yield {"table": table, "saving": saving, "favourites": favourites}
