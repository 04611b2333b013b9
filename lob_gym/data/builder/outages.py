"""Finds the times at which one stream stopped while another went on. Each finder returns rows of [from, until).

A stream's *pace* is the length of the gap that a typical moment falls in.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import spans
from lob_gym.data.indexing import measure_pace
from lob_gym.data.layout import BUY, NS, SELL

_PACES = 20
"""On real tapes no stream falls silent for more than about 15 times its pace."""
_SIDE_PACES = 100
"""One side of a real book stands still for far longer."""
_FEW_GAPS = 200
_SHORTEST_FREEZE_NS = 2 * NS
_SHORTEST_SILENCE_NS = 20 * NS


def find_frozen_book(
    updates: NDArray[Any], trades: NDArray[Any], hours_ns: tuple[int, int], sample_ns: int, consolidated: bool
) -> NDArray[np.int64]:
    """Find where the book stood still while trades went on.

    That is a silence that its pace cannot explain, or a shorter one in which trades went through its best prices.

    Args:
        updates: The last event of each of the book's changes.
        trades: The first trade of each time.
        hours_ns: The trading hours.
        sample_ns: The book's sampling interval.
        consolidated: Whether the trades are of many venues, so that they may lie outside a sound book.
    """
    start_ns = max(updates["time"][0], hours_ns[0])
    trades = trades[(trades["time"] > start_ns) & (trades["time"] <= hours_ns[1])]
    if not len(trades):
        return spans.NONE
    edges_ns = np.append(updates["time"], max(updates["time"][-1], trades["time"][-1] + 1))
    gaps_ns = np.diff(np.clip(edges_ns, *hours_ns))
    gap_of_trade = np.searchsorted(edges_ns, trades["time"]) - 1
    waits_ns = edges_ns[gap_of_trade + 1] - trades["time"]
    is_unanswered = waits_ns > max(_SHORTEST_FREEZE_NS, 5 * sample_ns)

    def count_per_gap(is_counted: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.bincount(gap_of_trade[is_counted], minlength=len(gaps_ns))

    is_frozen = _mark_long_gaps(gaps_ns) & (count_per_gap(is_unanswered) >= 5)
    if not consolidated:
        is_below_bid = trades["price"] < updates["bid"][gap_of_trade]
        is_above_ask = trades["price"] > updates["ask"][gap_of_trade]
        is_frozen |= count_per_gap(is_unanswered & (is_below_bid | is_above_ask)) >= 3
    return _select_gaps(edges_ns, is_frozen)


def find_frozen_side(changes: NDArray[Any], hours_ns: tuple[int, int]) -> NDArray[np.int64]:
    """Find where the bids stood still while the asks went on, or the other way round, given the book's events."""
    sides = changes["side"].copy()
    times_ns = changes["time"].copy()
    bids_ns = drop_repeated_times(times_ns[sides == BUY])
    asks_ns = drop_repeated_times(times_ns[sides == SELL])
    frozen_bids_ns = find_silent_stream(bids_ns, asks_ns, hours_ns, _SIDE_PACES)
    frozen_asks_ns = find_silent_stream(asks_ns, bids_ns, hours_ns, _SIDE_PACES)
    return spans.union(frozen_bids_ns, frozen_asks_ns)


def drop_repeated_times(times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    """Keep each of some rising times once."""
    return times_ns[np.flatnonzero(np.diff(times_ns, prepend=-(2**62)))]


def find_silent_stream(
    stream_ns: NDArray[np.int64], other_ns: NDArray[np.int64], hours_ns: tuple[int, int], paces: int = _PACES
) -> NDArray[np.int64]:
    """Find where a stream fell silent for more than so many ``paces``, while the other stream kept going."""
    other_ns = other_ns[(other_ns >= hours_ns[0]) & (other_ns <= hours_ns[1])]
    if not len(other_ns):
        return spans.NONE
    stream_ns = stream_ns[(stream_ns >= other_ns[0]) & (stream_ns <= other_ns[-1])]
    edges_ns = np.concatenate([other_ns[:1] - 1, stream_ns, other_ns[-1:] + 1])
    gaps_ns = np.diff(edges_ns)
    others_per_gap = np.diff(np.searchsorted(other_ns, edges_ns))
    is_long = _mark_long_gaps(gaps_ns, paces) & (gaps_ns > _SHORTEST_SILENCE_NS)
    return _select_gaps(edges_ns, is_long & _mark_long_gaps(others_per_gap, paces // 2))


def _mark_long_gaps(gaps: NDArray[np.int64], paces: int = _PACES) -> NDArray[np.bool_]:
    """Mark the gaps that last more than so many ``paces``, whether they are measured in time or in events."""
    if np.count_nonzero(gaps) < _FEW_GAPS:
        paces *= 10  # a stream with few gaps shows its pace poorly
    return np.asarray(gaps > paces * measure_pace(gaps))


def _select_gaps(edges_ns: NDArray[np.int64], is_selected: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the marked gaps between some edges, as rows of [from, until)."""
    return np.column_stack([edges_ns[:-1][is_selected] + 1, edges_ns[1:][is_selected]])
