"""The words in which actions are named: a price and, where a task kind has them, a quantity.

An action's number is its price plus ``PRICE_COUNT`` times its quantity. Besides the named quantities there are
*graded* ones, which run in fine steps from nothing to all that is left. Continuous actions are played as those.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import TypeAlias

NO_ACTION = -1
"""What an agent gives when it has no valid answer. Like a forbidden action, it becomes the fallback."""


class Action(IntEnum):
    """Where to price the order. Choosing the price at which it already rests keeps its place in the queue.

    Attributes:
        JOIN: Rest at the best price on our side.
        BEHIND_1: Rest 1 tick behind that price.
        BEHIND_2: Rest 2 ticks behind it.
        BEHIND_4: Rest 4 ticks behind it.
        IMPROVE: Rest 1 tick inside the spread. At a spread of 1 tick, this joins.
        MID: Rest half the spread, rounded down, inside it.
        CROSS: Take from the other side now.
        HOLD: Change nothing.
    """

    JOIN = 0
    BEHIND_1 = 1
    BEHIND_2 = 2
    BEHIND_4 = 3
    IMPROVE = 4
    MID = 5
    CROSS = 6
    HOLD = 7


ACTION_MEANINGS = {
    Action.JOIN: "rest at the best price on our side",
    Action.BEHIND_1: "rest 1 tick behind the best price on our side",
    Action.BEHIND_2: "rest 2 ticks behind the best price on our side",
    Action.BEHIND_4: "rest 4 ticks behind the best price on our side",
    Action.IMPROVE: "rest 1 tick inside the spread; the same as JOIN at a 1-tick spread",
    Action.MID: "rest half the spread, rounded down, inside it",
    Action.CROSS: "take from the other side now",
    Action.HOLD: "change nothing",
}


class Quantity(IntEnum):
    """The size of a parent order's child. A slice is what is left, divided by the decisions that are left.

    Attributes:
        ALL: All that is left.
        NONE: Nothing, which withdraws the child.
        HALF: Half a slice.
        SLICE: One slice.
        DOUBLE: Two slices.
        QUADRUPLE: Four slices.
    """

    ALL = 0
    NONE = 1
    HALF = 2
    SLICE = 3
    DOUBLE = 4
    QUADRUPLE = 5


QUANTITY_MEANINGS = {
    Quantity.ALL: "all that is left",
    Quantity.NONE: "nothing: withdraw the child",
    Quantity.HALF: "half a slice",
    Quantity.SLICE: "a slice: what is left, over the decisions left",
    Quantity.DOUBLE: "two slices",
    Quantity.QUADRUPLE: "four slices",
}


class ParentAction(IntEnum):
    """A parent order's action, which is an :class:`Action` and a :class:`Quantity`, as in ``JOIN_SLICE``.

    Its number is the price plus eight times the quantity.
    """

    JOIN_ALL, BEHIND_1_ALL, BEHIND_2_ALL, BEHIND_4_ALL = range(4)
    IMPROVE_ALL, MID_ALL, CROSS_ALL, HOLD_ALL = range(4, 8)
    JOIN_NONE, BEHIND_1_NONE, BEHIND_2_NONE, BEHIND_4_NONE = range(8, 12)
    IMPROVE_NONE, MID_NONE, CROSS_NONE, HOLD_NONE = range(12, 16)
    JOIN_HALF, BEHIND_1_HALF, BEHIND_2_HALF, BEHIND_4_HALF = range(16, 20)
    IMPROVE_HALF, MID_HALF, CROSS_HALF, HOLD_HALF = range(20, 24)
    JOIN_SLICE, BEHIND_1_SLICE, BEHIND_2_SLICE, BEHIND_4_SLICE = range(24, 28)
    IMPROVE_SLICE, MID_SLICE, CROSS_SLICE, HOLD_SLICE = range(28, 32)
    JOIN_DOUBLE, BEHIND_1_DOUBLE, BEHIND_2_DOUBLE, BEHIND_4_DOUBLE = range(32, 36)
    IMPROVE_DOUBLE, MID_DOUBLE, CROSS_DOUBLE, HOLD_DOUBLE = range(36, 40)
    JOIN_QUADRUPLE, BEHIND_1_QUADRUPLE, BEHIND_2_QUADRUPLE, BEHIND_4_QUADRUPLE = range(40, 44)
    IMPROVE_QUADRUPLE, MID_QUADRUPLE, CROSS_QUADRUPLE, HOLD_QUADRUPLE = range(44, 48)


NamedAction: TypeAlias = Action | ParentAction

PRICE_COUNT = len(Action)
QUANTITY_COUNT = len(Quantity)
FIRST_GRADE = 128
"""The number of the graded quantity that is nothing."""
GRADE_STEPS = 1950
"""Graded quantities take this many steps from nothing to a slice, and as many again from there to all."""
LAST_GRADE = FIRST_GRADE + 2 * GRADE_STEPS


def price_of(action: int) -> Action:
    """Give the price of a named or graded action."""
    return Action(action % PRICE_COUNT)


def quantity_of(action: int) -> Quantity | None:
    """Give an action's quantity, or ``None`` if that is graded and so has no name."""
    number = action // PRICE_COUNT
    return None if number >= FIRST_GRADE else Quantity(number)


def with_quantity(price: int, quantity: Quantity) -> ParentAction:
    """Give the action that has this price and this quantity."""
    return ParentAction(price + PRICE_COUNT * quantity)


def distinct(action: int) -> int:
    """Give the lowest action that does the same as this one. A withdrawal has no price, and ``HOLD`` no quantity."""
    if action // PRICE_COUNT == Quantity.NONE:
        return PRICE_COUNT * Quantity.NONE
    return Action.HOLD if price_of(action) == Action.HOLD else action


def distinct_actions(actions: Sequence[NamedAction]) -> list[NamedAction]:
    """Leave out each action that does the same as an earlier one."""
    first_by_effect: dict[int, NamedAction] = {}
    for action in actions:
        first_by_effect.setdefault(distinct(action), action)
    return list(first_by_effect.values())
