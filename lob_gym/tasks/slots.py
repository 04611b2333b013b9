"""The names and meanings of the slots that every kind of task can show. A slot is one number of an observation."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

BOOK_LEVELS = 10
RAW_EVENTS = 25
HISTORY = 50
"""The most earlier episodes that feedback can show."""
SLOT_BOUND = 10_000.0
"""Every slot is clipped to plus or minus this."""


@dataclass(frozen=True)
class Slot:
    """One number of an observation.

    Attributes:
        name: In lower case.
        meaning: What prompts and the reference say of it.
        directional: Whether a feature's value is computed for a buyer, and negated for a seller.
    """

    name: str
    meaning: str
    directional: bool = False


OWN = (
    Slot("time_left", "fraction of the horizon that is left"),
    Slot("quantity_left", "fraction of the order that is still unfilled"),
    Slot("resting", "1 if an order of ours rests in the book"),
    Slot("order_offset", "ticks by which our order is behind the best price on our side"),
    Slot("queue_ahead", "ln(1 + shares ahead of our order); 16.1 if it is deeper than the data shows"),
    Slot("mid_move", "ticks that the mid has moved against us since arrival"),
)
LEVEL = (
    Slot("same_price", "a price on our side, in ticks from the mid (negative)"),
    Slot("same_size", "ln(1 + shares at that price)"),
    Slot("opposite_price", "a price on the other side, in ticks from the mid (positive)"),
    Slot("opposite_size", "ln(1 + shares at that price)"),
)
EVENT = (
    Slot("event_age", "ln(1 + milliseconds since the event)"),
    Slot("event_kind", "1 add, 2 cancel, 3 visible trade, 4 hidden trade, 0 other"),
    Slot("event_side", "1 if the resting order was on our side, -1 if on the other"),
    Slot("event_price", "its price in ticks from the mid; negative is towards our side"),
    Slot("event_size", "ln(1 + its shares)"),
)
PAST = (
    Slot("past_action", "1 + the number of that episode's first action; 0 if there is no such episode"),
    Slot("past_reward", "its total reward"),
    Slot("past_fill_ratio", "the fraction of it that filled passively"),
    Slot("past_time_to_fill", "seconds to its first passive fill; 0 if there was none"),
    Slot("past_signed_markout", "the mid's move in our favour 5 s after its passive fills, in bps"),
)
PAST_FIELDS = tuple(slot.name.removeprefix("past_").upper() for slot in PAST[1:])


@functools.cache
def numbered(group: tuple[Slot, ...], count: int) -> tuple[str, ...]:
    """Repeat a group's names ``count`` times. Number 1 is the best level, or the latest event or episode."""
    return tuple(f"{slot.name}_{number}" for number in range(1, count + 1) for slot in group)


def count_decisions_left(time_left: ArrayLike, decisions: int) -> NDArray[np.int64]:
    """Turn values of the slot ``time_left`` into counts of the decisions that are still to be made."""
    return np.asarray(np.rint(np.asarray(time_left, np.float64) * decisions), np.int64)


OWN_NAMES = tuple(slot.name for slot in OWN)
BARE_NAMES = OWN_NAMES + numbered(LEVEL, BOOK_LEVELS)
"""What an environment shows without a harness, before its task kind's own slots."""
FIXED_NAMES = BARE_NAMES + numbered(EVENT, RAW_EVENTS) + numbered(PAST, HISTORY)
"""The slots that a wrapper puts before those of the features."""
