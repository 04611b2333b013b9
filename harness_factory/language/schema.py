"""Mutations as a language model writes them: flat objects of enums and numbers, with no formula in free text.

The schema has no recursion, reference, array or bound, as Anthropic refuses most of those and OpenAI some.
"""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness_factory.language.mutations import KINDS, Mutation
from harness_factory.language.spec import HarnessError, object_schema
from lob_gym.features.expressions import BOOK_VALUES, PAIR_OPERATORS, SCALES, SIDES, STREAMS
from lob_gym.sim.guards import ACTIONS_WITHOUT_QUANTITY, GUARD_ACTIONS, GUARD_QUANTITIES

ADD_EXPRESSION = "add_expression"
"""The schema's name for an ``add_feature`` whose value is an expression."""
ADD_GUARD = "add_guard"
SOURCES = {
    **{name: f"DECAY({{side}}.{name}, {{time}})" for name in STREAMS},
    **{name: f"{{side}}.{name}" for name in BOOK_VALUES},
    **{f"{name}_CHANGE": f"CHANGE({{side}}.{name}, {{time}})" for name in BOOK_VALUES},
}
"""The term that each source stands for. Any side, source and time make a legal one."""
TIMES = tuple(f"{seconds:g}s" for seconds in SCALES)

_NO_CONDITION = "NONE"
_SINGLE_TERM = "TERM"
_AGENTS_QUANTITY = "AGENTS"
_OPERATORS = (_SINGLE_TERM, *PAIR_OPERATORS)
_CONDITION_PREFIXES = ("", "and_")
"""What goes before the keys of each of a guard's conditions. A third would lengthen every reply of a small model."""
_TERM_SUFFIXES = ("", "_b")
"""What goes after the keys of each of an expression's terms, as in ``side`` and ``side_b``."""
_FIRST_OPERAND = re.compile(
    r"(?:WHEN )?(?:(?:DIFFERENCE|RATIO)\()?(?:(?P<operator>DECAY|CHANGE)\()?(?:\w+\.)?(?P<name>\w*)"
)


@dataclass(frozen=True)
class Offer:
    """The mutations that a language model may propose. It is false if there are none.

    Attributes:
        mutations: Those that can be listed, which is all but new expressions and guards.
        expression_sources: The keys of ``SOURCES`` that a new expression may read. With none, none is on offer.
        guard_sources: The keys of ``SOURCES`` that a new guard may read. With none, none is on offer.
        guard_slots: The slots that a new guard may read.
        guard_quantities: The quantities that a new guard may name.
        used_by_expressions: The sources with which a new expression may not begin, so that it repeats none.
        used_by_guards: The sources and the slots with which a new guard may not begin.
    """

    mutations: Sequence[Mutation]
    expression_sources: Sequence[str] = ()
    guard_sources: Sequence[str] = ()
    guard_slots: Sequence[str] = ()
    guard_quantities: Sequence[str] = ()
    used_by_expressions: Collection[str] = frozenset()
    used_by_guards: Collection[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.mutations or self.expression_sources or self.guard_sources)

    @property
    def parent(self) -> bool:
        """Whether a guard may name a quantity. Only users' stored ``experience`` templates read this name."""
        return bool(self.guard_quantities)

    @property
    def values(self) -> dict[str, list[str]]:
        """The values of the listed mutations, by kind."""
        values: dict[str, list[str]] = {}
        for mutation in self.mutations:
            values.setdefault(mutation.kind, []).append(mutation.value)
        return values

    def schema(self) -> dict[str, Any]:
        """Make the JSON schema of one mutation, which has a flat object for each kind."""
        by_kind = {kind: {"value": _enum(values)} for kind, values in self.values.items()}
        if self.expression_sources:
            terms = _term_properties("", self.expression_sources)
            terms["source"] = _enum_without(self.expression_sources, self.used_by_expressions)
            by_kind[ADD_EXPRESSION] = {"operator": _enum(_OPERATORS), **terms}
        if self.guard_sources:
            by_kind[ADD_GUARD] = self._guard_properties()
        objects = [object_schema({"kind": _enum([kind]), **rest}) for kind, rest in by_kind.items()]
        return {"anyOf": objects}

    def _guard_properties(self) -> dict[str, Any]:
        properties = {}
        for prefix in _CONDITION_PREFIXES:
            operands = [*self.guard_slots, *_OPERATORS]
            if prefix:  # every key is required, so a later condition is left out by naming no operand
                operands.insert(0, _NO_CONDITION)
            properties[f"{prefix}operand"] = _enum(operands)
            properties.update(_term_properties(prefix, self.guard_sources))
            properties[f"{prefix}comparison"] = _enum((">", "<"))
            properties[f"{prefix}threshold"] = {"type": "number"}
        properties["operand"] = _enum_without([*self.guard_slots, *_OPERATORS], self.used_by_guards)
        properties["source"] = _enum_without(self.guard_sources, self.used_by_guards)
        properties["action"] = _enum(GUARD_ACTIONS)
        if self.guard_quantities:
            properties["quantity"] = _enum([_AGENTS_QUANTITY, *self.guard_quantities])
        return properties


def _enum(words: Collection[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}


def _enum_without(words: Sequence[str], left_out: Collection[str]) -> dict[str, Any]:
    return _enum([word for word in words if word not in left_out])


def _term_properties(prefix: str, sources: Sequence[str]) -> dict[str, Any]:
    properties = {}
    for suffix in _TERM_SUFFIXES:
        properties[f"{prefix}side{suffix}"] = _enum(SIDES)
        properties[f"{prefix}source{suffix}"] = _enum(sources)
        properties[f"{prefix}time{suffix}"] = _enum(TIMES)
    return properties


def _list_keys() -> tuple[str, ...]:
    """Collect the keys from the schema of an offer that has each form of mutation."""
    offer = Offer(
        mutations=[Mutation("set_lookback", "10")],
        expression_sources=list(SOURCES),
        guard_sources=list(SOURCES),
        guard_quantities=GUARD_QUANTITIES,
    )
    keys = []
    for form in offer.schema()["anyOf"]:
        keys += form["properties"]
    return tuple(dict.fromkeys(keys))


MUTATION_KEYS = _list_keys()
"""Every key that a mutation's object can have."""


def read_mutation(fields: Mapping[str, str]) -> Mutation:
    """Turn the object that a language model wrote into a mutation.

    Args:
        fields: The object's values as text, in any letter case. Any key may be missing.

    Returns:
        The mutation. It may be illegal, and then applying it says why.
    """
    words = {key: fields.get(key, "").strip().upper() for key in MUTATION_KEYS}
    kind = words["kind"].lower()
    value = fields.get("value", "")
    if kind == ADD_EXPRESSION:
        kind = "add_feature"
        value = value or _write_expression(words, "", words["operator"])
    elif kind == ADD_GUARD:
        value = value or _write_guard(words)
    if kind in KINDS and KINDS[kind].written:
        with contextlib.suppress(HarnessError):
            (value,) = KINDS[kind].canonical([value])
    return Mutation(kind, value)


def read_first_operand(text: str) -> str:
    """Name the source or the slot with which an expression or a guard begins. The text need not be legal."""
    found = _FIRST_OPERAND.match(text)
    assert found  # each part of the pattern may be empty
    return f"{found['name']}_CHANGE" if found["operator"] == "CHANGE" else found["name"]


def _write_guard(words: Mapping[str, str]) -> str:
    conditions = []
    for prefix in _CONDITION_PREFIXES:
        operand = words[f"{prefix}operand"]
        if operand in ("", _NO_CONDITION):
            continue
        if operand in _OPERATORS:
            operand = _write_expression(words, prefix, operand)
        comparison = words[f"{prefix}comparison"]
        threshold = _shorten_number(words[f"{prefix}threshold"])
        conditions.append(f"{operand} {comparison} {threshold}")
    text = f"WHEN {' AND '.join(conditions)} THEN {words['action']}"
    if words["quantity"] != _AGENTS_QUANTITY and words["action"] not in ACTIONS_WITHOUT_QUANTITY:
        text += f" {words['quantity']}"
    return text


def _shorten_number(word: str) -> str:
    """Round a number, because JSON allows more digits than the language does."""
    try:
        return f"{round(float(word), 12):g}"
    except ValueError:
        return word


def _write_expression(words: Mapping[str, str], prefix: str, operator: str) -> str:
    first, second = (_write_term(words, prefix, suffix) for suffix in _TERM_SUFFIXES)
    if operator in ("", _SINGLE_TERM):
        return first
    return f"{operator}({first}, {second})"


def _write_term(words: Mapping[str, str], prefix: str, suffix: str) -> str:
    side = words[f"{prefix}side{suffix}"]
    source = words[f"{prefix}source{suffix}"]
    if source not in SOURCES:
        return f"{side}.{source}"
    return SOURCES[source].format(side=side, time=words[f"{prefix}time{suffix}"])
