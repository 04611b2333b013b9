"""Asking for memory before it is needed. Nothing here changes a result.

Episodes fall at random on a tape, so on a long one most reads wait for main memory, and for a page-table walk.
Each read names the next (the clock, the events, the book), so a lane cannot overlap its own waits. Short loops
over several lanes overlap the walks, and each lane's step hides the wait for the next lane's events.
"""

import numpy as np

from lob_gym.data.layout import BOUNDS
from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.layout import ACTIONS, CROSS, TARIFFS
from lob_gym.sim.kernels.reading import (
    array_at,
    bounds_at,
    bucket_of,
    index_at,
    prefetch,
    side_at,
    tape_of,
)
from lob_gym.sim.kernels.vectors import BLOCK, LINE_BYTES

TOGETHER = 16
"""Lanes that wait at once. What they ask for must fit in the second-level cache."""
_MOST_SCANNED = 128


@inline
def _bucket(tape: Record, time_ns: int) -> tuple[int, int]:
    """The first and last event that can be the latest at a time, from the clock alone."""
    clock, bucket = array_at(tape.clock, (tape.buckets,), np.int32), bucket_of(tape, time_ns)
    return int(clock[bucket] - 1), int(clock[bucket + 1] - 1)


@inline
def _prefetch_clock(tape: Record, time_ns: int) -> None:
    prefetch(tape.clock + 4 * bucket_of(tape, time_ns))


@inline
def _prefetch_bucket(tape: Record, time_ns: int) -> None:
    first, last = _bucket(tape, time_ns)
    prefetch(tape.events + first * tape.event_bytes)
    prefetch(tape.events + last * tape.event_bytes)
    prefetch(side_at(tape, last, 1))


@inline
def _prefetch_side(tape: Record, i: int, sign: int) -> None:
    """Event ``i``, and one side of the book after it."""
    levels = side_at(tape, i, sign)
    prefetch(tape.events + i * tape.event_bytes)
    prefetch(levels)
    prefetch(levels + 48)


@inline
def prefetch_book(tape: Record, i: int) -> None:
    """The book after event ``i``: all of it, at ten levels."""
    for offset in (0, 64, 128, 159):
        prefetch(side_at(tape, i, 1) + offset)


@routine
def prefetch_starts(config: Record, lanes: Array) -> None:
    """The events at the start of each episode just drawn."""
    for lane in lanes:
        if lane.done:
            _prefetch_clock(tape_of(config, lane.tape), lane.start_ns)
    for lane in lanes:
        if lane.done:
            _prefetch_bucket(tape_of(config, lane.tape), lane.start_ns)


@routine
def prefetch_steps(config: Record, lanes: Array) -> None:
    """The events at both ends of each lane's next step."""
    for lane in lanes:
        tape = tape_of(config, lane.tape)
        _prefetch_clock(tape, lane.step_end_ns)
        _prefetch_side(tape, lane.cursor, lane.sign)
        prefetch(tape.events + (lane.cursor + 1) * tape.event_bytes)
        prefetch(lane.arrives_ns.ctypes.data)
        prefetch(lane.limit.ctypes.data)
        prefetch(lane.holds.ctypes.data)
        prefetch(lane.tariff_shares.ctypes.data)
        prefetch(lane.tariff_value.ctypes.data + 8 * (TARIFFS - 1))
        prefetch(lane.consumed_price.ctypes.data)
        prefetch(lane.consumed_size.ctypes.data)
    for lane in lanes:
        _prefetch_bucket(tape_of(config, lane.tape), lane.step_end_ns)


@inline
def prefetch_bounds(config: Record, lane: Record, action: int, half: int) -> None:
    """Half of the price bounds that the lane's next step will scan. Too many requests at once would wait."""
    if action % ACTIONS < CROSS:
        tape = tape_of(config, lane.tape)
        count = min(_bucket(tape, lane.step_end_ns)[1] - lane.cursor, _MOST_SCANNED)
        first = bounds_at(tape, lane.sign, half * BOUNDS // 2, lane.cursor)
        for address in range(first, first + 4 * (count + BLOCK), LINE_BYTES):
            prefetch(address)
            prefetch(address + tape.bound_bytes)


@inline
def prefetch_end(config: Record, lane: Record) -> None:
    """The book at the end of the lane's next step."""
    tape = tape_of(config, lane.tape)
    prefetch_book(tape, index_at(tape, lane.step_end_ns))
