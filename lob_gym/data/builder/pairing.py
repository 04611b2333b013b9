"""Pairs trades with the falls in a book's levels that they may have caused."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import CANCEL, DELETE

_MOST_SAMPLED = 4000
_TIME_BITS = 48
"""A time within a day and a half, either side of midnight, fits in this many bits."""


class Amounts(NamedTuple):
    """Quantities at a price and a time, in time order and in a tape's integer units."""

    time_ns: NDArray[np.int64]
    price: NDArray[np.int64]
    size: NDArray[np.int64]

    def take(self, rows: Any) -> "Amounts":
        return Amounts(self.time_ns[rows], self.price[rows], self.size[rows])

    def sample(self) -> "Amounts":
        """Some thousands of them at most, evenly spread."""
        return self.take(slice(None, None, len(self.size) // _MOST_SAMPLED + 1))


class Pairs(NamedTuple):
    """Candidate pairs of a volume and a fall, each named by its row."""

    volume: NDArray[np.intp]
    fall: NDArray[np.intp]
    weight: NDArray[np.float64]
    """One over the number of falls that the volume could be paired with, so that rare matches count most."""


def falls_in(changes: NDArray[Any]) -> Amounts:
    """How much each level lost, given the events of a book that was replayed without its trades."""
    rows = np.flatnonzero((changes["kind"] == CANCEL) | (changes["kind"] == DELETE))
    return Amounts(*(changes[name][rows].astype(np.int64) for name in ("time", "price", "size")))


def volumes_of(trades: NDArray[Any]) -> tuple[Amounts, NDArray[np.intp]]:
    """The volume traded at each time and price, and for each trade the row of its volume."""
    order = np.lexsort((trades["price"], trades["time"]))
    times_ns = trades["time"][order]
    prices = trades["price"][order]
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = (np.diff(times_ns) != 0) | (np.diff(prices) != 0)
    firsts = np.flatnonzero(is_first)
    rows = np.empty(len(order), np.intp)
    rows[order] = np.cumsum(is_first) - 1
    return Amounts(times_ns[firsts], prices[firsts], np.add.reduceat(trades["size"][order], firsts)), rows


def lost_at(volumes: Amounts, falls: Amounts) -> NDArray[np.int64]:
    """What the level of each volume lost at its very time."""
    firsts = np.searchsorted(falls.time_ns, volumes.time_ns)
    counts = np.searchsorted(falls.time_ns, volumes.time_ns, "right") - firsts
    owners = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(len(owners)) + (firsts - np.cumsum(counts) + counts)[owners]
    same = falls.price[rows] == volumes.price[owners]
    lost = np.zeros(len(counts), np.int64)
    lost[owners[same]] = falls.size[rows[same]]
    return lost


def by_price(volumes: Amounts, falls: Amounts) -> Pairs:
    """Pair each volume with the last fall at its price before its time, and the first from then on."""
    return _neighbours(volumes, volumes.price, falls, falls.price, 1)


def by_price_and_size(volumes: Amounts, falls: Amounts, most: int) -> Pairs:
    """Pair each volume with the falls of just its price and size, up to ``most`` on either side in time."""
    return _neighbours(volumes, _hashed(volumes), falls, _hashed(falls), most)


def _hashed(amounts: Amounts) -> NDArray[np.int64]:
    return amounts.price * 0x1E3779B97F4A7C15 + amounts.size


def _neighbours(
    volumes: Amounts, keys: NDArray[np.int64], falls: Amounts, fall_keys: NDArray[np.int64], most: int
) -> Pairs:
    """The volumes must be a :meth:`Amounts.sample`, so that a key's rank and a time fit in one integer."""
    distinct, ranks = np.unique(keys, return_inverse=True)
    rows = np.flatnonzero(np.isin(fall_keys, distinct))
    fall_ranks = np.searchsorted(distinct, fall_keys[rows])
    places = (fall_ranks << _TIME_BITS) + falls.time_ns[rows]
    order = np.argsort(places)
    counts = np.bincount(fall_ranks, minlength=len(distinct))
    ends = np.cumsum(counts)[ranks, None]
    nearest = np.searchsorted(places[order], (ranks << _TIME_BITS) + volumes.time_ns)
    around = nearest[:, None] + np.arange(-most, most)
    owners, columns = np.nonzero((around >= ends - counts[ranks, None]) & (around < ends))
    return Pairs(owners, rows[order[around[owners, columns]]], 1 / counts[ranks[owners]])
