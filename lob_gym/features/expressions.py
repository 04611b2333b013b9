"""Expressions: typed formulas over the book and its flows. Every operator looks back, so none can leak.

Each term is of one side of the book, ours (``SAME``) or the other (``OPPOSITE``), so one expression serves both a
buyer and a seller.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from lob_gym.errors import SettingError
from lob_gym.grammar import parse_rule

if TYPE_CHECKING:
    from lark import Tree

Unit = Literal["orders", "ticks", "trades"]
"""``orders`` is a quantity, as a multiple of our own order's size."""
SIDES = {"SAME": "our side", "OPPOSITE": "the other side"}
SCALES = (0.1, 0.5, 2.5, 12.0, 60.0)
"""The seconds over which a value can decay or change."""
MAX_EXPRESSIONS = 8
"""The most expressions that a view can show. Its banks do not count."""


class MarketVariable(NamedTuple):
    """The description of a stream or a book value, which a term reads.

    Attributes:
        unit: The unit of its values.
        meaning: What prompts and the reference say of it.
        of_trades: Whether it needs data that holds trades.
    """

    unit: Unit
    meaning: str
    of_trades: bool = False


STREAMS = {
    "MOVE": MarketVariable("ticks", "moves of the best price towards the other side"),
    "ORDER_FLOW": MarketVariable("orders", "quantity joining the best price, less that leaving it"),
    "TRADED": MarketVariable("orders", "displayed quantity that traded", of_trades=True),
    "HIDDEN": MarketVariable("orders", "quantity that traded unseen or elsewhere", of_trades=True),
    "TRADES": MarketVariable("trades", "trades", of_trades=True),
    "NET_ADDS": MarketVariable("orders", "quantity added, less that cancelled, at any price"),
}
"""Flows, to which each event adds an amount. A stream is read through ``DECAY``."""
BOOK_VALUES = {
    "SIZE": MarketVariable("orders", "quantity at the best price"),
    "DEPTH": MarketVariable("orders", "quantity at the best five prices"),
    "GAP": MarketVariable("ticks", "gap between the best price and the next"),
}
"""States of the book. A book value is read as it is, or through ``CHANGE``."""
USUAL_SECONDS = 120.0
USUAL_VALUES = {
    "USUAL_SIZE": MarketVariable("orders", "mean quantity at the best price over about two minutes"),
    "USUAL_SPREAD": MarketVariable("ticks", "mean spread over about two minutes"),
}
"""An instrument's own scales. The ``RATIO`` of a term to one of these means the same on any instrument."""
_VARIABLES = STREAMS | BOOK_VALUES | USUAL_VALUES

OPERATORS = {
    "DECAY": "DECAY(SIDE.STREAM, TIME): the stream's sum, in which an event fades by 1/e every TIME",
    "CHANGE": "CHANGE(SIDE.VALUE, TIME): a book value now, less what it was TIME ago",
    "DIFFERENCE": "DIFFERENCE(A, B): A - B, for two of the above in one unit",
    "RATIO": "RATIO(A, B): A / (1 + |B|), for any two of the above",
}
"""Each operator's form and meaning, as errors and the reference give them."""
PAIR_OPERATORS = ("DIFFERENCE", "RATIO")
"""The operators that combine two terms."""


@dataclass(frozen=True)
class Term:
    """A book value, the change in one, or a decayed stream.

    Attributes:
        side: One of ``SIDES``.
        source: One of ``STREAMS``, ``BOOK_VALUES`` or ``USUAL_VALUES``.
        seconds: The time of the decay or the change, from ``SCALES``. It is 0 for a book value as it is now.
    """

    side: str
    source: str
    seconds: float = 0.0

    def __post_init__(self) -> None:
        _require(self.side, SIDES, "a side")
        _require(self.source, _VARIABLES, "a stream or a book value")
        needs_time = self.seconds or self.source in STREAMS
        if needs_time and self.seconds not in SCALES:
            example = Term(self.side, self.source, 2.5)
            times = ", ".join(f"{seconds:g}s" for seconds in SCALES)
            raise SettingError(f"{self.source} needs a time, as in {example}; legal: {times}")

    @property
    def about(self) -> MarketVariable:
        """The description of its source."""
        return _VARIABLES[self.source]

    @property
    def meaning(self) -> str:
        """The term in words, for prompts."""
        variable = f"{self.about.meaning}, on {SIDES[self.side]}"
        if self.source in STREAMS:
            return f"{variable}, over about the last {self.seconds:g} s"
        if self.seconds:
            return f"the change over {self.seconds:g} s in the {variable}"
        return variable

    def __str__(self) -> str:
        name = f"{self.side}.{self.source}"
        if not self.seconds:
            return name
        operator = "DECAY" if self.source in STREAMS else "CHANGE"
        return f"{operator}({name}, {self.seconds:g}s)"


@dataclass(frozen=True)
class Expression:
    """One term, or the ``DIFFERENCE`` or ``RATIO`` of two. Its slot holds the asinh of its value.

    Attributes:
        terms: One term, or two.
        operator: One of ``PAIR_OPERATORS``, or empty for a single term.
    """

    terms: tuple[Term, ...]
    operator: str = ""

    def __post_init__(self) -> None:
        is_single = len(self.terms) == 1 and self.operator == ""
        is_pair = len(self.terms) == 2 and self.operator in PAIR_OPERATORS
        if not (is_single or is_pair):
            raise SettingError("an expression is one term, or the DIFFERENCE or RATIO of two")
        if is_pair and self.terms[0] == self.terms[1]:
            raise SettingError(f"{self} has the same term twice")
        units = {term.about.unit for term in self.terms}
        if self.operator == "DIFFERENCE" and len(units) > 1:
            raise SettingError(f"{self} takes {' from '.join(sorted(units))}; a RATIO may mix units")

    @property
    def unit(self) -> Unit | None:
        """The unit of its value, or ``None`` for a ratio."""
        return None if self.operator == "RATIO" else self.terms[0].about.unit

    @property
    def meaning(self) -> str:
        """The expression in words, for prompts."""
        separator = "; over one plus " if self.operator == "RATIO" else "; less "
        return separator.join(term.meaning for term in self.terms)

    def __str__(self) -> str:
        terms = ", ".join(str(term) for term in self.terms)
        return f"{self.operator}({terms})" if self.operator else terms

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str) -> Expression:
        """Read an expression.

        Args:
            text: The expression, in any letter case and with any spaces. Times are in ``s`` or ``ms``.

        Returns:
            The expression.

        Raises:
            SettingError: If the text is no legal expression.

        Example:
            >>> print(Expression.parse("decay(same.traded, 500 ms)"))
            DECAY(SAME.TRADED, 0.5s)
        """
        unspaced = "".join(text.split()).upper()
        tree = parse_rule("expression", unspaced)
        if tree is None:
            forms = "; ".join(OPERATORS.values())
            raise SettingError(f"{unspaced[:80]!r} is no expression; write SIDE.VALUE, or {forms}")
        if len(tree.children) == 1:
            return Expression((_read_term(tree.children[0]),))
        operator, first, second = tree.children
        return Expression((_read_term(first), _read_term(second)), str(operator))


def bank(stream: str) -> tuple[Expression, ...]:
    """List the expressions of a stream's bank: its decay at every time scale, for our side and then the other."""
    return tuple(Expression((Term(side, stream, seconds),)) for side in SIDES for seconds in SCALES)


def _read_term(tree: Tree[Any]) -> Term:
    words = [str(token) for token in tree.children]
    if tree.data == "plain_term":
        side, source = words
        return Term(side, source)
    operator, side, source, time, time_unit = words
    _require(source, STREAMS if operator == "DECAY" else BOOK_VALUES, f"what {operator} takes")
    seconds = float(time) / 1000 if time_unit == "MS" else float(time)
    return Term(side, source, seconds)


def _require(word: str, legal: Collection[str], role: str) -> None:
    if word not in legal:
        raise SettingError(f"{word[:40]!r} is not {role}; legal here: {', '.join(legal)}")
