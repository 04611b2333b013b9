"""A harness: what an agent sees, how it deliberates, what it may do and what it remembers."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from harness_factory.language.parser import MAX_CHARACTERS, parse_fields
from harness_factory.language.spec import FORMAT, OFFSETS, SETTINGS, HarnessError, object_schema
from lob_gym import display
from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.files import write_text
from lob_gym.sim import BUILT_IN, Features, Quantity, Task, View, registered_features
from lob_gym.sim.guards import Guard
from lob_gym.tasks.actions import NamedAction, with_quantity
from lob_gym.tasks.slots import PAST_FIELDS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Harness:
    """What an agent sees, how it deliberates, what it may do and what it remembers.

    ``Harness()`` is the starting harness. Equal harnesses have the same text and the same hash.
    ``lob-gym harness reference`` lists each field's legal values.

    Args:
        book_levels: the levels shown, on each side.
        lookback: the number of events in a feature's window.
        raw_events: whether the window's latest events are shown.
        features: the names of those shown, and expressions.
        decide: how a language model deliberates.
        offsets, fallback: the actions allowed, and the one that replaces any other.
        feedback, feedback_fields: which finished episodes are shown, and which of their figures.
        guards: rules such as ``WHEN IMBALANCE > 0.7 THEN CROSS``, in order.
        quantities: for a parent order, the sizes of child allowed.
        known: the features that this harness and its mutations may name; by default, those registered.
    """

    book_levels: int = 1
    lookback: int = 10
    raw_events: bool = False
    features: tuple[str, ...] = ()
    decide: str = "DIRECT"
    offsets: tuple[str, ...] = ("0", "1", "2")
    fallback: str = "0"
    feedback: str = "NONE"
    feedback_fields: tuple[str, ...] = ()
    guards: tuple[str, ...] = ()
    quantities: tuple[str, ...] = ()
    known: InitVar[Features | None] = None

    def __post_init__(self, known: Features | None) -> None:
        object.__setattr__(self, "known", known)
        for field, setting in SETTINGS.items():
            words = setting.canonical(self.words(field), known)
            object.__setattr__(self, field, words if setting.member else value_of(field, words[0]))
        if self.fallback not in self.offsets:
            raise HarnessError(
                f"fallback {self.fallback} is not among the offsets [{', '.join(self.offsets)}]"
            )
        if self.feedback_fields and not self.feedback.startswith("HISTORY"):
            raise HarnessError("feedback fields need HISTORY")
        if self.guards or any("." in name for name in self.features):
            try:
                self.compile()
            except SettingError as error:
                raise HarnessError(str(error)) from None

    @property
    def feature_set(self) -> Features:
        return vars(self)["known"] or registered_features()

    def words(self, field: str) -> tuple[str, ...]:
        """A field's values, as the language writes them."""
        value = getattr(self, field)
        if isinstance(value, bool):
            return ("ON" if value else "OFF",)
        return tuple(map(str, value)) if isinstance(value, tuple | list | set | frozenset) else (str(value),)

    @classmethod
    def parse(cls, text: str, features: Features | None = None) -> Harness:
        """Read a harness. An error gives the line, the column and the legal values.

        Args:
            text: in the harness language.
            features: those that it may name; by default, those registered.
        """
        return cls(**parse_fields(text, features), known=features)

    @classmethod
    def load(cls, path: str | os.PathLike[str], features: Features | None = None) -> Harness:
        """As :meth:`parse`, from a file."""
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                return cls.parse(file.read(MAX_CHARACTERS + 1), features)
        except UnicodeDecodeError:
            raise HarnessError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except HarnessError as error:
            raise HarnessError(f"{path}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the canonical form, under a line that gives the format."""
        write_text(Path(path), f"# format {FORMAT}\n{self.text}\n")

    @property
    def text(self) -> str:
        """The canonical form."""
        return "\n".join(
            (
                f"OBSERVE   BOOK_LEVELS {self.book_levels} LOOKBACK {self.lookback}"
                + " RAW_EVENTS" * self.raw_events,
                f"AUGMENT   {' '.join(self.features) or 'NONE'}",
                f"DECIDE    {self.decide}",
                f"CONSTRAIN OFFSETS [{', '.join(self.offsets)}]"
                + f" QUANTITIES [{', '.join(self.quantities)}]" * bool(self.quantities)
                + f" FALLBACK {self.fallback}",
                *(f"GUARD     {guard}" for guard in self.guards),
                f"FEEDBACK  {' '.join((self.feedback, *self.feedback_fields))}",
            )
        )

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        """With the fields that differ from the starting harness's."""
        own = (one.name for one in dataclasses.fields(self) if getattr(self, one.name) != one.default)
        return f"Harness({', '.join(f'{name}={getattr(self, name)!r}' for name in own)})"

    def _repr_html_(self) -> str:
        return display.card(f"Harness {self.hash}", display.code(self.text))

    def plot(self) -> Figure:
        """A matplotlib figure of how much it shows of each kind of slot, and of the actions that it allows."""
        from harness_factory.language.drawing import figure_of  # matplotlib imports slowly

        return figure_of(self.compile(), f"Harness {self.hash}")

    @property
    def hash(self) -> str:
        """The harness's identity: the first 12 hex digits of the SHA-256 of its canonical form."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]

    @property
    def actions(self) -> tuple[NamedAction, ...]:
        """Those allowed: each offset, with each of any quantities."""
        return tuple(self.action(offset, one) for one in self.quantities or [None] for offset in self.offsets)

    @staticmethod
    def action(offset: str, quantity: str | None) -> NamedAction:
        return with_quantity(OFFSETS[offset], Quantity[quantity]) if quantity else OFFSETS[offset]

    def on(self, task: Task) -> Harness:
        """This harness, for a task. A parent order's quantities, if left unsaid, are all written out."""
        self.compile().on(task)
        return (
            dataclasses.replace(self, quantities=tuple(Quantity.__members__))
            if task.parent and not self.quantities
            else self
        )

    def compile(self) -> View:
        """The slots and actions that this harness selects."""
        last = self.feedback == "LAST_OUTCOME"
        return View(
            levels=self.book_levels,
            lookback=self.lookback,
            raw_events=self.raw_events,
            features=self.features,
            history=int(self.feedback.split()[1]) if self.feedback.startswith("HISTORY") else int(last),
            history_fields=PAST_FIELDS if last else self.feedback_fields,
            actions=self.actions,
            fallback=self.action(self.fallback, next(iter(self.quantities), None)),
            known=self.feature_set,
            guards=tuple(map(Guard.parse, self.guards)),
        )

    @staticmethod
    def json_schema() -> dict[str, Any]:
        """The JSON schema of a harness's fields, as ``dataclasses.asdict`` gives them."""
        properties = {}
        for field, setting in SETTINGS.items():
            one: dict[str, Any] = {"enum": [value_of(field, word) for word in setting.values()]}
            many = {"type": "array", "items": {"type": "string"} if setting.written else one}
            properties[field] = {"description": setting.meaning, **(many if setting.member else one)}
        return object_schema(properties)


HarnessLike: TypeAlias = Harness | str | os.PathLike[str]


def as_harness(harness: HarnessLike | None, features: Features | None = None) -> Harness:
    """A harness from itself, its text or its file; the starting harness from ``None``."""
    if harness is None:
        return Harness(known=features)
    if isinstance(harness, Harness):
        return Harness.parse(harness.text, features) if features else harness
    return Harness.parse(str(harness), features) if is_text(harness) else Harness.load(harness, features)


def is_text(harness: object) -> bool:
    """Whether this is a harness's text, and not the name of its file."""
    return isinstance(harness, str) and ("\n" in harness or "OBSERVE" in harness.upper().split())


def value_of(field: str, word: str) -> int | bool | str:
    """A legal word as the field's own type."""
    default = getattr(Harness, field)
    if isinstance(default, bool):
        return word == "ON"
    return int(word) if isinstance(default, int) else word


WIDE_HARNESS = Harness(book_levels=10, lookback=100, features=tuple(BUILT_IN), offsets=tuple(OFFSETS))
"""The default for training and comparing: the whole book, every built-in feature and every action."""


def wide_harness(tapes: Sequence[Tape]) -> Harness:
    """``WIDE_HARNESS``, less the features that need events which these tapes lack."""
    return dataclasses.replace(
        WIDE_HARNESS, features=tuple(name for name in BUILT_IN.offered(tapes) if name in BUILT_IN)
    )
