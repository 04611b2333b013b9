"""What is derived once per tape: the indexes that let the simulator skip most events, and the breaks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import (
    ADD,
    ASKS,
    AUCTION,
    BIDS,
    BOTTOM,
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
from lob_gym.jit import Array, inline, kernel

_SHORTEST_BREAK_NS = 60 * NS
_BREAK_IN_SILENCES = 50
_SET_ASIDE = 10
_ENOUGH_FOR_A_PACE = 200


@kernel
def carry_touch(events: Array, book: Array) -> None:
    """Stamp each event with the latest touch that was two-sided and not crossed.

    A hidden execution below the mid is taken to have hit a buyer, and one above it a seller.
    """
    bid = ask = 0
    for i in range(len(events)):
        quoted = (
            book[i, BIDS, 0, SIZE] > 0
            and book[i, ASKS, 0, SIZE] > 0
            and 0 < book[i, BIDS, 0, PRICE] < book[i, ASKS, 0, PRICE]
        )
        if quoted:
            bid, ask = book[i, BIDS, 0, PRICE], book[i, ASKS, 0, PRICE]
        event = events[i]
        event.bid, event.ask, event.quoted = bid, ask, quoted
        if event.kind == HIDDEN:
            event.side = np.sign(bid + ask - 2 * event.price) if bid else 0


@kernel
def link_births(events: Array, order_ids: Array, table: Array) -> None:
    """Point each event at the one that added its order.

    ``table`` is scratch space for open addressing: all -1, and a power of two above the number of adds.
    """
    mask = len(table) - 1
    for i in range(len(events)):
        event = events[i]
        event.born = -1
        if event.kind > EXECUTE:
            continue
        slot = np.int64((np.uint64(order_ids[i]) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & mask
        while table[slot] >= 0 and order_ids[table[slot]] != order_ids[i]:
            slot = (slot + 1) & mask
        if event.kind == ADD:
            table[slot] = i
        event.born = table[slot]


@inline
def _shrunk(before: Array, after: Array, sign: int) -> tuple[int, int]:
    """The range of signed prices, still in view, whose displayed size fell between two half-books."""
    low, high = TOP, BOTTOM
    levels = len(before)
    j = 0
    for k in range(levels):
        if before[k, SIZE] == 0:
            break
        price = sign * before[k, PRICE]
        while j < levels and after[j, SIZE] > 0 and sign * after[j, PRICE] > price:
            j += 1
        if j == levels:
            break
        if sign * after[j, PRICE] != price or after[j, SIZE] < before[k, SIZE]:
            low, high = min(low, price), max(high, price)
    return low, high


@inline
def _left(after: Array, sign: int, price: int) -> int:
    """The size at a signed price, or TOP - 1 if that is more or out of view."""
    for level in after:
        if sign * level[PRICE] <= price or level[SIZE] == 0:
            return int(min(level[SIZE], TOP - 1)) if sign * level[PRICE] == price else 0
    return TOP - 1


@kernel
def fill_bounds(events: Array, book: Array, bounds: Array) -> None:
    """Work out, for each side and event, which resting prices the event can matter to."""
    deepest = book.shape[2] - 1
    for i in range(len(events)):
        event = events[i]
        previous = max(i - 1, 0)
        for half in range(2):
            sign = 1 - 2 * half
            low, high = _shrunk(book[previous, half], book[i, half], sign)
            price = sign * event.price
            if event.side == sign and event.kind <= EXECUTE:
                low, high = min(low, price), TOP if event.kind == EXECUTE else max(high, price)
            elif event.side == -sign and (event.kind == ADD or event.kind == EXECUTE):
                low, high = min(low, price), TOP
            bounds[half, LOW, i], bounds[half, HIGH, i] = low, high
            left = _left(book[i, half], sign, low)
            bounds[half, LEFT, i] = left if low == high and left < TOP - 1 else ~left
            full = book[previous, half, deepest, SIZE] > 0
            bounds[half, FLOOR, i] = sign * book[previous, half, deepest, PRICE] if full else BOTTOM


def halted_at(events: NDArray[Any]) -> NDArray[np.bool_]:
    """The events during which trading is halted. A trade ends a halt whose resume row is missing."""
    kinds = np.ascontiguousarray(events["kind"])
    turns = np.flatnonzero((kinds == HALT) | (kinds == EXECUTE) | (kinds == AUCTION))
    halts = (kinds[turns] == HALT) & (events["price"][turns] != 1)
    return np.append(False, halts).repeat(np.diff(turns, prepend=0, append=len(events)))


def pace_of(gaps: NDArray[np.int64]) -> float:
    """The gap that a typical moment falls in: the median by length, with the longest few set aside.

    It is infinite if there are too few gaps to show a pace.
    """
    usual = np.sort(gaps[gaps > 0])[:-_SET_ASIDE]
    if len(usual) < _SET_ASIDE:
        return np.inf
    elapsed = np.cumsum(usual)
    return float(usual[np.searchsorted(elapsed, elapsed[-1] // 2)])


def find_breaks(times: NDArray[np.int64], open_ns: int, close_ns: int) -> NDArray[np.int64]:
    """Rows of [from, until): the silences in trading hours that the tape's own pace cannot explain.

    A tape of few events shows its pace poorly, so a break on it must be longer.
    """
    gaps = np.diff(np.clip(times, open_ns, close_ns)).astype(np.int64, copy=False)
    long = np.flatnonzero(gaps > _SHORTEST_BREAK_NS)
    if len(long):
        is_sparse = np.count_nonzero(gaps) - _SET_ASIDE < _ENOUGH_FOR_A_PACE
        shortest_ns = _SHORTEST_BREAK_NS * (10 if is_sparse else 1)
        long = long[gaps[long] > max(shortest_ns, _BREAK_IN_SILENCES * pace_of(gaps))]
    return np.column_stack([times[long] + 1, times[long + 1]])
