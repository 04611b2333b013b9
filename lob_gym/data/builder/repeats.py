"""Finds trades that a recorder saved more than once. Each function marks the surplus rows of ``EXACT`` trades.

One order that meets several of the same size gives identical rows too, so without ids a repeat needs evidence.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing
from lob_gym.data.builder.pairing import Amounts

_ENOUGH = 20
_RARE = 0.002
"""A size is rare if no more than this share of trades have it."""


def has_ids(trades: NDArray[Any]) -> bool:
    """Whether the trades have ids of their own, and not one that merely names the instrument."""
    return len(np.unique(trades["id"])) > max(1, 0.1 * len(trades))


def with_the_same_id(trades: NDArray[Any]) -> NDArray[np.bool_]:
    """Those whose id, price and size came before. Some venues give one id to all the fills of an order."""
    places, _ = _copies(trades["id"], trades["price"], trades["size"])
    return np.asarray((places > 0) & (trades["id"] != 0))


def is_doubled(trades: NDArray[Any]) -> bool:
    """Whether nearly every trade has a twin."""
    places, counts = _identical(trades)
    counts = counts[places == 0]
    return bool(len(counts) >= _ENOUGH and np.mean(counts % 2 == 0) >= 0.9)


def has_repeats(trades: NDArray[Any]) -> bool:
    """Whether trades of rare sizes, which seldom meet their like in a queue, often have a twin."""
    places, counts = _identical(trades)
    firsts = places == 0
    _, sizes, frequencies = np.unique(trades["size"][firsts], return_inverse=True, return_counts=True)
    is_rare = frequencies[sizes] <= max(1, _RARE * len(sizes))
    twinned = np.count_nonzero(counts[firsts][is_rare] > 1)
    return bool(twinned >= max(5, 0.03 * np.count_nonzero(is_rare)))


def later_halves(trades: NDArray[Any]) -> NDArray[np.bool_]:
    """The later half of each set of identical trades."""
    places, counts = _identical(trades)
    return np.asarray(2 * places >= counts)


def beyond_the_fall(trades: NDArray[Any], falls: Amounts) -> NDArray[np.bool_]:
    """The identical trades for which their level did not lose enough, on a book that shows every change."""
    volumes, rows = pairing.volumes_of(trades)
    lost = pairing.lost_at(volumes, falls)
    excess = np.where(lost > 0, volumes.size - lost, 0)
    places, _ = _identical(trades)
    suspects = np.flatnonzero((places > 0) & (excess[rows] > 0))
    surplus = np.zeros(len(trades), np.bool_)
    for at in suspects[np.lexsort((-trades["size"][suspects], rows[suspects]))].tolist():
        if trades["size"][at] <= excess[rows[at]]:
            excess[rows[at]] -= trades["size"][at]
            surplus[at] = True
    return surplus


def _identical(trades: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return _copies(trades["time"], trades["price"], trades["size"], trades["side"])


def _copies(*columns: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each row, how many earlier rows are equal to it in all columns, and how many are in all."""
    order = np.lexsort(columns[::-1])
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    firsts = np.flatnonzero(is_first)
    lengths = np.diff(firsts, append=len(order))
    places = np.empty_like(order)
    counts = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.repeat(firsts, lengths)
    counts[order] = np.repeat(lengths, lengths)
    return places, counts
