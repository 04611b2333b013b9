"""The words in which actions are named: a price and, where a task kind has them, a quantity.

An action's number is its price plus ``PRICE_COUNT`` times its quantity. Besides the named quantities there are
*graded* ones, which run in fine steps from nothing to all that is left. Continuous actions are played as those.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import TypeAlias, TypeVar

from lob_gym.errors import SettingError

NO_ACTION = -1
"""What an agent gives when it has no valid answer. Like a forbidden action, it becomes the fallback."""
EARLIER_ACTIONS = 10
"""How many of its latest actions an agent is reminded of."""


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


LADDER_RUNGS = 3
"""A ladder has a rung at the best price, and one at each of the next two."""
RUNG_QUANTITIES = (Quantity.HALF, Quantity.SLICE, Quantity.DOUBLE, Quantity.QUADRUPLE)

LadderAction = IntEnum(  # type: ignore[misc]
    "LadderAction",
    {
        f"{child.name}_RUNGS_{quantity.name}": child + len(ParentAction) * (quantity - Quantity.NONE)
        for quantity in RUNG_QUANTITIES
        for child in ParentAction
    },
)
LadderAction.__doc__ = """A :class:`ParentAction` together with rungs of one quantity, as in ``CROSS_HALF_RUNGS_SLICE``.

Their numbers run from 48 to 239. :func:`with_rungs` gives each.
"""


class Quote(IntEnum):
    """Where a market maker quotes on one side. The prices are those of :class:`Action`, but a quote never crosses.

    Attributes:
        JOIN: Rest at the best price on that side.
        BEHIND_1: Rest 1 tick behind that price, or 1 half spread if the task's offsets are in parts of the spread.
        BEHIND_2: Rest 2 of them behind it.
        BEHIND_4: Rest 4 of them behind it.
        IMPROVE: Rest 1 tick inside the spread, if that is short of the mid. Otherwise this joins.
        MID: Rest at the nearest price that is short of the mid.
        NONE: Have no quote on that side.
        HOLD: Change nothing.
    """

    JOIN = 0
    BEHIND_1 = 1
    BEHIND_2 = 2
    BEHIND_4 = 3
    IMPROVE = 4
    MID = 5
    NONE = 6
    HOLD = 7


QUOTE_MEANINGS = {
    Quote.JOIN: "rest at the best price on that side",
    Quote.BEHIND_1: "rest 1 {offset} behind the best price on that side",
    Quote.BEHIND_2: "rest 2 {offset}s behind it",
    Quote.BEHIND_4: "rest 4 {offset}s behind it",
    Quote.IMPROVE: "rest 1 tick inside the spread, if that is short of the mid; otherwise the same as JOIN",
    Quote.MID: "rest at the nearest price that is short of the mid",
    Quote.NONE: "have no quote on that side",
    Quote.HOLD: "change nothing on that side",
}
"""Each has ``{offset}`` for what the task counts distances in."""


class QuoteAction(IntEnum):
    """A market maker's action, which is a :class:`Quote` for the bid and one for the ask, as in ``JOIN_BEHIND_1``.

    Its number is the bid's plus eight times the ask's.
    """

    JOIN_JOIN, BEHIND_1_JOIN, BEHIND_2_JOIN, BEHIND_4_JOIN = range(4)
    IMPROVE_JOIN, MID_JOIN, NONE_JOIN, HOLD_JOIN = range(4, 8)
    JOIN_BEHIND_1, BEHIND_1_BEHIND_1, BEHIND_2_BEHIND_1, BEHIND_4_BEHIND_1 = range(8, 12)
    IMPROVE_BEHIND_1, MID_BEHIND_1, NONE_BEHIND_1, HOLD_BEHIND_1 = range(12, 16)
    JOIN_BEHIND_2, BEHIND_1_BEHIND_2, BEHIND_2_BEHIND_2, BEHIND_4_BEHIND_2 = range(16, 20)
    IMPROVE_BEHIND_2, MID_BEHIND_2, NONE_BEHIND_2, HOLD_BEHIND_2 = range(20, 24)
    JOIN_BEHIND_4, BEHIND_1_BEHIND_4, BEHIND_2_BEHIND_4, BEHIND_4_BEHIND_4 = range(24, 28)
    IMPROVE_BEHIND_4, MID_BEHIND_4, NONE_BEHIND_4, HOLD_BEHIND_4 = range(28, 32)
    JOIN_IMPROVE, BEHIND_1_IMPROVE, BEHIND_2_IMPROVE, BEHIND_4_IMPROVE = range(32, 36)
    IMPROVE_IMPROVE, MID_IMPROVE, NONE_IMPROVE, HOLD_IMPROVE = range(36, 40)
    JOIN_MID, BEHIND_1_MID, BEHIND_2_MID, BEHIND_4_MID = range(40, 44)
    IMPROVE_MID, MID_MID, NONE_MID, HOLD_MID = range(44, 48)
    JOIN_NONE, BEHIND_1_NONE, BEHIND_2_NONE, BEHIND_4_NONE = range(48, 52)
    IMPROVE_NONE, MID_NONE, NONE_NONE, HOLD_NONE = range(52, 56)
    JOIN_HOLD, BEHIND_1_HOLD, BEHIND_2_HOLD, BEHIND_4_HOLD = range(56, 60)
    IMPROVE_HOLD, MID_HOLD, NONE_HOLD, HOLD_HOLD = range(60, 64)


NamedAction: TypeAlias = Action | ParentAction | LadderAction | QuoteAction
AnyAction = TypeVar("AnyAction", bound=int)

PRICE_COUNT = len(Action)
INSIDE = (Action.IMPROVE, Action.MID)
"""Only these can be priced inside the spread, and only while it is wider than a tick."""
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


def with_rungs(child: int, quantity: Quantity) -> ParentAction | LadderAction:
    """Give the action of a ladder, for a parent order with ``ladder=True``.

    Args:
        child: A :class:`ParentAction`, for the usual child. It may cross, or be ``JOIN_NONE`` for rungs alone.
        quantity: That of each rung: ``NONE``, ``HALF``, ``SLICE``, ``DOUBLE`` or ``QUADRUPLE``.

    Returns:
        The action. Without rungs it is ``child`` itself.

    Example:
        >>> from lob_gym import ParentAction, Quantity, with_rungs
        >>> with_rungs(ParentAction.CROSS_HALF, Quantity.SLICE)
        <LadderAction.CROSS_HALF_RUNGS_SLICE: 118>
    """
    if quantity == Quantity.NONE:
        return ParentAction(child)
    if quantity not in RUNG_QUANTITIES:
        raise SettingError("a rung's quantity is NONE, HALF, SLICE, DOUBLE or QUADRUPLE")
    return LadderAction(ParentAction(child) + len(ParentAction) * (quantity - Quantity.NONE))


def with_quotes(bid: Quote, ask: Quote) -> QuoteAction:
    """Give the action that has this bid and this ask."""
    return QuoteAction(bid + PRICE_COUNT * ask)


def quotes_of(action: int) -> tuple[Quote, Quote]:
    """Give the bid and the ask of a market maker's named action."""
    ask, bid = divmod(action, PRICE_COUNT)
    return Quote(bid), Quote(ask)


def distinct(action: int) -> int:
    """Give the lowest action that does the same as this one. A withdrawal has no price, and ``HOLD`` no quantity."""
    if action // PRICE_COUNT == Quantity.NONE:
        return PRICE_COUNT * Quantity.NONE
    return Action.HOLD if price_of(action) == Action.HOLD else action


def distinct_actions(actions: Sequence[AnyAction]) -> list[AnyAction]:
    """Leave out each action that does the same as an earlier one."""
    first_by_effect: dict[int, AnyAction] = {}
    for action in actions:
        first_by_effect.setdefault(distinct(action), action)
    return list(first_by_effect.values())
