"""Derives what a tape works out once: the indexes that let the simulator skip most events, and the pauses.

A *signed* price is a price times its side's sign (1 for bids, -1 for asks), so that higher is better on either side.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import (
    ADD,
    ASKS,
    AUCTION,
    BIDS,
    BOTTOM,
    BOUNDS,
    EXECUTE,
    FLOOR,
    HALT,
    HIDDEN,
    HIGH,
    LEFT,
    LOW,
    NS,
    PRICE,
    SIZE,
    TOP,
)
from lob_gym.jit import Array, Record, inline, kernel

_SHORTEST_SILENCE_NS = 60 * NS
_SILENCE_IN_PACES = 50
"""A gap is a silence only if it is this many times the tape's pace."""
_IGNORED_GAPS = 10
"""So many of the longest gaps do not count towards the pace."""
_ENOUGH_GAPS = 200


@kernel
def stamp_best_prices(events: Array, book: Array) -> None:
    """Stamp each event with the latest best bid and ask that were both there and not crossed.

    A hidden execution below the mid is taken to have hit a buyer, and one above it a seller.
    """
    bid = 0
    ask = 0
    for row in range(len(events)):
        bid, ask = stamp_event(events[row], book[row], bid, ask)


@inline
def stamp_event(event: Record, book: Array, bid: int, ask: int) -> tuple[int, int]:
    """Stamp one event, given the book after it and the last valid best prices. Return those after it."""
    is_quoted = (
        book[BIDS, 0, SIZE] > 0
        and book[ASKS, 0, SIZE] > 0
        and 0 < book[BIDS, 0, PRICE] < book[ASKS, 0, PRICE]
    )
    if is_quoted:
        bid = book[BIDS, 0, PRICE]
        ask = book[ASKS, 0, PRICE]
    event.bid = bid
    event.ask = ask
    event.quoted = is_quoted
    if event.kind == HIDDEN:
        event.side = np.sign(bid + ask - 2 * event.price) if bid else 0
    return bid, ask


def link_events_to_adds(events: NDArray[Any], order_ids: NDArray[np.int64]) -> None:
    """Set each event's ``born`` to the row of the event that added its order, or to -1."""
    adds = int(np.count_nonzero(events["kind"] == ADD))
    slots = 1 << (2 * adds).bit_length()
    _link_through_table(events, order_ids, np.full(slots, -1, np.int32))


@kernel
def _link_through_table(events: Array, order_ids: Array, table: Array) -> None:
    """Link the events through an open-addressing hash ``table``: all -1 at first, and a power of two long."""
    mask = len(table) - 1
    for row in range(len(events)):
        event = events[row]
        event.born = -1
        if event.kind > EXECUTE:
            continue
        hashed = np.uint64(order_ids[row]) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(hashed >> np.uint64(32)) & mask
        while table[slot] >= 0 and order_ids[table[slot]] != order_ids[row]:
            slot = (slot + 1) & mask
        if event.kind == ADD:
            table[slot] = row
        event.born = table[slot]


def compute_price_bounds(events: NDArray[Any], book: NDArray[Any]) -> NDArray[np.int32]:
    """Work out which resting prices each event can matter to, as :mod:`lob_gym.data.layout` describes."""
    bounds = np.empty((2, BOUNDS, len(events)), np.int32)
    _fill_price_bounds(events, book, bounds)
    return bounds


@inline
def _find_shrunk_prices(before: Array, after: Array, sign: int) -> tuple[int, int]:
    """Find the range of signed prices, still in view, whose displayed size fell between two states of one side."""
    low = TOP
    high = BOTTOM
    levels = len(before)
    new_level = 0
    for old_level in range(levels):
        if before[old_level, SIZE] == 0:
            break
        price = sign * before[old_level, PRICE]
        while new_level < levels and after[new_level, SIZE] > 0 and sign * after[new_level, PRICE] > price:
            new_level += 1
        if new_level == levels:
            break
        if sign * after[new_level, PRICE] != price or after[new_level, SIZE] < before[old_level, SIZE]:
            low = min(low, price)
            high = max(high, price)
    return low, high


@inline
def _find_size_left(after: Array, sign: int, price: int) -> int:
    """Find the size at a signed price, or ``TOP - 1`` if it is more than that or out of view."""
    for level in after:
        if sign * level[PRICE] <= price or level[SIZE] == 0:
            return int(min(level[SIZE], TOP - 1)) if sign * level[PRICE] == price else 0
    return TOP - 1


@kernel
def _fill_price_bounds(events: Array, book: Array, bounds: Array) -> None:
    deepest = book.shape[2] - 1
    for row in range(len(events)):
        event = events[row]
        previous = max(row - 1, 0)
        for half in range(2):
            sign = 1 - 2 * half
            low, high = _find_shrunk_prices(book[previous, half], book[row, half], sign)
            price = sign * event.price
            if event.side == sign and event.kind <= EXECUTE:
                low = min(low, price)
                high = TOP if event.kind == EXECUTE else max(high, price)
            elif event.side == -sign and (event.kind == ADD or event.kind == EXECUTE):
                low = min(low, price)
                high = TOP
            bounds[half, LOW, row] = low
            bounds[half, HIGH, row] = high
            size_left = _find_size_left(book[row, half], sign, low)
            bounds[half, LEFT, row] = size_left if low == high and size_left < TOP - 1 else ~size_left
            was_full = book[previous, half, deepest, SIZE] > 0
            bounds[half, FLOOR, row] = sign * book[previous, half, deepest, PRICE] if was_full else BOTTOM


def bucket_times(times_ns: NDArray[np.int64]) -> tuple[NDArray[np.int32], int]:
    """Index rising times by buckets of equal length. There are one or two buckets an event, so most hold none.

    Returns:
        The number of events before each bucket, and the base-2 logarithm of a bucket's length.
    """
    span_ns = int(times_ns[-1] - times_ns[0])
    shift = (span_ns // len(times_ns) // 2).bit_length()
    events_before = np.zeros((span_ns >> shift) + 2, np.int32)
    np.cumsum(np.bincount((times_ns - times_ns[0]) >> shift), out=events_before[1:], dtype=np.int32)
    return events_before, shift


def mark_halted(events: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the events during which trading is halted. A trade ends a halt whose resume row is missing."""
    kinds = np.ascontiguousarray(events["kind"])
    turning_rows = np.flatnonzero((kinds == HALT) | (kinds == EXECUTE) | (kinds == AUCTION))
    starts_halt = (kinds[turning_rows] == HALT) & (events["price"][turning_rows] != 1)
    run_lengths = np.diff(turning_rows, prepend=0, append=len(events))
    return np.append(False, starts_halt).repeat(run_lengths)


def measure_pace(gaps: NDArray[np.int64]) -> float:
    """Measure a stream's *pace*: the length of the gap that a typical moment falls in.

    That is the median gap, weighted by length, with the longest few left out. It is infinite if there are too few.
    """
    usual_gaps = np.sort(gaps[gaps > 0])[:-_IGNORED_GAPS]
    if len(usual_gaps) < _IGNORED_GAPS:
        return np.inf
    elapsed = np.cumsum(usual_gaps)
    return float(usual_gaps[np.searchsorted(elapsed, elapsed[-1] // 2)])


def find_silences(times_ns: NDArray[np.int64], open_ns: int, close_ns: int) -> NDArray[np.int64]:
    """Find the silences in trading hours that the tape's own pace cannot explain, as rows of [from, until)."""
    gaps_ns = np.diff(np.clip(times_ns, open_ns, close_ns)).astype(np.int64, copy=False)
    rows = np.flatnonzero(gaps_ns > _SHORTEST_SILENCE_NS)
    if len(rows):
        shortest_ns = _SHORTEST_SILENCE_NS
        if np.count_nonzero(gaps_ns) - _IGNORED_GAPS < _ENOUGH_GAPS:
            shortest_ns *= 10  # a tape of few events shows its pace poorly
        rows = rows[gaps_ns[rows] > max(shortest_ns, _SILENCE_IN_PACES * measure_pace(gaps_ns))]
    return np.column_stack([times_ns[rows] + 1, times_ns[rows + 1]])
