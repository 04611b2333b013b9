"""Matches orders by price and time, and records what it does as LOBSTER-style messages and books.

A price here is a place on a grid of ticks, unless its name says that it is in the tape's integer units.
"""

from typing import NamedTuple

import numpy as np

from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, PRICE, SIZE
from lob_gym.jit import Array, Record, inline, routine

GRID = 8192
"""The number of prices on the grid. The first and the last stand for an empty side."""
UNITS_PER_TICK = 100
_LOWEST_TICK = 1000
"""The price, in ticks, of the grid's first place."""

# Each queue is a doubly linked list of order numbers. Order 0 is never used, so that 0 can end a queue.
_ORDER = np.dtype(
    [("price", np.int32), ("size", np.int32), ("half", np.int32), ("older", np.int32), ("newer", np.int32)]
)
_LEVEL = np.dtype([("size", np.int32), ("order_count", np.int32), ("first", np.int32), ("last", np.int32)])
_STATE = np.dtype(
    [
        ("time", np.int64),
        ("event_count", np.int64),
        ("order_count", np.int64),
        ("best", np.int64, 2),
        ("planted", np.int64),
    ]
)
_MESSAGE = np.dtype(
    [(name, np.int64) for name in ("time", "kind", "order_id", "size", "price", "side", "planted")]
)


class Engine(NamedTuple):
    """The arrays of a matching engine.

    Attributes:
        state: One row with the time, the counts so far, each side's best price, and the planted signal.
        orders: Every order, by its number.
        levels: The queue at each [half, price].
        messages: The recorded events.
        book: The recorded book after each event.
    """

    state: Array
    orders: Array
    levels: Array
    messages: Array
    book: Array


def make_engine(max_events: int, levels: int) -> Engine:
    """Make an engine with an empty book, which records up to so many events and levels."""
    state = np.zeros(1, _STATE)
    state["best"] = 0, GRID - 1
    return Engine(
        state=state,
        orders=np.zeros(max_events + 1, _ORDER),
        levels=np.zeros((2, GRID), _LEVEL),
        messages=np.zeros(max_events, _MESSAGE),
        book=np.zeros((max_events, 2, levels, 2), np.int32),
    )


@inline
def to_price_units(price: int) -> int:
    """Convert a place on the grid to the tape's integer price units."""
    return (_LOWEST_TICK + price) * UNITS_PER_TICK


@routine
def record_event(
    engine: Engine, kind: int, order_number: int, size: int, price_units: int, half: int
) -> None:
    """Write one message and the book after it, unless the tape is full."""
    state = engine.state[0]
    row = state.event_count
    if row == len(engine.messages):
        return
    message = engine.messages[row]
    message.time = state.time
    message.kind = kind
    message.order_id = order_number
    message.size = size
    message.price = price_units
    message.side = 1 - 2 * half
    message.planted = state.planted
    for book_half in range(2):
        outwards = 2 * book_half - 1
        price = state.best[book_half]
        level = 0
        while level < engine.book.shape[2] and 0 < price < GRID - 1:
            if engine.levels[book_half, price].size > 0:
                engine.book[row, book_half, level, PRICE] = to_price_units(price)
                engine.book[row, book_half, level, SIZE] = engine.levels[book_half, price].size
                level += 1
            price += outwards
    state.event_count += 1


@inline
def _remove_from_queue(engine: Engine, order: Record, level: Record) -> None:
    """Unlink an emptied order from its level, and move its side's best price past any empty levels."""
    level.order_count -= 1
    if order.older:
        engine.orders[order.older].newer = order.newer
    else:
        level.first = order.newer
    if order.newer:
        engine.orders[order.newer].older = order.older
    else:
        level.last = order.older
    state = engine.state[0]
    best = state.best[order.half]
    while 0 < best < GRID - 1 and engine.levels[order.half, best].size == 0:
        best += 2 * order.half - 1
    state.best[order.half] = best


@routine
def reduce_order(engine: Engine, kind: int, order_number: int, size: int) -> None:
    """Take ``size`` shares off a resting order, as a ``CANCEL`` or an ``EXECUTE``."""
    order = engine.orders[order_number]
    level = engine.levels[order.half, order.price]
    order.size -= size
    level.size -= size
    if order.size == 0:
        _remove_from_queue(engine, order, level)
    is_deletion = kind == CANCEL and order.size == 0
    record_event(
        engine, DELETE if is_deletion else kind, order_number, size, to_price_units(order.price), order.half
    )


@routine
def submit_order(engine: Engine, half: int, price: int, size: int, may_rest: bool) -> None:
    """Match a limit order against the other side, oldest first at each price. What is left joins the book if it may."""
    state = engine.state[0]
    sign = 1 - 2 * half
    while size > 0 and sign * state.best[1 - half] <= sign * price:
        oldest = engine.levels[1 - half, state.best[1 - half]].first
        traded = min(size, engine.orders[oldest].size)
        reduce_order(engine, EXECUTE, oldest, traded)
        size -= traded
    if size == 0 or not may_rest or state.order_count + 1 == len(engine.orders):
        return

    state.order_count += 1
    number = state.order_count
    level = engine.levels[half, price]
    order = engine.orders[number]
    order.price = price
    order.size = size
    order.half = half
    order.older = level.last
    if level.last:
        engine.orders[level.last].newer = number
    else:
        level.first = number
    level.last = number
    level.size += size
    level.order_count += 1
    if sign * price > sign * state.best[half]:
        state.best[half] = price
    record_event(engine, ADD, number, size, to_price_units(price), half)
