"""A price-time matching engine that records what it does as LOBSTER-style messages and books."""

from typing import NamedTuple

import numpy as np

from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, PRICE, SIZE
from lob_gym.jit import Array, inline, routine

GRID = 8192
"""Prices that an order can have, in ticks."""

ORDER = np.dtype(
    [("price", np.int32), ("size", np.int32), ("half", np.int32), ("older", np.int32), ("newer", np.int32)]
)
LEVEL = np.dtype([("size", np.int32), ("orders", np.int32), ("first", np.int32), ("last", np.int32)])
STATE = np.dtype([("time", np.int64), ("events", np.int64), ("orders", np.int64), ("best", np.int64, 2)])
MESSAGE = np.dtype([(name, np.int64) for name in ("time", "kind", "order_id", "size", "price", "side")])
UNITS_PER_TICK = 100
LOWEST_TICK = 1000
"""The price, in ticks, of the grid's first place."""


class Engine(NamedTuple):
    """Order 0 is never used, so that 0 can end a queue."""

    state: Array
    orders: Array
    levels: Array
    messages: Array
    book: Array


def new_engine(events: int, levels: int) -> Engine:
    state = np.zeros(1, STATE)
    state["best"] = 0, GRID - 1
    return Engine(
        state,
        np.zeros(events + 1, ORDER),
        np.zeros((2, GRID), LEVEL),
        np.zeros(events, MESSAGE),
        np.zeros((events, 2, levels, 2), np.int32),
    )


@inline
def units(price: int) -> int:
    return (LOWEST_TICK + price) * UNITS_PER_TICK


@routine
def record(engine: Engine, kind: int, order: int, size: int, price_units: int, half: int) -> None:
    """Write one message and the book after it, unless the tape is full."""
    state = engine.state[0]
    row = state.events
    if row == len(engine.messages):
        return
    message = engine.messages[row]
    message.time, message.kind, message.order_id = state.time, kind, order
    message.size, message.price, message.side = size, price_units, 1 - 2 * half
    for shown in range(2):
        price, level = state.best[shown], 0
        while level < engine.book.shape[2] and 0 < price < GRID - 1:
            if engine.levels[shown, price].size > 0:
                engine.book[row, shown, level, PRICE] = units(price)
                engine.book[row, shown, level, SIZE] = engine.levels[shown, price].size
                level += 1
            price += 2 * shown - 1
    state.events += 1


@routine
def reduce(engine: Engine, kind: int, number: int, size: int) -> None:
    """Cancel or execute ``size`` shares of a resting order."""
    state, order = engine.state[0], engine.orders[number]
    level = engine.levels[order.half, order.price]
    order.size -= size
    level.size -= size
    if order.size == 0:
        level.orders -= 1
        if order.older:
            engine.orders[order.older].newer = order.newer
        else:
            level.first = order.newer
        if order.newer:
            engine.orders[order.newer].older = order.older
        else:
            level.last = order.older
        best = state.best[order.half]
        while 0 < best < GRID - 1 and engine.levels[order.half, best].size == 0:
            best += 2 * order.half - 1
        state.best[order.half] = best
    whole = kind == CANCEL and order.size == 0
    record(engine, DELETE if whole else kind, number, size, units(order.price), order.half)


@routine
def submit(engine: Engine, half: int, price: int, size: int, rests: bool) -> None:
    """Match a limit order against the other side, oldest first at each price. The rest may join the book."""
    state, sign = engine.state[0], 1 - 2 * half
    while size > 0 and sign * state.best[1 - half] <= sign * price:
        number = engine.levels[1 - half, state.best[1 - half]].first
        traded = min(size, engine.orders[number].size)
        reduce(engine, EXECUTE, number, traded)
        size -= traded
    if size == 0 or not rests or state.orders + 1 == len(engine.orders):
        return
    state.orders += 1
    number = state.orders
    order, level = engine.orders[number], engine.levels[half, price]
    order.price, order.size, order.half, order.older = price, size, half, level.last
    if level.last:
        engine.orders[level.last].newer = number
    else:
        level.first = number
    level.last = number
    level.size += size
    level.orders += 1
    if sign * price > sign * state.best[half]:
        state.best[half] = price
    record(engine, ADD, number, size, units(price), half)
