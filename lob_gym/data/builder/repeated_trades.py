"""Finds the trades that a recorder saved more than once, among ``EXACT`` records.

One order that meets several of the same size gives identical rows too, so without ids a repeat needs evidence.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.level_falls import Amounts, find_simultaneous_falls, sum_volumes

_ENOUGH_TRADES = 20
_RARE_SHARE = 0.002
"""A size is rare if no more than this share of trades have it."""


def are_trade_ids(ids: NDArray[np.int64]) -> bool:
    """Say whether the trades have ids of their own, and not one that merely names the instrument."""
    return len(np.unique(ids)) > max(1, 0.1 * len(ids))


def mark_repeated_ids(trades: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the trades whose id, price and size came before. Some venues give one id to all the fills of an order."""
    earlier_copies, _ = _count_equal_rows([trades["id"], trades["price"], trades["size"]], slack=0)
    return np.asarray((earlier_copies > 0) & (trades["id"] != 0))


def count_usual_copies(trades: NDArray[Any], within_ns: int = 0) -> int:
    """Count how many times nearly every trade stands, with up to ``within_ns`` between its copies. Sound data has 1."""
    earlier_copies, all_copies = _count_identical_trades(trades, within_ns)
    counts = all_copies[earlier_copies == 0]
    if len(counts) < _ENOUGH_TRADES:
        return 1
    usual = int(np.bincount(counts).argmax())
    return usual if np.mean(counts % usual == 0) >= 0.9 else 1


def has_unexplained_twins(trades: NDArray[Any], falls: Amounts, steps_ns: NDArray[np.int64]) -> bool:
    """Say whether trades of rare sizes often have a twin, of which the book's next update seldom shows both."""
    earlier_copies, all_copies = _count_identical_trades(trades)
    originals = np.flatnonzero(earlier_copies == 0)
    _, size_ranks, size_counts = np.unique(trades["size"][originals], return_inverse=True, return_counts=True)
    rare = originals[size_counts[size_ranks] <= max(1, _RARE_SHARE * len(originals))]
    twinned = rare[all_copies[rare] > 1]
    if len(twinned) < max(5, 0.03 * len(rare)):
        return False
    volumes, volume_rows = sum_volumes(trades)
    volumes = volumes.take(volume_rows[twinned])
    next_steps_ns = steps_ns.take(np.searchsorted(steps_ns, volumes.time_ns), mode="clip")
    lost = find_simultaneous_falls(volumes._replace(time_ns=next_steps_ns), falls)
    without_twins = volumes.size - (all_copies[twinned] - 1) * trades["size"][twinned]
    return bool(np.count_nonzero(lost == without_twins) >= np.count_nonzero(lost == volumes.size))


def mark_later_copies(trades: NDArray[Any], copies: int, within_ns: int = 0) -> NDArray[np.bool_]:
    """Mark all but the first of every so many ``copies`` of a trade, so that none is kept earlier than it came."""
    earlier_copies, _ = _count_identical_trades(trades, within_ns)
    return np.asarray(earlier_copies % copies > 0)


def mark_copies_beyond_fall(trades: NDArray[Any], falls: Amounts) -> NDArray[np.bool_]:
    """Mark the identical trades for which their level did not lose enough, on a book that shows every change."""
    volumes, volume_rows = sum_volumes(trades)
    lost = find_simultaneous_falls(volumes, falls)
    excess = np.where(lost > 0, volumes.size - lost, 0)
    earlier_copies, _ = _count_identical_trades(trades)
    suspects = np.flatnonzero((earlier_copies > 0) & (excess[volume_rows] > 0))
    largest_first = suspects[np.lexsort((-trades["size"][suspects], volume_rows[suspects]))]
    is_surplus = np.zeros(len(trades), np.bool_)
    for row in largest_first.tolist():
        if trades["size"][row] <= excess[volume_rows[row]]:
            excess[volume_rows[row]] -= trades["size"][row]
            is_surplus[row] = True
    return is_surplus


def _count_identical_trades(
    trades: NDArray[Any], within_ns: int = 0
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return _count_equal_rows([trades["side"], trades["price"], trades["size"], trades["time"]], within_ns)


def _count_equal_rows(columns: list[NDArray[Any]], slack: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Count for each row how many earlier rows are equal to it, and how many are in all, itself included.

    In the last column, a value within ``slack`` of the one before counts as equal.
    """
    order = np.lexsort(columns[::-1])
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = np.abs(np.diff(columns[-1][order])) > slack
    for column in columns[:-1]:
        is_first[1:] |= np.diff(column[order]) != 0
    firsts = np.flatnonzero(is_first)
    lengths = np.diff(firsts, append=len(order))
    earlier = np.empty_like(order)
    in_all = np.empty_like(order)
    earlier[order] = np.arange(len(order)) - np.repeat(firsts, lengths)
    in_all[order] = np.repeat(lengths, lengths)
    return earlier, in_all
