"""Mutations as a language model writes them: flat objects of enums and numbers, with no formula in free text.

The schema has no recursion, reference, array or bound, as Anthropic refuses most of those and OpenAI some.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness_factory.language.mutations import KINDS, Mutation
from harness_factory.language.spec import HarnessError, object_schema
from lob_gym.features.expressions import BOOK_VALUES, OPERATORS, SCALES, SIDES, STREAMS
from lob_gym.sim.guards import GUARD_ACTIONS, GUARD_QUANTITIES, MAX_CONDITIONS

EXPRESSION, GUARD = "add_expression", "add_guard"
SOURCES = {
    **{name: f"DECAY({{side}}.{name}, {{time}})" for name in STREAMS},
    **{name: f"{{side}}.{name}" for name in BOOK_VALUES},
    **{f"{name}_CHANGE": f"CHANGE({{side}}.{name}, {{time}})" for name in BOOK_VALUES},
}
"""The term that each source stands for. Any side, source and time make a legal one."""
TIMES = tuple(f"{seconds:g}s" for seconds in SCALES)
_NONE, _TERM, _AGENTS = "NONE", "TERM", "AGENTS"
_OPERATORS = (_TERM, *(name for name, text in OPERATORS.items() if "(A, B)" in text))
_CONDITIONS = tuple("and_" * number for number in range(MAX_CONDITIONS))


@dataclass(frozen=True)
class Offer:
    """What a model may propose."""

    mutations: Sequence[Mutation]
    expression_sources: Sequence[str] = ()
    """Those of ``SOURCES`` that a new expression may read. With none, no expression is on offer."""
    guard_sources: Sequence[str] = ()
    guard_slots: Sequence[str] = ()
    """The sources and the slots that a new guard may read."""
    parent: bool = False
    """Whether a new guard may name a quantity."""

    def __bool__(self) -> bool:
        return bool(self.mutations or self.expression_sources or self.guard_sources)

    @property
    def values(self) -> dict[str, list[str]]:
        """The listed mutations, by kind."""
        values: dict[str, list[str]] = {}
        for mutation in self.mutations:
            values.setdefault(mutation.kind, []).append(mutation.value)
        return values

    def schema(self) -> dict[str, Any]:
        """The JSON schema of one mutation: a flat object for each kind."""
        kinds = {kind: {"value": _enum(values)} for kind, values in self.values.items()}
        if self.expression_sources:
            kinds[EXPRESSION] = {"operator": _enum(_OPERATORS), **_terms("", self.expression_sources)}
        for prefix in _CONDITIONS if self.guard_sources else ():
            kinds.setdefault(GUARD, {}).update(
                {
                    f"{prefix}operand": _enum([*[_NONE] * bool(prefix), *self.guard_slots, *_OPERATORS]),
                    **_terms(prefix, self.guard_sources),
                    f"{prefix}comparison": _enum((">", "<")),
                    f"{prefix}threshold": {"type": "number"},
                }
            )
        if self.guard_sources:
            kinds[GUARD]["action"] = _enum(GUARD_ACTIONS)
            kinds[GUARD] |= {"quantity": _enum([_AGENTS, *GUARD_QUANTITIES])} if self.parent else {}
        return {"anyOf": [object_schema({"kind": _enum([kind]), **rest}) for kind, rest in kinds.items()]}


def _enum(words: Collection[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}


def _terms(prefix: str, sources: Sequence[str]) -> dict[str, Any]:
    fields = {"side": _enum(SIDES), "source": _enum(sources), "time": _enum(TIMES)}
    return {f"{prefix}{name}{suffix}": one for suffix in ("", "_b") for name, one in fields.items()}


FIELDS = tuple(
    dict.fromkeys(
        name
        for kind in Offer([Mutation("", "")], [""], [""], parent=True).schema()["anyOf"]
        for name in kind["properties"]
    )
)
"""Every key that a mutation can have."""


def mutation_of(fields: Mapping[str, str]) -> Mutation:
    """The mutation that a model's fields describe, in any letter case. It may be illegal: applying it says why."""
    words = {name: fields.get(name, "").strip().upper() for name in FIELDS}
    kind, value = words["kind"].lower(), fields.get("value", "")
    if kind == EXPRESSION:
        kind, value = "add_feature", value or _expression(words, "", words["operator"])
    elif kind == GUARD and not value:
        conditions = (
            f"{_operand(words, prefix)} {words[f'{prefix}comparison']} {_number(words[f'{prefix}threshold'])}"
            for prefix in _CONDITIONS
            if words[f"{prefix}operand"] not in ("", _NONE)
        )
        value = f"WHEN {' AND '.join(conditions)} THEN {words['action']}"
        if words["quantity"] != _AGENTS and words["action"] not in ("HOLD", "CANCEL"):
            value += f" {words['quantity']}"
    if kind in KINDS and KINDS[kind].written:
        with contextlib.suppress(HarnessError):
            (value,) = KINDS[kind].canonical([value])
    return Mutation(kind, value)


def _number(word: str) -> str:
    """JSON allows more digits than the language does."""
    try:
        return f"{round(float(word), 12):g}"
    except ValueError:
        return word


def _operand(words: Mapping[str, str], prefix: str) -> str:
    operand = words[f"{prefix}operand"]
    return _expression(words, prefix, operand) if operand in _OPERATORS else operand


def _expression(words: Mapping[str, str], prefix: str, operator: str) -> str:
    def term(suffix: str) -> str:
        side, source, time = (words[f"{prefix}{name}{suffix}"] for name in ("side", "source", "time"))
        return SOURCES[source].format(side=side, time=time) if source in SOURCES else f"{side}.{source}"

    return term("") if operator in ("", _TERM) else f"{operator}({term('')}, {term('_b')})"
