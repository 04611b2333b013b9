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


def has_ids(ids: NDArray[np.int64]) -> bool:
    """Whether the trades have ids of their own, and not one that merely names the instrument."""
    return len(np.unique(ids)) > max(1, 0.1 * len(ids))


def with_the_same_id(trades: NDArray[Any]) -> NDArray[np.bool_]:
    """Those whose id, price and size came before. Some venues give one id to all the fills of an order."""
    places, _ = _copies([trades["id"], trades["price"], trades["size"]], 0)
    return np.asarray((places > 0) & (trades["id"] != 0))


def times_over(trades: NDArray[Any], within_ns: int = 0) -> int:
    """How many times nearly every trade stands, with so much time between its copies: 1 in a sound recording."""
    places, counts = _identical(trades, within_ns)
    counts = counts[places == 0]
    if len(counts) < _ENOUGH:
        return 1
    usual = int(np.bincount(counts).argmax())
    return usual if np.mean(counts % usual == 0) >= 0.9 else 1


def has_repeats(trades: NDArray[Any], falls: Amounts, steps_ns: NDArray[np.int64]) -> bool:
    """Whether trades of rare sizes often have a twin, of which the book's next update seldom shows both."""
    places, counts = _identical(trades)
    firsts = np.flatnonzero(places == 0)
    _, sizes, frequencies = np.unique(trades["size"][firsts], return_inverse=True, return_counts=True)
    rare = firsts[frequencies[sizes] <= max(1, _RARE * len(sizes))]
    twinned = rare[counts[rare] > 1]
    if len(twinned) < max(5, 0.03 * len(rare)):
        return False
    volumes, rows = pairing.volumes_of(trades)
    volumes = volumes.take(rows[twinned])
    next_steps_ns = steps_ns.take(np.searchsorted(steps_ns, volumes.time_ns), mode="clip")
    lost = pairing.lost_at(volumes._replace(time_ns=next_steps_ns), falls)
    without_twins = volumes.size - (counts[twinned] - 1) * trades["size"][twinned]
    return bool(np.count_nonzero(lost == without_twins) >= np.count_nonzero(lost == volumes.size))


def later_copies(trades: NDArray[Any], times: int, within_ns: int = 0) -> NDArray[np.bool_]:
    """Of each set of identical trades, all but one in so many, so that none is kept earlier than it came."""
    places, _ = _identical(trades, within_ns)
    return np.asarray(places % times > 0)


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


def _identical(trades: NDArray[Any], within_ns: int = 0) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return _copies([trades["side"], trades["price"], trades["size"], trades["time"]], within_ns)


def _copies(columns: list[NDArray[Any]], slack: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each row, how many earlier rows are equal to it, and how many are in all.

    In the last column, a value within ``slack`` of the one before counts as equal.
    """
    order = np.lexsort(columns[::-1])
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = np.abs(np.diff(columns[-1][order])) > slack
    for column in columns[:-1]:
        is_first[1:] |= np.diff(column[order]) != 0
    firsts = np.flatnonzero(is_first)
    lengths = np.diff(firsts, append=len(order))
    places = np.empty_like(order)
    counts = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.repeat(firsts, lengths)
    counts[order] = np.repeat(lengths, lengths)
    return places, counts
