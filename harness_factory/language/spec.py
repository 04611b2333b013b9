"""The fields of a harness and their legal values. The parser, mutations, schemas and manual all read them here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lob_gym.errors import LobGymError, SettingError
from lob_gym.features.built_in import ADVICE
from lob_gym.features.expressions import Expression
from lob_gym.sim import Action, Feature, Features, registered_features
from lob_gym.sim.guards import Guard
from lob_gym.tasks.actions import ACTION_MEANINGS, QUANTITY_MEANINGS, Quantity
from lob_gym.tasks.slots import PAST, PAST_FIELDS, RAW_EVENTS

FORMAT = 1
"""The version of the language, and of harness files."""

PARTS = ("OBSERVE", "AUGMENT", "DECIDE", "CONSTRAIN", "GUARD", "FEEDBACK")
"""The keywords that begin the lines of a harness, in canonical order."""

OFFSETS = dict(zip(("0", "1", "2", "4", "IMPROVE", "MID", "CROSS", "HOLD"), Action, strict=True))
"""Each action, by the word for it in a harness."""
OFFSET_OF = {action: offset for offset, action in OFFSETS.items()}


class HarnessError(LobGymError, ValueError):
    """A harness, or a change to one, is not legal.

    The message says what would be. For an error in a harness's text, it begins with the line and the column.
    """


@dataclass(frozen=True)
class Setting:
    """The definition of one field of a harness.

    Attributes:
        field: Its name as an attribute of ``Harness``.
        part: The one of ``PARTS`` in which it is written.
        meaning: What the manual and prompts say of it.
        choices: Its legal values, each with a meaning that may be empty. It is ``None`` for the features, whose
            values are those of a given set.
        member: If the field holds several values, the word for one of them, as in the mutation ``add_offset``.
        written: If the field also takes expressions or guards, the function that parses one.
    """

    field: str
    part: str
    meaning: str
    choices: Mapping[str, str] | None
    member: str = ""
    written: Callable[[str], object] | None = None

    def values(self, features: Features | None = None) -> Mapping[str, str]:
        """List the legal values, other than expressions and guards.

        Args:
            features: The features that a harness may name; by default, those that are registered.

        Returns:
            Each value as it is written, in canonical order, with its meaning if that needs saying.
        """
        if self.choices is not None:
            return self.choices
        known = features or registered_features()
        return {name: _describe_feature(feature) for name, feature in known.menu.items()}

    def canonical(self, words: Sequence[str], features: Features | None = None) -> tuple[str, ...]:
        """Check some values, and put them in canonical form.

        Args:
            words: The values, as text.
            features: The features that a harness may name; by default, those that are registered.

        Returns:
            Each distinct value: the listed ones in the language's order, and then any expressions in alphabetical
            order. Guards keep the order that they have, because it matters.

        Raises:
            HarnessError: If a value is not legal.
        """
        listed = self.choices if self.choices is not None else (features or registered_features()).menu
        parsed = []
        for word in words:
            if word in listed:
                continue
            # Beside listed values, only an expression can be written out, and each has a dot.
            if self.written is None or (listed and "." not in word):
                raise HarnessError(f"{self.field} cannot be {word[:80]!r}; legal values: {', '.join(listed)}")
            try:
                parsed.append(str(self.written(word)))
            except SettingError as error:
                raise HarnessError(str(error)) from None
        if self.part != "GUARD":
            parsed.sort()
        chosen = [word for word in listed if word in words]
        return (*chosen, *dict.fromkeys(parsed))


def _describe_feature(feature: Feature) -> str:
    if feature.expressions:
        stream = feature.expressions[0].terms[0].about
        return f"{stream.meaning}; decayed at every time scale, on each side"
    if feature.name == ADVICE and feature.fitted:
        return "what each action should cost above the best allowed one, in bps, by a model fitted on earlier data"
    return "; ".join(slot.meaning for slot in feature.slots)


def _without_meanings(*values: object) -> dict[str, str]:
    return {str(value): "" for value in values}


_OFFSET_CHOICES = {offset: ACTION_MEANINGS[action] for offset, action in OFFSETS.items()}
_QUANTITY_CHOICES = {
    name: QUANTITY_MEANINGS[Quantity[name]]
    for name in ("SLICE", "HALF", "DOUBLE", "QUADRUPLE", "ALL", "NONE")
}
_DECIDE_CHOICES = {
    "DIRECT": "one constrained answer",
    "ANALYZE_THEN_CHOOSE": "an analysis, then a choice",
    "COMPARE_ACTIONS": "an estimate for each legal action, then a choice",
    "PROPOSE_CRITIQUE_REVISE": "a proposal, a critique and a revision",
}
_FEEDBACK_CHOICES = {
    "NONE": "",
    "LAST_OUTCOME": "the latest episode, with every figure",
    **{f"HISTORY {count}": f"the first action of the latest {count} episodes" for count in (10, 25, 50)},
}
_FEEDBACK_FIELD_CHOICES = {name: slot.meaning for name, slot in zip(PAST_FIELDS, PAST[1:], strict=True)}

_ALL_SETTINGS = (
    Setting(
        field="book_levels",
        part="OBSERVE",
        meaning="levels of the book shown, a side",
        choices=_without_meanings(1, 3, 5, 10),
    ),
    Setting(
        field="lookback",
        part="OBSERVE",
        meaning="events in the window of the features and of the raw events",
        choices=_without_meanings(10, 25, 50, 100, 500),
    ),
    Setting(
        field="raw_events",
        part="OBSERVE",
        meaning=f"whether the window's events are shown, the latest {RAW_EVENTS} at most",
        choices=_without_meanings("OFF", "ON"),
    ),
    Setting(
        field="features",
        part="AUGMENT",
        meaning="figures computed from the book and the window",
        choices=None,
        member="feature",
        written=Expression.parse,
    ),
    Setting(
        field="decide",
        part="DECIDE",
        meaning="how a language model deliberates",
        choices=_DECIDE_CHOICES,
    ),
    Setting(
        field="offsets",
        part="CONSTRAIN",
        meaning="the actions allowed, at least one",
        choices=_OFFSET_CHOICES,
        member="offset",
    ),
    Setting(
        field="quantities",
        part="CONSTRAIN",
        meaning="for a parent order, the children allowed at each offset; the fallback has the first",
        choices=_QUANTITY_CHOICES,
        member="quantity",
    ),
    Setting(
        field="fallback",
        part="CONSTRAIN",
        meaning="the allowed action that replaces any other answer",
        choices=_without_meanings(*OFFSETS),
    ),
    Setting(
        field="feedback",
        part="FEEDBACK",
        meaning="which finished episodes are shown",
        choices=_FEEDBACK_CHOICES,
    ),
    Setting(
        field="feedback_fields",
        part="FEEDBACK",
        meaning="what HISTORY adds for each",
        choices=_FEEDBACK_FIELD_CHOICES,
        member="feedback_field",
    ),
    Setting(
        field="guards",
        part="GUARD",
        meaning="reflexes, checked in order at the pace of the book",
        choices={},
        member="guard",
        written=Guard.parse,
    ),
)
SETTINGS = {setting.field: setting for setting in _ALL_SETTINGS}
"""The definition of each field of a harness, by the field's name."""


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """Make the JSON schema of an object that has exactly these properties."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
