"""Asking for memory before it is needed. Nothing here changes a result.

Episodes fall at random on a tape, so on a long one most reads wait for main memory, and for a page-table walk.
Each read names the next (the clock, the events, the book), so a lane cannot overlap its own waits. Short loops
over several lanes overlap the walks, and each lane's step hides the wait for the next lane's events.
"""

import numpy as np

from lob_gym.data.layout import BOUNDS
from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.layout import CROSS
from lob_gym.sim.kernels.memory import LINE_BYTES, address_of, array_at, prefetch
from lob_gym.sim.kernels.simd import BLOCK
from lob_gym.sim.kernels.state import MESSAGE
from lob_gym.sim.kernels.tape_access import bounds_at, bucket_of, index_at, side_at, tape_of
from lob_gym.tasks.actions import PRICE_COUNT

GROUP = 16
"""The number of lanes that wait at once. What they ask for must fit in the second-level cache."""
_MOST_SCANNED = 128
_MESSAGE_BYTES = MESSAGE.itemsize


@inline
def _bucket_events(tape: Record, time_ns: int) -> tuple[int, int]:
    """Give the first and the last event that can be the latest at a time, from the clock alone."""
    clock = array_at(tape.clock, (tape.buckets,), np.int32)
    bucket = bucket_of(tape, time_ns)
    return int(clock[bucket] - 1), int(clock[bucket + 1] - 1)


@inline
def _prefetch_clock(tape: Record, time_ns: int) -> None:
    prefetch(tape.clock + 4 * bucket_of(tape, time_ns))


@inline
def _prefetch_bucket(tape: Record, time_ns: int) -> None:
    first, last = _bucket_events(tape, time_ns)
    prefetch(tape.events + first * tape.event_bytes)
    prefetch(tape.events + last * tape.event_bytes)
    prefetch(side_at(tape, last, 1))


@inline
def _prefetch_side(tape: Record, i: int, sign: int) -> None:
    """Ask for event ``i``, the next one, and one side of the book between them."""
    levels = side_at(tape, i, sign)
    prefetch(tape.events + i * tape.event_bytes)
    prefetch(tape.events + (i + 1) * tape.event_bytes)
    prefetch(levels)
    prefetch(levels + 48)


@inline
def prefetch_lane(lane: Record) -> None:
    """Ask for the parts of a lane's own record that nearly every step touches."""
    trader = lane.trader
    for offset in range(0, 7 * LINE_BYTES, LINE_BYTES):  # up to the end of the first order's place
        prefetch(address_of(trader) + offset)
    prefetch(address_of(trader.wire))
    prefetch(address_of(trader.wire.ring[0]) + _MESSAGE_BYTES - 1)
    prefetch(address_of(lane.book))
    prefetch(address_of(lane.book.sides[0].used.levels[0]))


@inline
def prefetch_book(tape: Record, i: int) -> None:
    """Ask for the book after event ``i``, which at ten levels takes 160 bytes."""
    for offset in (0, 64, 128, 159):
        prefetch(side_at(tape, i, 1) + offset)


@routine
def prefetch_starts(config: Record, lanes: Array) -> None:
    """Ask for the events at the start of each episode that has just been drawn."""
    for lane in lanes:
        if lane.trader.done:
            _prefetch_clock(tape_of(config, lane.book.tape), lane.trader.start_ns)
    for lane in lanes:
        if lane.trader.done:
            _prefetch_bucket(tape_of(config, lane.book.tape), lane.trader.start_ns)


@routine
def prefetch_steps(config: Record, lanes: Array) -> None:
    """Ask for each lane's record, and for the events at both ends of its next step."""
    for lane in lanes:
        tape = tape_of(config, lane.book.tape)
        _prefetch_clock(tape, lane.trader.step_known_ns)
        _prefetch_side(tape, lane.book.cursor, lane.trader.sign)
        prefetch_lane(lane)
    for lane in lanes:
        _prefetch_bucket(tape_of(config, lane.book.tape), lane.trader.step_known_ns)


@inline
def prefetch_bounds(config: Record, lane: Record, action: int, half: int) -> None:
    """Ask for half of the price bounds that a lane's next step will scan. Too many requests at once would wait."""
    if action % PRICE_COUNT < CROSS:
        tape = tape_of(config, lane.book.tape)
        cursor = lane.book.cursor
        count = min(_bucket_events(tape, lane.trader.step_known_ns)[1] - cursor, _MOST_SCANNED)
        first = bounds_at(tape, lane.trader.sign, half * BOUNDS // 2, cursor)
        for address in range(first, first + 4 * (count + BLOCK), LINE_BYTES):
            prefetch(address)
            prefetch(address + tape.bound_bytes)


@inline
def prefetch_end(config: Record, lane: Record) -> None:
    """Ask for the book at the end of a lane's next step."""
    tape = tape_of(config, lane.book.tape)
    prefetch_book(tape, index_at(tape, lane.trader.step_known_ns))
