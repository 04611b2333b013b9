"""What both book builders keep: the price levels of each side in order, and the arrays of the tape."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import EVENT, PRICE, SIZE, WIDE_EVENT
from lob_gym.jit import Array, inline

LEVELS = 10
"""The depth of a tape that is built from a whole book."""
NONE = -(2**62)
"""Below every signed price."""
LOW, HIGH = 0, 1


class Ladder(NamedTuple):
    levels: Array
    """[half, place, PRICE | SIZE], with prices times the side's sign, rising: the best level is last."""
    ends: Array
    """[half, LOW | HIGH]: the places in use. They start in the middle, so that either end can give way."""


class Output(NamedTuple):
    events: NDArray[Any]
    order_ids: NDArray[np.int64]
    book: NDArray[Any]

    def take(self, rows: Any) -> "Output":
        # On arrays of records, ``take`` is several times as fast as indexing.
        return Output(*(array[rows] if isinstance(rows, slice) else array.take(rows, 0) for array in self))


def new_ladder(changes: int) -> Ladder:
    return Ladder(np.zeros((2, 2 * changes + 2, 2), np.int64), np.full((2, 2), changes + 1, np.int64))


def new_output(rows: int, depth: int, wide: bool) -> Output:
    """Pages that are never written cost nothing, so ``rows`` can be generous."""
    book = np.zeros((rows, 2, depth, 2), np.int64 if wide else np.int32)
    return Output(np.zeros(rows, WIDE_EVENT if wide else EVENT), np.zeros(rows, np.int64), book)


@inline
def depth_of(ladder: Ladder, half: int) -> int:
    return int(ladder.ends[half, HIGH] - ladder.ends[half, LOW])


@inline
def best(ladder: Ladder, half: int) -> int:
    return int(ladder.levels[half, ladder.ends[half, HIGH] - 1, PRICE]) if depth_of(ladder, half) else NONE


@inline
def clear(ladder: Ladder, half: int) -> None:
    ladder.ends[half, LOW] = ladder.ends[half, HIGH] = ladder.levels.shape[1] // 2


@inline
def place_of(ladder: Ladder, half: int, signed: int) -> int:
    """The place of the first level at this signed price or a better one."""
    low, count = ladder.ends[half, LOW], depth_of(ladder, half)
    while count > 1:  # a form of bisection that compiles without a branch
        step = count // 2
        low += step * (ladder.levels[half, np.uint64(low + step - 1), PRICE] < signed)
        count -= step
    return int(low + (count == 1 and ladder.levels[half, low, PRICE] < signed))


@inline
def size_at(ladder: Ladder, half: int, signed: int) -> int:
    at = place_of(ladder, half, signed)
    found = at < ladder.ends[half, HIGH] and ladder.levels[half, at, PRICE] == signed
    return int(ladder.levels[half, at, SIZE]) if found else 0


@inline
def slide(levels: Array, half: int, start: int, end: int, step: int) -> None:
    """Move the levels from ``start`` until ``end`` by one place, up or down."""
    for offset in range(end - start):
        at = start + offset if step < 0 else end - 1 - offset
        source, target = np.uint64(at), np.uint64(at + step)  # unsigned indexes are quicker
        levels[half, target, PRICE], levels[half, target, SIZE] = (
            levels[half, source, PRICE],
            levels[half, source, SIZE],
        )


@inline
def set_level(ladder: Ladder, half: int, signed: int, size: int) -> None:
    levels, at = ladder.levels, place_of(ladder, half, signed)
    low, high = ladder.ends[half, LOW], ladder.ends[half, HIGH]
    found, near_best = at < high and levels[half, at, PRICE] == signed, high - at <= at - low
    if size > 0:
        if not found and near_best:
            slide(levels, half, at, high, 1)
            ladder.ends[half, HIGH] += 1
        elif not found:
            slide(levels, half, low, at, -1)
            ladder.ends[half, LOW] -= 1
            at -= 1
        levels[half, at, PRICE], levels[half, at, SIZE] = signed, size
    elif found and near_best:
        slide(levels, half, at + 1, high, -1)
        ladder.ends[half, HIGH] -= 1
    elif found:
        slide(levels, half, low, at, 1)
        ladder.ends[half, LOW] += 1
