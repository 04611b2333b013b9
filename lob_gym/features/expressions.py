"""Expressions: typed formulas over the book and its flows. Every operator looks back, so none can leak.

Everything is of one side of the book, ours (``SAME``) or the other (``OPPOSITE``), so a seller sees it mirrored.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lob_gym.errors import SettingError

Unit = Literal["orders", "ticks", "trades"]
SIDES = {"SAME": "our side", "OPPOSITE": "the other side"}
SCALES = (0.1, 0.5, 2.5, 12.0, 60.0)
"""The seconds over which a value can decay or change."""
MAX_EXPRESSIONS = 8
"""In one view, beside its banks."""


class Source(NamedTuple):
    unit: Unit
    """``orders`` is a quantity, as a multiple of our own order's size."""
    meaning: str
    of_trades: bool = False


STREAMS = {
    "MOVE": Source("ticks", "moves of the best price towards the other side"),
    "ORDER_FLOW": Source("orders", "quantity joining the best price, less that leaving it"),
    "TRADED": Source("orders", "displayed quantity that traded", True),
    "HIDDEN": Source("orders", "quantity that traded unseen or elsewhere", True),
    "TRADES": Source("trades", "trades", True),
    "NET_ADDS": Source("orders", "quantity added, less that cancelled, at any price"),
}
"""What happens at events. A stream is read through ``DECAY``."""
BOOK_VALUES = {
    "SIZE": Source("orders", "quantity at the best price"),
    "DEPTH": Source("orders", "quantity at the best five prices"),
    "GAP": Source("ticks", "gap between the best price and the next"),
}
OPERATORS = {
    "DECAY": "DECAY(SIDE.STREAM, TIME): the stream's sum, in which an event fades by 1/e every TIME",
    "CHANGE": "CHANGE(SIDE.VALUE, TIME): a book value now, less what it was TIME ago",
    "DIFFERENCE": "DIFFERENCE(A, B): A - B, for two of the above in one unit",
    "RATIO": "RATIO(A, B): A / (1 + |B|), for any two of the above",
}


@dataclass(frozen=True)
class Term:
    """A book value, its change over ``seconds``, or a stream decayed over them."""

    side: str
    source: str
    seconds: float = 0.0

    def __post_init__(self) -> None:
        _require(self.side, SIDES, "a side")
        _require(self.source, STREAMS | BOOK_VALUES, "a stream or a book value")
        if self.seconds not in SCALES and (self.seconds or self.source in STREAMS):
            times = ", ".join(f"{seconds:g}s" for seconds in SCALES)
            raise SettingError(
                f"{self.source} needs a time, as in {Term(self.side, self.source, 2.5)}; legal: {times}"
            )

    @property
    def about(self) -> Source:
        return (STREAMS | BOOK_VALUES)[self.source]

    @property
    def meaning(self) -> str:
        what = f"{self.about.meaning}, on {SIDES[self.side]}"
        if self.source in STREAMS:
            return f"{what}, over about the last {self.seconds:g} s"
        return f"the change over {self.seconds:g} s in the {what}" if self.seconds else what

    def __str__(self) -> str:
        name, operator = f"{self.side}.{self.source}", "DECAY" if self.source in STREAMS else "CHANGE"
        return f"{operator}({name}, {self.seconds:g}s)" if self.seconds else name


@dataclass(frozen=True)
class Expression:
    """One term, or the ``DIFFERENCE`` or ``RATIO`` of two. Its slot holds the asinh of its value."""

    terms: tuple[Term, ...]
    operator: str = ""

    def __post_init__(self) -> None:
        if len(self.terms) != 1 + bool(self.operator) or self.operator not in ("", "DIFFERENCE", "RATIO"):
            raise SettingError("an expression is one term, or the DIFFERENCE or RATIO of two")
        if len(set(self.terms)) < len(self.terms):
            raise SettingError(f"{self} has the same term twice")
        if self.operator == "DIFFERENCE" and len(units := {term.about.unit for term in self.terms}) > 1:
            raise SettingError(f"{self} takes {' from '.join(sorted(units))}; a RATIO may mix units")

    @property
    def unit(self) -> Unit | None:
        return None if self.operator == "RATIO" else self.terms[0].about.unit

    @property
    def meaning(self) -> str:
        joint = {"": "", "DIFFERENCE": "; less ", "RATIO": "; over one plus "}[self.operator]
        return joint.join(term.meaning for term in self.terms)

    def __str__(self) -> str:
        terms = ", ".join(map(str, self.terms))
        return f"{self.operator}({terms})" if self.operator else terms

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str) -> Expression:
        """Read an expression, in any letter case and with any spaces. Times are in ``s`` or ``ms``."""
        words = "".join(text.split()).upper()
        if pair := re.fullmatch(rf"(DIFFERENCE|RATIO)\(({_TERM}),({_TERM})\)", words):
            return Expression((_term(pair[2]), _term(pair[3])), pair[1])
        return Expression((_term(words),))


_TERM = r"\w+\.\w+|\w+\([^()]*\)"


def _term(words: str) -> Term:
    if plain := re.fullmatch(r"(\w+)\.(\w+)", words):
        return Term(plain[1], plain[2])
    if not (call := re.fullmatch(r"(DECAY|CHANGE)\((\w+)\.(\w+),(\d{0,6}\.?\d{1,6})(M?)S\)", words)):
        raise SettingError(
            f"{words[:80]!r} is no expression; write SIDE.VALUE, or {'; '.join(OPERATORS.values())}"
        )
    _require(call[3], STREAMS if call[1] == "DECAY" else BOOK_VALUES, f"what {call[1]} takes")
    return Term(call[2], call[3], float(call[4]) / (1000 if call[5] else 1))


def _require(word: str, legal: dict[str, str] | dict[str, Source], what: str) -> None:
    if word not in legal:
        raise SettingError(f"{word[:40]!r} is not {what}; legal here: {', '.join(legal)}")


def bank(stream: str) -> tuple[Expression, ...]:
    """A stream at every time scale, for both sides."""
    return tuple(Expression((Term(side, stream, seconds),)) for side in SIDES for seconds in SCALES)
