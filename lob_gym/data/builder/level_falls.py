"""Pairs trades with the falls in a book's levels that they may have caused.

A *volume* is all that traded at one time and price. A *fall* is the size that a level lost at one time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import CANCEL, DELETE

_MOST_SAMPLED = 4000
_TIME_BITS = 48
"""A time within a day and a half, either side of midnight, fits in this many bits."""


class Amounts(NamedTuple):
    """Columns of volumes or of falls, in time order and in a tape's integer units."""

    time_ns: NDArray[np.int64]
    price: NDArray[np.int64]
    size: NDArray[np.int64]

    def take(self, rows: Any) -> "Amounts":
        """Select rows by any numpy index."""
        return Amounts(self.time_ns[rows], self.price[rows], self.size[rows])

    def sample(self) -> "Amounts":
        """Select some thousands of rows at most, evenly spread."""
        return self.take(slice(None, None, len(self.size) // _MOST_SAMPLED + 1))


class Pairs(NamedTuple):
    """Candidate pairs of a volume and the fall that it may have caused.

    Attributes:
        volume_row: The row of each pair's volume.
        fall_row: The row of each pair's fall.
        weight: One over the number of falls that the volume could be paired with, so that rare matches count most.
    """

    volume_row: NDArray[np.intp]
    fall_row: NDArray[np.intp]
    weight: NDArray[np.float64]


def extract_falls(changes: NDArray[Any]) -> Amounts:
    """List the falls among the events of a book that was replayed without its trades."""
    rows = np.flatnonzero((changes["kind"] == CANCEL) | (changes["kind"] == DELETE))
    return Amounts(*(changes[name][rows].astype(np.int64) for name in ("time", "price", "size")))


def sum_volumes(trades: NDArray[Any]) -> tuple[Amounts, NDArray[np.intp]]:
    """Add up what traded at each time and price. Return the volumes, and for each trade the row of its volume."""
    order = np.lexsort((trades["price"], trades["time"]))
    times_ns = trades["time"][order]
    prices = trades["price"][order]
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = (np.diff(times_ns) != 0) | (np.diff(prices) != 0)
    firsts = np.flatnonzero(is_first)
    volume_rows = np.empty(len(order), np.intp)
    volume_rows[order] = np.cumsum(is_first) - 1
    sizes = np.add.reduceat(trades["size"][order], firsts)
    return Amounts(times_ns[firsts], prices[firsts], sizes), volume_rows


def find_simultaneous_falls(volumes: Amounts, falls: Amounts) -> NDArray[np.int64]:
    """Return the size that the level of each volume lost at the volume's very time, or 0."""
    first_falls = np.searchsorted(falls.time_ns, volumes.time_ns)
    counts = np.searchsorted(falls.time_ns, volumes.time_ns, "right") - first_falls
    # Each volume is set against every fall of its time.
    volume_rows = np.repeat(np.arange(len(counts)), counts)
    first_pairs = np.cumsum(counts) - counts
    fall_rows = np.arange(len(volume_rows)) + (first_falls - first_pairs)[volume_rows]
    is_same_price = falls.price[fall_rows] == volumes.price[volume_rows]
    lost = np.zeros(len(counts), np.int64)
    lost[volume_rows[is_same_price]] = falls.size[fall_rows[is_same_price]]
    return lost


def pair_by_price(volumes: Amounts, falls: Amounts) -> Pairs:
    """Pair each volume with the last fall at its price before its time, and the first from then on."""
    return _pair_by_key(volumes, volumes.price, falls, falls.price, each_way=1)


def pair_by_price_and_size(volumes: Amounts, falls: Amounts, each_way: int) -> Pairs:
    """Pair each volume with the falls of just its price and size: up to ``each_way`` before it, and as many after."""
    return _pair_by_key(volumes, _hash_price_and_size(volumes), falls, _hash_price_and_size(falls), each_way)


def _hash_price_and_size(amounts: Amounts) -> NDArray[np.int64]:
    return amounts.price * 0x1E3779B97F4A7C15 + amounts.size


def _pair_by_key(
    volumes: Amounts,
    volume_keys: NDArray[np.int64],
    falls: Amounts,
    fall_keys: NDArray[np.int64],
    each_way: int,
) -> Pairs:
    """Pair each volume with the falls of the same key that are nearest to it in time.

    The volumes must be a :meth:`Amounts.sample`, so that a key's rank and a time fit in one integer to sort by.
    """
    keys, volume_ranks = np.unique(volume_keys, return_inverse=True)
    fall_rows = np.flatnonzero(np.isin(fall_keys, keys))
    fall_ranks = np.searchsorted(keys, fall_keys[fall_rows])
    fall_codes = (fall_ranks << _TIME_BITS) + falls.time_ns[fall_rows]
    order = np.argsort(fall_codes)

    # Among the sorted falls, those of each volume's key lie from ``starts`` until ``ends``.
    falls_per_key = np.bincount(fall_ranks, minlength=len(keys))
    ends = np.cumsum(falls_per_key)[volume_ranks, None]
    starts = ends - falls_per_key[volume_ranks, None]
    nearest = np.searchsorted(fall_codes[order], (volume_ranks << _TIME_BITS) + volumes.time_ns)
    candidates = nearest[:, None] + np.arange(-each_way, each_way)
    volume_rows, columns = np.nonzero((candidates >= starts) & (candidates < ends))
    paired_falls = fall_rows[order[candidates[volume_rows, columns]]]
    return Pairs(volume_rows, paired_falls, 1 / falls_per_key[volume_ranks[volume_rows]])
