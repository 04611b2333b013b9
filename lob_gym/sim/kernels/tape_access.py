"""How kernels read a tape, given its ``TAPE`` record. ``i`` is always the number of an event."""

from typing import Any, cast

import numpy as np

from lob_gym.data.layout import BOUNDS, EVENT, PRICE, SIZE, WIDE_EVENT
from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.layout import TAPE, UNBOUNDED
from lob_gym.sim.kernels.memory import array_at
from lob_gym.tick_grid import tick_above

_QUOTES_OFFSET = cast(Any, EVENT.fields)["bid"][1]
"""Where an event has its bid and then its ask. Indexing them spares a branch on the side, which is random."""


@inline
def half_of(sign: int) -> int:
    """Give the half of the book in which orders of this sign rest: 0 for bids and 1 for asks."""
    return (1 - sign) >> 1


@inline
def tape_of(config: Record, number: int) -> Record:
    """Give the record of one of the market's tapes."""
    return array_at(config.tapes, (config.tape_count,), TAPE)[np.uint64(number)]


@inline
def event_at(tape: Record, i: int) -> Record:
    """Give an event. Read its size with :func:`size_at`."""
    return array_at(tape.events + i * tape.event_bytes, (1,), EVENT)[0]


@inline
def size_at(tape: Record, i: int) -> int:
    """Give an event's size, whether the tape stores it in 32 bits or in 64."""
    if tape.wide:
        return int(array_at(tape.events + i * tape.event_bytes, (1,), WIDE_EVENT)[0].size)
    return int(event_at(tape, i).size)


@inline
def side_at(tape: Record, i: int, sign: int) -> int:
    """Give the address of one side of the book after an event, for :func:`level_of`."""
    return int(tape.book + (2 * i + half_of(sign)) * tape.side_bytes)


@inline
def level_of(wide: int, side: int, level: int) -> tuple[int, int]:
    """Give the unsigned price and the size at one of a tape's ``levels``, given whether that tape is ``wide``."""
    if wide:
        longs = array_at(side + 16 * level, (2,), np.int64)
        return int(longs[PRICE]), int(longs[SIZE])
    pair = array_at(side + 8 * level, (2,), np.int32)
    return int(np.int64(pair[PRICE])), int(np.int64(pair[SIZE]))


@inline
def quantity_of(tape: Record, shares: float) -> float:
    """Convert the tape's integer size units into the instrument's own."""
    return float(shares if tape.size_step == 1 else shares * tape.step_quantity / tape.step_units)


@inline
def tick_at(tape: Record, i: int) -> int:
    """Give the tick at the best bid, which is the one in which observations are given."""
    return tick_above(tape, event_at(tape, i).bid)


@inline
def bounds_at(tape: Record, sign: int, field: int, i: int) -> int:
    """Give the address of one of an event's price bounds. Those of later events follow it."""
    return int(tape.bounds + (BOUNDS * half_of(sign) + field) * tape.bound_bytes + 4 * i)


@inline
def bound_of(tape: Record, sign: int, field: int, i: int) -> int:
    """Give one of an event's price bounds."""
    return int(np.int64(array_at(bounds_at(tape, sign, field, i), (1,), np.int32)[0]))


@inline
def bucket_of(tape: Record, time_ns: int) -> int:
    """Give the bucket of the tape's clock into which a time falls."""
    return int(max(0, min((time_ns - tape.origin_ns) >> tape.shift, tape.buckets - 2)))


@inline
def index_at(tape: Record, time_ns: int) -> int:
    """Find the last event stamped at or before ``time_ns``, which must not precede the tape."""
    clock = array_at(tape.clock, (tape.buckets,), np.int32)
    bucket = bucket_of(tape, time_ns)
    low = min(clock[bucket], tape.count)
    high = min(clock[bucket + 1], tape.count)
    while low < high:
        middle = (low + high) >> 1
        if event_at(tape, middle).time <= time_ns:
            low = middle + 1
        else:
            high = middle
    return int(max(low - 1, 0))


@inline
def index_from(tape: Record, i: int, time_ns: int) -> int:
    """Do as :func:`index_at` does, without reading the clock if the answer is event ``i``, which is no later."""
    if i + 1 < tape.count and event_at(tape, i + 1).time > time_ns:
        return i
    return index_at(tape, time_ns)


@inline
def mid2_at(tape: Record, i: int) -> int:
    """Give twice the mid, which is an integer."""
    event = event_at(tape, i)
    return int(event.bid + event.ask)


@inline
def touch_at(tape: Record, i: int, sign: int) -> tuple[int, int]:
    """Give the near and the far touch, signed."""
    quotes = array_at(tape.events + i * tape.event_bytes + _QUOTES_OFFSET, (2,), np.int32)
    half = half_of(sign)
    return int(sign * quotes[np.uint64(half)]), int(sign * quotes[np.uint64(1 - half)])


@inline
def displayed(tape: Record, i: int, sign: int, price: int) -> int:
    """Count the shares shown at a signed price on the side of ``sign``; ``UNBOUNDED`` if the file is not that deep."""
    side = side_at(tape, i, sign)
    for level in range(tape.levels):
        shown_price, size = level_of(tape.wide, side, level)
        if sign * shown_price <= price or size == 0:
            return size if sign * shown_price == price else 0
    return UNBOUNDED


@inline
def traded_by(tape: Record, i: int) -> tuple[float, float]:
    """Give the shares that the tape has traded up to an event, and their value. ``tape.traded`` must be set."""
    totals = array_at(tape.traded + 16 * i, (2,), np.float64)
    return float(totals[0]), float(totals[1])
