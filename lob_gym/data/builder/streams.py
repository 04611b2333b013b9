"""Reconciles a book of price levels with its trades, which recorders save as two streams that may disagree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import index, spans
from lob_gym.data.builder import checks, clocks, outages, pairing, repeats
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.pairing import Amounts
from lob_gym.data.layout import NS

_REBUILD_NS = 60 * NS
"""How long a book of updates is given to fill again, once what it knew before an outage has been dropped."""


class Stated(NamedTuple):
    """What is known of the two streams beforehand."""

    hours_ns: tuple[int, int]
    sample_ns: int | None
    consolidated: bool
    mixed_trades: bool
    """Whether trades on other venues than the one that made the quote are among them, unmarked."""
    whole_book: bool
    """Whether the book comes as updates, of which any that are lost leave it wrong."""


class Findings(NamedTuple):
    """What reconciling them showed. The first three are as in ``TapeInfo``."""

    sample_ns: int = 0
    trade_lag_ns: int = 0
    repeated_trades: int = 0
    outages_ns: NDArray[np.int64] = spans.NONE
    """Rows of [from, until) in which one of the streams had stopped."""


def reconciled(records: NDArray[Any], changes: NDArray[Any], stated: Stated) -> tuple[NDArray[Any], Findings]:
    """Put the trades on the book's clock, once each, and find where either stream stopped.

    Args:
        records: a day's ``EXACT`` rows, which are mended in place.
        changes: the events of the book alone, each with the ``bid`` and ``ask`` after it.
        stated: what is known beforehand.

    Returns:
        The records to replay, and what was found.

    Raises:
        DataError: if the two streams do not belong together.
    """
    action = records["action"].copy()
    is_book = action >= feed.CLEAR
    printed = np.flatnonzero((action >= feed.TRADE) & ~is_book)
    if not len(changes) or not len(printed):
        return records, Findings()
    book_ns = np.maximum.accumulate(records["time"][is_book])
    steps_ns = book_ns[np.append(True, np.diff(book_ns) > 0)]
    sample_ns = clocks.regular_interval_ns(steps_ns) if stated.sample_ns is None else stated.sample_ns
    if (
        sample_ns is None and stated.consolidated
    ):  # most trades are of other venues, and never show in this book
        sample_ns = 0
    falls = pairing.falls_in(changes)

    repeated = _repeated(records.take(printed), is_exact=not (sample_ns or stated.consolidated))
    records["action"][printed[repeated]] = feed.SKIP
    printed = printed[~repeated]
    rows = printed[(action[printed] == feed.TRADE) & (records["size"][printed] > 0)]
    volumes, _ = pairing.volumes_of(records.take(rows))
    checks.check_units(volumes, falls, _usual_level(records))

    found = clocks.read_clocks(steps_ns, volumes, falls, sample_ns)
    records["time"][printed] -= found.lag_ns
    if found.reach_ns:
        records["time"][rows] = clocks.matched_times_ns(records.take(rows), falls, found.reach_ns)
    if not (found.sample_ns or stated.consolidated):
        _set_surplus_aside(records, rows, falls)

    updates = changes.take(np.flatnonzero(np.diff(changes["time"], append=2**62)))
    if stated.mixed_trades and not found.sample_ns:
        _set_other_venues_aside(records, rows, falls, updates)
    trades = records.take(rows[np.unique(records["time"][rows], return_index=True)[1]])
    checks.check_overlap(steps_ns, trades["time"])
    frozen_ns = outages.frozen_book(updates, trades, stated.hours_ns, found.sample_ns, stated.consolidated)
    missing_ns = outages.missing_trades(updates["time"], np.unique(records["time"][printed]), stated.hours_ns)
    trades = trades[~spans.holds(frozen_ns, trades["time"])]
    _check_prices(updates, trades, stated.consolidated, found.sample_ns > 0)
    if stated.whole_book and len(frozen_ns):
        records = _cleared_at(records, np.flatnonzero(is_book), book_ns, frozen_ns[:, 1])
        frozen_ns[:, 1] += _REBUILD_NS
    stopped_ns = spans.union(frozen_ns, missing_ns)
    return records, Findings(found.sample_ns, found.lag_ns, int(repeated.sum()), stopped_ns)


def _repeated(trades: NDArray[Any], is_exact: bool) -> NDArray[np.bool_]:
    """The trades to drop. A book that ``is_exact`` can vouch for each later, unless all of them are doubled."""
    repeated = np.zeros(len(trades), np.bool_)
    if repeats.has_ids(trades):
        repeated = repeats.with_the_same_id(trades)
    elif not is_exact and repeats.has_repeats(trades):
        repeated = repeats.later_halves(trades)
    if not repeated.any() and repeats.is_doubled(trades):
        repeated = repeats.later_halves(trades)
    return repeated


def _set_surplus_aside(records: NDArray[Any], rows: NDArray[np.intp], falls: Amounts) -> None:
    """A twin that the book does not show is a repeat or met a hidden order. Either way it fills nobody."""
    records["action"][rows[repeats.beyond_the_fall(records.take(rows), falls)]] = feed.PRINT


def _set_other_venues_aside(
    records: NDArray[Any], rows: NDArray[np.intp], falls: Amounts, updates: NDArray[Any]
) -> None:
    """A trade at the best price that takes nothing off the quote was on another venue, and met another queue.

    That is no evidence if the quote hardly ever shows a trade.
    """
    volumes, owners = pairing.volumes_of(records.take(rows))
    is_shown = pairing.lost_at(volumes, falls) >= volumes.size
    before = updates.take(np.searchsorted(updates["time"], volumes.time_ns) - 1, mode="clip")
    is_at_touch = (volumes.price == before["bid"]) | (volumes.price == before["ask"])
    if is_shown.sum() >= checks.ENOUGH_TRADES:
        records["action"][rows[(is_at_touch & ~is_shown)[owners]]] = feed.PRINT


def _usual_level(records: NDArray[Any]) -> float:
    sample = records[:: len(records) // 10_000 + 1]
    sizes = sample["size"][(sample["action"] >= feed.LEVEL) & (sample["size"] > 0)]
    return float(np.median(sizes)) if len(sizes) else 0.0


def _check_prices(updates: NDArray[Any], trades: NDArray[Any], consolidated: bool, sampled: bool) -> None:
    """Check the trades that met a book which was known and had two sides."""
    following = np.searchsorted(updates["time"], trades["time"])
    before = updates.take(following - 1, mode="clip")
    after = updates.take(following, mode="clip")
    known = (following > 0) & ~index.halted_at(updates)[following - 1]
    known &= (before["bid"] > 0) & (before["bid"] < before["ask"])
    checks.check_prices(trades[known], before[known], after[known], consolidated, sampled)


def _cleared_at(
    records: NDArray[Any],
    book_rows: NDArray[np.intp],
    book_ns: NDArray[np.int64],
    times_ns: NDArray[np.int64],
) -> NDArray[Any]:
    """The records with the book emptied at these times. A level whose removal was lost would stay on offer."""
    times_ns = times_ns[times_ns <= book_ns[-1]]
    clears = np.zeros(len(times_ns), records.dtype)
    clears["time"] = times_ns
    clears["action"] = feed.CLEAR
    return np.insert(records, book_rows[np.searchsorted(book_ns, times_ns)], clears)
