"""Finds the times at which one stream stopped while the other went on, as rows of [from, until)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.index import pace_of
from lob_gym.data.layout import NS

_PACES = 20
"""On real tapes no stream falls silent for more than about 15 times its pace."""
_FEW_GAPS = 200
_SHORTEST_FREEZE_NS = 2 * NS
_SHORTEST_WITHOUT_TRADES_NS = 60 * NS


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
        return np.zeros((0, 2), np.int64)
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


def missing_trades(
    updates_ns: NDArray[np.int64], trades_ns: NDArray[np.int64], hours_ns: tuple[int, int]
) -> NDArray[np.int64]:
    """Where trades fell silent for longer than their pace can explain, while the book kept its own."""
    updates_ns = updates_ns[(updates_ns >= hours_ns[0]) & (updates_ns <= hours_ns[1])]
    if not len(updates_ns):
        return np.zeros((0, 2), np.int64)
    within = (trades_ns >= updates_ns[0]) & (trades_ns <= updates_ns[-1])
    edges_ns = np.concatenate([updates_ns[:1] - 1, trades_ns[within], updates_ns[-1:] + 1])
    gaps_ns = np.diff(edges_ns)
    changes = np.diff(np.searchsorted(updates_ns, edges_ns))
    missing = _is_long(gaps_ns) & (gaps_ns > _SHORTEST_WITHOUT_TRADES_NS) & _is_long(changes, _PACES // 2)
    return _rows(edges_ns, missing)


def _is_long(gaps: NDArray[np.int64], paces: int = _PACES) -> NDArray[np.bool_]:
    """A stream with few gaps shows its pace poorly, so one must be far longer there."""
    if np.count_nonzero(gaps) < _FEW_GAPS:
        paces *= 10
    return np.asarray(gaps > paces * pace_of(gaps))


def _rows(edges_ns: NDArray[np.int64], chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.column_stack([edges_ns[:-1][chosen] + 1, edges_ns[1:][chosen]])
