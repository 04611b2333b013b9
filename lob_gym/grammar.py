"""The grammar of expressions and guards, in Lark's notation. The harness language includes these rules.

The rules give only the shape of a text, which must be in capitals. ``Expression.parse`` and ``Guard.parse`` then
check each word, so that an error can list the words that are legal in its place.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from lark import Lark, Tree

Rule = Literal["expression", "guard"]

EXPRESSION_RULES = r"""
// As in RATIO(DECAY(SAME.TRADED,2.5S),OPPOSITE.SIZE). Spaces mean nothing, and are removed beforehand.
expression: _term | PAIR_OPERATOR "(" _term "," _term ")"
_term: plain_term | timed_term
plain_term: NAME "." NAME
timed_term: TIME_OPERATOR "(" NAME "." NAME "," TIME TIME_UNIT ")"

PAIR_OPERATOR.1: /(DIFFERENCE|RATIO)(?=\()/
TIME_OPERATOR.1: /(DECAY|CHANGE)(?=\()/
NAME: /\w+/
TIME: /\d{0,6}\.?\d{1,6}/
TIME_UNIT: "MS" | "S"
"""

GUARD_RULES = r"""
// As in WHEN IMBALANCE > 0.7 AND TIME_LEFT < 0.5 THEN CROSS HALF. An operand is a slot or an expression.
guard: _WHEN _clause (_AND _clause)* _THEN ACTION [QUANTITY]
_clause: condition | bad_condition
condition: OPERAND COMPARISON THRESHOLD

// This takes in whatever else stands in a condition's place, so that the error can quote it.
bad_condition: OPERAND | OPERAND? COMPARISON BAD_THRESHOLD?

_WHEN: /WHEN(?=\s)/
_AND: /AND(?=\s)/
_THEN: /THEN(?=\s)/

// The negative priorities let a keyword, or a word of a grammar that includes these rules, be tried first.
COMPARISON.-1: "<" | ">"
THRESHOLD.-1: /([-+]?\d{0,9}\.?\d{1,24}(E[-+]?\d\d?)?|\?)(?=\s+(AND|THEN)\s)/
ACTION.-1: /\w+/
OPERAND.-2: /[^\s<>]((?!\s(AND|THEN)\s)[^<>])*/
BAD_THRESHOLD.-2: /\S((?!\s(AND|THEN)\s).)*/s

// A quantity stands on the same line as its action.
QUANTITY.1: /[ \t]+\w+/

%ignore /\s+/
"""

_RULES = {"expression": EXPRESSION_RULES, "guard": GUARD_RULES}


def parse_rule(rule: Rule, text: str) -> Tree[Any] | None:
    """Parse a text as an expression or as a guard.

    Args:
        rule: The rule that the whole text must match.
        text: The text, in capitals.

    Returns:
        Lark's tree, or ``None`` if the text does not match.
    """
    from lark import UnexpectedInput

    try:
        return _build_parser(rule).parse(text)
    except UnexpectedInput:
        return None


@functools.cache
def _build_parser(rule: Rule) -> Lark:
    from lark import Lark  # an environment with no harness need not wait for this import

    return Lark(_RULES[rule], parser="lalr", start=rule)
