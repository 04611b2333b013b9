"""Holds what both book builders keep: the *ladder* of each side's price levels in order, and the tape's arrays.

The ladder stores *signed* prices: a price times its side's sign, so that higher is better on either side.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import EVENT, PRICE, SIZE, WIDE_EVENT
from lob_gym.jit import Array, inline

TAPE_LEVELS = 10
"""The depth of a tape that is built from a whole book."""
NO_PRICE = -(2**62)
"""A value below every signed price."""
START = 0
END = 1


class Ladder(NamedTuple):
    """Every known price level of both sides.

    Attributes:
        levels: An array of [half, place, PRICE | SIZE]. Signed prices rise with the place, so the best level is last.
        used: An array of [half, START | END], for the places in use. They begin in the middle, so that either end can
            give way.
    """

    levels: Array
    used: Array


class TapeArrays(NamedTuple):
    """A tape's events, their order ids, the book after each and their receive times, before they are indexed."""

    events: NDArray[Any]
    order_ids: NDArray[np.int64]
    book: NDArray[Any]
    received_ns: NDArray[np.int64]

    def take(self, rows: Any) -> "TapeArrays":
        """Select events by a slice, or by an array of their rows."""
        if isinstance(rows, slice):
            return TapeArrays(*(array[rows] for array in self))
        # On arrays of records, ``take`` is several times as fast as indexing.
        return TapeArrays(*(array.take(rows, 0) for array in self))


class RebuiltBook(NamedTuple):
    """What replaying a day's records gives.

    Attributes:
        arrays: The tape's arrays.
        closing_book: The book at the end, as records from which the next day can start.
    """

    arrays: TapeArrays
    closing_book: NDArray[Any]


def make_ladder(max_changes: int) -> Ladder:
    """Make an empty ladder with room for this many new levels at either end."""
    levels = np.zeros((2, 2 * max_changes + 2, 2), np.int64)
    used = np.full((2, 2), max_changes + 1, np.int64)
    return Ladder(levels, used)


def make_tape_arrays(rows: int, depth: int, is_wide: bool) -> TapeArrays:
    """Make empty arrays, with 64-bit sizes if ``is_wide``. Pages that are never written cost nothing."""
    events = np.zeros(rows, WIDE_EVENT if is_wide else EVENT)
    book = np.zeros((rows, 2, depth, 2), np.int64 if is_wide else np.int32)
    return TapeArrays(events, np.zeros(rows, np.int64), book, np.zeros(rows, np.int64))


@inline
def count_levels(ladder: Ladder, half: int) -> int:
    """Count the levels on one side."""
    return int(ladder.used[half, END] - ladder.used[half, START])


@inline
def get_best_price(ladder: Ladder, half: int) -> int:
    """Return the best signed price on one side, or ``NO_PRICE`` if that side is empty."""
    if count_levels(ladder, half):
        return int(ladder.levels[half, ladder.used[half, END] - 1, PRICE])
    return NO_PRICE


@inline
def clear_side(ladder: Ladder, half: int) -> None:
    """Remove all the levels of one side."""
    middle = ladder.levels.shape[1] // 2
    ladder.used[half, START] = middle
    ladder.used[half, END] = middle


@inline
def find_place(ladder: Ladder, half: int, signed_price: int) -> int:
    """Find the place of the first level at this signed price or a better one."""
    low = ladder.used[half, START]
    count = count_levels(ladder, half)
    while count > 1:  # a form of bisection that compiles without a branch
        step = count // 2
        low += step * (ladder.levels[half, np.uint64(low + step - 1), PRICE] < signed_price)
        count -= step
    return int(low + (count == 1 and ladder.levels[half, low, PRICE] < signed_price))


@inline
def find_size(ladder: Ladder, half: int, signed_price: int) -> int:
    """Find the size at a signed price, which is 0 if there is no such level."""
    place = find_place(ladder, half, signed_price)
    exists = place < ladder.used[half, END] and ladder.levels[half, place, PRICE] == signed_price
    return int(ladder.levels[half, place, SIZE]) if exists else 0


@inline
def shift_levels(levels: Array, half: int, start: int, end: int, step: int) -> None:
    """Move the levels from ``start`` until ``end`` by one place: up if ``step`` is 1, and down if it is -1."""
    for offset in range(end - start):
        place = start + offset if step < 0 else end - 1 - offset
        source = np.uint64(place)  # unsigned indexes are quicker
        target = np.uint64(place + step)
        price = levels[half, source, PRICE]
        size = levels[half, source, SIZE]
        levels[half, target, PRICE] = price
        levels[half, target, SIZE] = size


@inline
def set_level(ladder: Ladder, half: int, signed_price: int, size: int) -> None:
    """Set the size at a signed price, which adds or removes the level as needed. The nearer end of the side moves."""
    levels = ladder.levels
    place = find_place(ladder, half, signed_price)
    start = ladder.used[half, START]
    end = ladder.used[half, END]
    exists = place < end and levels[half, place, PRICE] == signed_price
    is_near_best = end - place <= place - start
    if size > 0:
        if not exists and is_near_best:
            shift_levels(levels, half, place, end, 1)
            ladder.used[half, END] += 1
        elif not exists:
            shift_levels(levels, half, start, place, -1)
            ladder.used[half, START] -= 1
            place -= 1
        levels[half, place, PRICE] = signed_price
        levels[half, place, SIZE] = size
    elif exists and is_near_best:
        shift_levels(levels, half, place + 1, end, -1)
        ladder.used[half, END] -= 1
    elif exists:
        shift_levels(levels, half, start, place, 1)
        ladder.used[half, START] += 1
