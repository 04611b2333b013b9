"""A harness: what an agent sees, how it deliberates, what it may do and what it remembers."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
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
from lob_gym.tasks.market_making import MARKET_MAKING
from lob_gym.tasks.slots import PAST_FIELDS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Harness:
    """What an agent sees, how it deliberates, what it may do and what it remembers.

    ``Harness()`` is the harness from which a search starts by default. A harness is immutable, and puts its fields
    in canonical form, so equal harnesses have the same text and the same hash. ``lob-gym harness reference`` lists
    each field's legal values.

    Args:
        book_levels: How many levels of the book are shown on each side.
        lookback: The number of events in a feature's window.
        raw_events: Whether the window's latest events are shown.
        features: The features that are shown, each by its name or as an expression.
        decide: How a language model deliberates. Other agents ignore it.
        offsets: The prices that are allowed: ticks behind the best price, ``IMPROVE``, ``MID``, ``CROSS`` or ``HOLD``.
        fallback: The one of ``offsets`` that replaces a forbidden or missing action.
        feedback: Which finished episodes are shown: ``NONE``, ``LAST_OUTCOME``, or ``HISTORY`` and a count.
        feedback_fields: Which figures of each episode ``HISTORY`` shows.
        guards: Rules that act between decisions, such as ``WHEN IMBALANCE > 0.7 THEN CROSS``. The first that holds
            is played.
        quantities: For a parent order, the sizes of child that are allowed. With none, all are.
        quoting: Whether it is a market maker's, whose offsets serve both sides. Its text then calls them ``QUOTES``.
        known: The features that this harness and its mutations may name; by default, those that are registered.

    Raises:
        HarnessError: If a value is not legal.

    Example:
        >>> from harness_factory import Harness
        >>> harness = Harness(features=("IMBALANCE",), guards=("when imbalance > 0.7 then cross",))
        >>> print(harness)
        OBSERVE   BOOK_LEVELS 1 LOOKBACK 10
        AUGMENT   IMBALANCE
        DECIDE    DIRECT
        CONSTRAIN OFFSETS [0, 1, 2] FALLBACK 0
        GUARD     WHEN IMBALANCE > 0.7 THEN CROSS
        FEEDBACK  NONE
        >>> Harness.parse(harness.text) == harness
        True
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
    quoting: bool = False
    known: InitVar[Features | None] = None

    def __post_init__(self, known: Features | None) -> None:
        object.__setattr__(self, "known", known)
        for field, setting in SETTINGS.items():
            words = setting.canonical(self.words(field), known)
            value = words if setting.member else _convert_word(field, words[0])
            object.__setattr__(self, field, value)

        if self.fallback not in self.offsets:
            raise HarnessError(
                f"fallback {self.fallback} is not among the offsets [{', '.join(self.offsets)}]"
            )
        if self.quoting and ("CROSS" in self.offsets or self.quantities):
            raise HarnessError("a quote never crosses, and has no quantity")
        if self.feedback_fields and not self.feedback.startswith("HISTORY"):
            raise HarnessError("feedback fields need HISTORY")
        has_expressions = any("." in name for name in self.features)
        if self.guards or has_expressions:
            try:
                self.compile()  # a view checks their number, and what the guards read
            except SettingError as error:
                raise HarnessError(str(error)) from None

    @property
    def feature_set(self) -> Features:
        """The features that this harness and its mutations may name."""
        return vars(self)["known"] or registered_features()

    def words(self, field: str) -> tuple[str, ...]:
        """Give a field's values as the language writes them.

        Args:
            field: The field's name.

        Returns:
            A word for each value. That of ``raw_events`` is ``ON`` or ``OFF``.
        """
        value = getattr(self, field)
        if isinstance(value, bool):
            return ("ON" if value else "OFF",)
        if isinstance(value, tuple | list | set | frozenset):
            return tuple(map(str, value))
        return (str(value),)

    @classmethod
    def parse(cls, text: str, features: Features | None = None) -> Harness:
        """Read a harness from text.

        Args:
            text: A harness in the harness language.
            features: The features that it may name; by default, those that are registered.

        Returns:
            The harness.

        Raises:
            HarnessError: If the text is not legal. The message gives the line, the column and the legal values.

        Example:
            >>> Harness.parse('''
            ...     observe book_levels 3 lookback 10
            ...     decide direct
            ...     constrain offsets [0, cross] fallback 0
            ...     feedback none
            ... ''')
            Harness(book_levels=3, offsets=('0', 'CROSS'))
        """
        return cls(**parse_fields(text, features), known=features)

    @classmethod
    def load(cls, path: str | os.PathLike[str], features: Features | None = None) -> Harness:
        """Read a harness from a file.

        Args:
            path: A UTF-8 file in the harness language.
            features: The features that it may name; by default, those that are registered.

        Returns:
            The harness.

        Raises:
            HarnessError: If the file is not UTF-8, or its text is not legal.
        """
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                return cls.parse(file.read(MAX_CHARACTERS + 1), features)
        except UnicodeDecodeError:
            raise HarnessError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except HarnessError as error:
            raise HarnessError(f"{path}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the canonical text to a file, under a comment that gives the language's version.

        Args:
            path: The file, which is replaced if it exists.
        """
        write_text(Path(path), f"# format {FORMAT}\n{self.text}\n")

    @property
    def text(self) -> str:
        """The harness in the harness language, in canonical form."""
        observe = f"BOOK_LEVELS {self.book_levels} LOOKBACK {self.lookback}"
        if self.raw_events:
            observe += " RAW_EVENTS"
        constrain = f"{'QUOTES' if self.quoting else 'OFFSETS'} [{', '.join(self.offsets)}]"
        if self.quantities:
            constrain += f" QUANTITIES [{', '.join(self.quantities)}]"
        lines = [
            f"OBSERVE   {observe}",
            f"AUGMENT   {' '.join(self.features) or 'NONE'}",
            f"DECIDE    {self.decide}",
            f"CONSTRAIN {constrain} FALLBACK {self.fallback}",
            *(f"GUARD     {guard}" for guard in self.guards),
            f"FEEDBACK  {' '.join((self.feedback, *self.feedback_fields))}",
        ]
        return "\n".join(lines)

    @property
    def hash(self) -> str:
        """The harness's identity: the first 12 hex digits of the SHA-256 of its canonical text."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        """Show only the fields that differ from their defaults."""
        arguments = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value != field.default:
                arguments.append(f"{field.name}={value!r}")
        return f"Harness({', '.join(arguments)})"

    def _repr_html_(self) -> str:
        return display.card(f"Harness {self.hash}", display.code(self.text))

    def plot(self) -> Figure:
        """Draw how many slots of each kind the harness shows, beside its actions and guards.

        Returns:
            A matplotlib figure.
        """
        from harness_factory.language.drawing import draw_view  # matplotlib imports slowly

        return draw_view(self.compile(), f"Harness {self.hash}")

    @property
    def actions(self) -> tuple[NamedAction, ...]:
        """The actions that are allowed."""
        return self.actions_at(self.offsets)

    def actions_at(self, offsets: Iterable[str]) -> tuple[NamedAction, ...]:
        """List the actions that the harness would allow if it had these offsets.

        Args:
            offsets: Offsets, as the language writes them.

        Returns:
            Each offset's price, with each of the harness's quantities if it has any. For a market maker, each pair.
        """
        prices = [OFFSETS[offset] for offset in offsets]
        if self.quoting:
            return MARKET_MAKING.actions_at(prices)
        if not self.quantities:
            return tuple(prices)
        return tuple(with_quantity(price, Quantity[name]) for name in self.quantities for price in prices)

    def on(self, task: Task) -> Harness:
        """Fit the harness to a task.

        Args:
            task: The task that will be played.

        Returns:
            The harness. If it names no quantities, it lists all those that the task has. For a market maker, its
            offsets become quotes, of which ``CROSS`` is none.

        Raises:
            SettingError: If it names quantities or slots that the task does not have.
        """
        self.compile().on(task)  # this refuses a harness that does not suit the task
        if task.quoting and not self.quoting:
            offsets = tuple(offset for offset in self.offsets if offset != "CROSS" or offset == self.fallback)
            return dataclasses.replace(self, offsets=offsets, quoting=True)
        if self.quantities or not task.kind.quantities:
            return self
        return dataclasses.replace(self, quantities=tuple(quantity.name for quantity in task.kind.quantities))

    def compile(self) -> View:
        """Translate the harness into the simulator's terms.

        Returns:
            A view, with the slots that are shown, the actions that are allowed and the guards.

        Example:
            >>> Harness(features=("SPREAD",)).compile().shown[-2:]
            ('spread', 'spread_excess')
        """
        history = 0
        history_fields = self.feedback_fields
        if self.feedback == "LAST_OUTCOME":
            history = 1
            history_fields = PAST_FIELDS
        elif self.feedback.startswith("HISTORY"):
            history = int(self.feedback.split()[1])
        return View(
            levels=self.book_levels,
            lookback=self.lookback,
            raw_events=self.raw_events,
            features=self.features,
            history=history,
            history_fields=history_fields,
            actions=self.actions,
            fallback=self.actions_at([self.fallback])[0],
            known=self.feature_set,
            guards=tuple(map(Guard.parse, self.guards)),
        )

    @staticmethod
    def json_schema() -> dict[str, Any]:
        """Describe the fields of a harness, as ``dataclasses.asdict`` gives them.

        Returns:
            A JSON schema.
        """
        properties = {}
        for field, setting in SETTINGS.items():
            schema: dict[str, Any] = {"enum": [_convert_word(field, word) for word in setting.values()]}
            if setting.written:
                schema = {"type": "string"}
            if setting.member:
                schema = {"type": "array", "items": schema}
            properties[field] = {"description": setting.meaning, **schema}
        properties["quoting"] = {"description": "whether it is a market maker's", "type": "boolean"}
        return object_schema(properties)


HarnessLike: TypeAlias = Harness | str | os.PathLike[str]
"""A harness, its text, or the path of its file."""


def as_harness(harness: HarnessLike | None, features: Features | None = None) -> Harness:
    """Turn a user's argument into a harness.

    Args:
        harness: A harness, its text or its file; or ``None`` for ``Harness()``.
        features: The features that it may name. By default, a ``Harness`` keeps its own set, and text may name
            those that are registered.

    Returns:
        The harness.
    """
    if harness is None:
        return Harness(known=features)
    if isinstance(harness, Harness):
        return Harness.parse(harness.text, features) if features else harness
    if is_text(harness):
        return Harness.parse(str(harness), features)
    return Harness.load(harness, features)


def is_text(harness: object) -> bool:
    """Tell whether this is a harness's text, rather than the name of its file."""
    return isinstance(harness, str) and ("\n" in harness or "OBSERVE" in harness.upper().split())


def _convert_word(field: str, word: str) -> int | bool | str:
    """Convert a legal word to the type that its field has in ``Harness``."""
    default = getattr(Harness, field)
    if isinstance(default, bool):
        return word == "ON"
    return int(word) if isinstance(default, int) else word


WIDE_HARNESS = Harness(book_levels=10, lookback=100, features=tuple(BUILT_IN), offsets=tuple(OFFSETS))
"""The default for training and comparing: the whole book, every built-in feature and every action."""


def wide_harness(tapes: Sequence[Tape]) -> Harness:
    """Give ``WIDE_HARNESS`` without the features that need events which these tapes lack."""
    features = tuple(name for name in BUILT_IN.offered(tapes) if name in BUILT_IN)
    return dataclasses.replace(WIDE_HARNESS, features=features)
