"""Finds the times at which one stream stopped while the other went on, as rows of [from, until)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import spans
from lob_gym.data.index import pace_of
from lob_gym.data.layout import BUY, NS, SELL

_PACES = 20
"""On real tapes no stream falls silent for more than about 15 times its pace."""
_SIDE_PACES = 100
"""One side of a real book stands still for far longer."""
_FEW_GAPS = 200
_SHORTEST_FREEZE_NS = 2 * NS
_SHORTEST_SILENCE_NS = 20 * NS


def frozen_book(
    updates: NDArray[Any], trades: NDArray[Any], hours_ns: tuple[int, int], sample_ns: int, consolidated: bool
) -> NDArray[np.int64]:
    """Where the book stood still while trades went on.

    That is a silence that its pace cannot explain, or a shorter one in which trades went through its best prices.

    Args:
        updates: the last event of each of the book's changes.
        trades: the first of each time.
        hours_ns: the trading hours.
        sample_ns: the book's sampling interval.
        consolidated: whether the trades are of many venues, so that they may lie outside a sound book.
    """
    trades = trades[(trades["time"] > max(updates["time"][0], hours_ns[0])) & (trades["time"] <= hours_ns[1])]
    if not len(trades):
        return spans.NONE
    edges_ns = np.append(updates["time"], max(updates["time"][-1], trades["time"][-1] + 1))
    gaps_ns = np.diff(np.clip(edges_ns, *hours_ns))
    shortest_ns = max(_SHORTEST_FREEZE_NS, 5 * sample_ns)
    silences = np.searchsorted(edges_ns, trades["time"]) - 1
    unanswered = edges_ns[silences + 1] - trades["time"] > shortest_ns
    through = (trades["price"] < updates["bid"][silences]) | (trades["price"] > updates["ask"][silences])
    frozen = _is_long(gaps_ns) & (np.bincount(silences[unanswered], minlength=len(gaps_ns)) >= 5)
    if not consolidated:
        frozen |= np.bincount(silences[unanswered & through], minlength=len(gaps_ns)) >= 3
    return _rows(edges_ns, frozen)


def frozen_side(changes: NDArray[Any], hours_ns: tuple[int, int]) -> NDArray[np.int64]:
    """Where the bids stood still while the asks went on, or the other way round, given the book's events."""
    sides = changes["side"].copy()
    times_ns = changes["time"].copy()
    bids_ns, asks_ns = (distinct(times_ns[sides == side]) for side in (BUY, SELL))
    bids_frozen_ns = silent_beside(asks_ns, bids_ns, hours_ns, _SIDE_PACES)
    return spans.union(bids_frozen_ns, silent_beside(bids_ns, asks_ns, hours_ns, _SIDE_PACES))


def distinct(times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give each of some rising times once."""
    return times_ns[np.flatnonzero(np.diff(times_ns, prepend=-(2**62)))]


def silent_beside(
    going_ns: NDArray[np.int64], times_ns: NDArray[np.int64], hours_ns: tuple[int, int], paces: int = _PACES
) -> NDArray[np.int64]:
    """Where one stream fell silent for longer than its pace can explain, while the other kept ``going``."""
    going_ns = going_ns[(going_ns >= hours_ns[0]) & (going_ns <= hours_ns[1])]
    if not len(going_ns):
        return spans.NONE
    within = (times_ns >= going_ns[0]) & (times_ns <= going_ns[-1])
    edges_ns = np.concatenate([going_ns[:1] - 1, times_ns[within], going_ns[-1:] + 1])
    gaps_ns = np.diff(edges_ns)
    changes = np.diff(np.searchsorted(going_ns, edges_ns))
    missing = _is_long(gaps_ns, paces) & (gaps_ns > _SHORTEST_SILENCE_NS) & _is_long(changes, paces // 2)
    return _rows(edges_ns, missing)


def _is_long(gaps: NDArray[np.int64], paces: int = _PACES) -> NDArray[np.bool_]:
    """A stream with few gaps shows its pace poorly, so one must be far longer there."""
    if np.count_nonzero(gaps) < _FEW_GAPS:
        paces *= 10
    return np.asarray(gaps > paces * pace_of(gaps))


def _rows(edges_ns: NDArray[np.int64], chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.column_stack([edges_ns[:-1][chosen] + 1, edges_ns[1:][chosen]])
