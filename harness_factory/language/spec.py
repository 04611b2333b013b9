"""The harness language, defined once. Its grammar, checks, mutations, schema and reference derive from here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lob_gym.errors import LobGymError, SettingError
from lob_gym.features.expressions import (
    BOOK_VALUES,
    MAX_EXPRESSIONS,
    OPERATORS,
    SCALES,
    SIDES,
    STREAMS,
    Expression,
    Source,
)
from lob_gym.features.registry import ADVICE, FORECAST
from lob_gym.sim import Action, Feature, Features, registered_features
from lob_gym.sim.guards import GUARD_ACTIONS, GUARD_QUANTITIES, MAX_GUARDS, Guard
from lob_gym.tasks.actions import ACTION_MEANINGS, QUANTITY_MEANINGS, Quantity
from lob_gym.tasks.slots import PAST, PAST_FIELDS, RAW_EVENTS

FORMAT = 1
"""The version of the language, and of harness files."""

PARTS = ("OBSERVE", "AUGMENT", "DECIDE", "CONSTRAIN", "GUARD", "FEEDBACK")

OFFSETS = dict(zip(("0", "1", "2", "4", "IMPROVE", "MID", "CROSS", "HOLD"), Action, strict=True))
OFFSET_OF = {action: offset for offset, action in OFFSETS.items()}


class HarnessError(LobGymError, ValueError):
    """A harness, or a change to one, is not legal."""


@dataclass(frozen=True)
class Setting:
    """One field of a harness."""

    field: str
    part: str
    meaning: str
    choices: Mapping[str, str] | None
    """``None`` for the features, which are those of a given set."""
    member: str = ""
    """If the field holds several values, the word for one of them."""
    written: Callable[[str], object] | None = None
    """Reads a value that is written out, and not one of the choices: an expression or a guard."""

    def values(self, features: Features | None = None) -> Mapping[str, str]:
        """Each legal value as it is written, in canonical order, with its meaning if that needs saying."""
        if self.choices is not None:
            return self.choices
        known = features or registered_features()
        return {name: _meaning(feature) for name, feature in known.menu.items()}

    def canonical(self, words: Sequence[str], features: Features | None = None) -> tuple[str, ...]:
        """Values as the language writes them, and in its order. Only the order of guards matters, and is kept."""
        legal = self.choices if self.choices is not None else (features or registered_features()).menu
        written = []
        for word in (word for word in words if word not in legal):
            if self.written is None or (legal and "." not in word):
                raise HarnessError(f"{self.field} cannot be {word[:80]!r}; legal values: {', '.join(legal)}")
            try:
                written.append(str(self.written(word)))
            except SettingError as error:
                raise HarnessError(str(error)) from None
        return (
            *(word for word in legal if word in words),
            *dict.fromkeys(sorted(written) if legal else written),
        )


def _meaning(feature: Feature) -> str:
    if feature.expressions:
        return f"{feature.expressions[0].terms[0].about.meaning}; decayed at every time scale, on each side"
    if feature.name == ADVICE and feature.fitted:
        return "what each action should cost above the best allowed one, in bps, by a model fitted on earlier data"
    return "; ".join(slot.meaning for slot in feature.slots)


def _plain(*values: object) -> dict[str, str]:
    return {str(value): "" for value in values}


_OFFSETS = {offset: ACTION_MEANINGS[action] for offset, action in OFFSETS.items()}
_QUANTITIES = {
    name: QUANTITY_MEANINGS[Quantity[name]]
    for name in ("SLICE", "HALF", "DOUBLE", "QUADRUPLE", "ALL", "NONE")
}
_PROCEDURES = {
    "DIRECT": "one constrained answer",
    "ANALYZE_THEN_CHOOSE": "an analysis, then a choice",
    "COMPARE_ACTIONS": "an estimate for each legal action, then a choice",
    "PROPOSE_CRITIQUE_REVISE": "a proposal, a critique and a revision",
}
_FEEDBACK = {
    "NONE": "",
    "LAST_OUTCOME": "the latest episode, with every figure",
    **{f"HISTORY {count}": f"the first action of the latest {count} episodes" for count in (10, 25, 50)},
}
_FIELDS = {name: slot.meaning for name, slot in zip(PAST_FIELDS, PAST[1:], strict=True)}

SETTINGS = {
    setting.field: setting
    for setting in (
        Setting("book_levels", "OBSERVE", "levels of the book shown, a side", _plain(1, 3, 5, 10)),
        Setting(
            "lookback",
            "OBSERVE",
            "events in the window of the features and of the raw events",
            _plain(10, 25, 50, 100, 500),
        ),
        Setting(
            "raw_events",
            "OBSERVE",
            f"whether the window's events are shown, the latest {RAW_EVENTS} at most",
            _plain("OFF", "ON"),
        ),
        Setting(
            "features",
            "AUGMENT",
            "figures computed from the book and the window",
            None,
            "feature",
            Expression.parse,
        ),
        Setting("decide", "DECIDE", "how a language model deliberates", _PROCEDURES),
        Setting("offsets", "CONSTRAIN", "the actions allowed, at least one", _OFFSETS, "offset"),
        Setting(
            "quantities",
            "CONSTRAIN",
            "for a parent order, the children allowed at each offset; the fallback has the first",
            _QUANTITIES,
            "quantity",
        ),
        Setting(
            "fallback", "CONSTRAIN", "the allowed action that replaces any other answer", _plain(*OFFSETS)
        ),
        Setting("feedback", "FEEDBACK", "which finished episodes are shown", _FEEDBACK),
        Setting("feedback_fields", "FEEDBACK", "what HISTORY adds for each", _FIELDS, "feedback_field"),
        Setting(
            "guards", "GUARD", "reflexes, checked in order at the pace of the book", {}, "guard", Guard.parse
        ),
    )
}


_GUARDS = (
    f"Up to {MAX_GUARDS} of `WHEN condition THEN action` or `WHEN condition AND condition THEN action`. A condition "
    f"is a slot of the own state or of a feature that is not fitted, a bank or `VOLUME`; `{FORECAST}`; or an "
    "expression; then `>` or `<`, then a number. "
    f"The action is one of {', '.join(f'`{action}`' for action in GUARD_ACTIONS)}. "
    "`REPEG` keeps the agent's latest action at the price that it means now."
)
_PARENT_GUARDS = (
    " For a parent order, a price may be followed by one of "
    f"{', '.join(f'`{one}`' for one in GUARD_QUANTITIES)}; without that, it moves the agent's child."
)


def _expressions() -> list[str]:
    def listed(sources: Mapping[str, Source]) -> str:
        return "; ".join(f"`{name}`, {one.meaning}, in {one.unit}" for name, one in sources.items())

    return [
        f"  - up to {MAX_EXPRESSIONS} expressions. A quantity is in orders: multiples of our own order's size.",
        "    - `SIDE.VALUE`: a book value",
        *("    - `{}`:{}".format(*text.split(":", 1)) for text in OPERATORS.values()),
        f"    - SIDE is {' or '.join(f'`{side}`' for side in SIDES)}",
        f"    - TIME is one of {', '.join(f'`{s:g}s`' for s in SCALES)}",
        f"    - STREAM is one of: {listed(STREAMS)}",
        f"    - VALUE is one of: {listed(BOOK_VALUES)}",
    ]


def reference(features: Features | None = None, parent: bool = True) -> str:
    """The language as Markdown, for the manual and for a model's prompt; with or without a parent order's words."""
    lines, guards = [], _GUARDS + _PARENT_GUARDS * parent
    for setting in (one for one in SETTINGS.values() if parent or one.field != "quantities"):
        values = setting.values(features)
        head = f"- `{setting.part}` **{setting.field}**: {setting.meaning}. {'Any' if setting.member else 'One'} of"
        if not values:
            lines.append(f"- `{setting.part}` **{setting.field}**: {setting.meaning}. {guards}")
        elif any(values.values()):
            lines += [
                f"{head}:",
                *(f"  - `{value}`" + (text and f": {text}") for value, text in values.items()),
            ]
        else:
            lines.append(f"{head} {', '.join(f'`{value}`' for value in values)}.")
        lines += _expressions() if setting.written and values else ()
    return "\n".join(lines)


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON schema of an object with exactly these properties."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
