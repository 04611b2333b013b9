"""Reconciles a book of price levels with its trades, which recorders save as two streams that may disagree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import index, spans
from lob_gym.data.builder import checks, clocks, matching, outages, pairing, repeats, sampling
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.clocks import Clocks
from lob_gym.data.builder.pairing import Amounts
from lob_gym.data.layout import NS

_SHOWN = 0.25
"""A book that shows this share of the trades at its best prices is taken to show all that met it."""
_RESENT_NS = NS // 20
"""A recorder that listens twice stamps the two copies of a trade within this time."""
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
    steps_ns = outages.distinct(book_ns)
    sample_ns = sampling.regular_interval_ns(steps_ns) if stated.sample_ns is None else stated.sample_ns
    if sample_ns is None and stated.consolidated:
        sample_ns = 0  # most trades are of other venues, so it is no sign that they never show in this book
    falls = pairing.falls_in(changes)
    updates = _last_of_each_time(changes)

    has_ids = repeats.has_ids(records["id"][printed])
    kept = _without(records, printed, _plain_repeats(records.take(printed), has_ids))
    volumes, _ = pairing.volumes_of(records.take(_visible(records, kept)))
    checks.check_units(volumes, falls, _usual_level(records))
    found = clocks.read_clocks(steps_ns, volumes, falls, sample_ns)
    _move_to_the_books_clock(records, kept, falls, found)

    if not found.sample_ns:
        _set_unshown_aside(records, _visible(records, kept), falls, updates, stated)
    if (found.sample_ns or stated.consolidated) and not has_ids:
        trades = records.take(kept)
        if repeats.has_repeats(trades, falls, steps_ns):
            kept = _without(records, kept, repeats.later_copies(trades, 2))

    rows = kept[action[kept] == feed.TRADE]
    trades = records.take(rows[np.unique(records["time"][rows], return_index=True)[1]])
    checks.check_overlap(steps_ns, trades["time"])
    frozen_ns = spans.union(
        outages.frozen_book(updates, trades, stated.hours_ns, found.sample_ns, stated.consolidated),
        outages.frozen_side(changes, stated.hours_ns),
    )
    missing_ns = outages.silent_beside(updates["time"], np.unique(records["time"][kept]), stated.hours_ns)
    trades = trades[~spans.holds(frozen_ns, trades["time"])]
    _check_prices(updates, trades, stated.consolidated, found.sample_ns > 0)
    if stated.whole_book and len(frozen_ns):
        records = _cleared_at(records, np.flatnonzero(is_book), book_ns, frozen_ns[:, 1])
        frozen_ns[:, 1] += _REBUILD_NS
    stopped_ns = spans.union(frozen_ns, missing_ns)
    return records, Findings(found.sample_ns, found.lag_ns, len(printed) - len(kept), stopped_ns)


def _last_of_each_time(events: NDArray[Any]) -> NDArray[Any]:
    return events.take(np.flatnonzero(np.diff(events["time"], append=2**62)))


def _visible(records: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Those of these trades that may have met the book."""
    return rows.compress((records["action"][rows] == feed.TRADE) & (records["size"][rows] > 0))


def _without(records: NDArray[Any], rows: NDArray[np.intp], dropped: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Drop some of these rows from the records, and return the others."""
    records["action"][rows[dropped]] = feed.SKIP
    return rows[~dropped]


def _plain_repeats(trades: NDArray[Any], has_ids: bool) -> NDArray[np.bool_]:
    """The repeats that show without the book: by their ids, or because every trade has them."""
    if has_ids:
        repeated = repeats.with_the_same_id(trades)
        if repeated.any():
            return repeated
    if repeats.times_over(trades, _RESENT_NS) == 1:
        return np.zeros(len(trades), np.bool_)
    within_ns = 0 if repeats.times_over(trades) > 1 else _RESENT_NS
    return repeats.later_copies(trades, repeats.times_over(trades, within_ns), within_ns)


def _move_to_the_books_clock(
    records: NDArray[Any], rows: NDArray[np.intp], falls: Amounts, found: Clocks
) -> None:
    """Take off the day's lag, then that of each window, and then match each visible trade to its fall."""
    times_ns = records["time"]
    visible = _visible(records, rows)
    times_ns[rows] -= found.lag_ns
    volumes, _ = pairing.volumes_of(records.take(visible))
    drift = clocks.drift(volumes, falls, found)
    times_ns[rows] -= drift.lag_at(times_ns[rows])
    reaches_ns = drift.reach_at(times_ns[visible])
    if reaches_ns.any() and (found.reach_ns or not found.sample_ns):
        times_ns[visible] = matching.matched_times_ns(records.take(visible), falls, reaches_ns)


def _set_unshown_aside(
    records: NDArray[Any], rows: NDArray[np.intp], falls: Amounts, updates: NDArray[Any], stated: Stated
) -> None:
    """Let no trade fill an order if a book that shows every change does not show it.

    Such a trade is a repeat, or met a hidden order or another venue's. That is no evidence if the book hardly ever
    shows a trade, or if it is one venue's quote among several and the trade is known to be of that venue.
    """
    if stated.consolidated and not stated.mixed_trades:
        return
    trades = records.take(rows)
    volumes, owners = pairing.volumes_of(trades)
    lost = pairing.lost_at(volumes, falls)
    is_shown = lost >= volumes.size if stated.mixed_trades else lost > 0
    before = updates.take(np.searchsorted(updates["time"], volumes.time_ns) - 1, mode="clip")
    is_at_touch = (volumes.price == before["bid"]) | (volumes.price == before["ask"])
    unshown = repeats.beyond_the_fall(trades, falls)
    enough = 0 if stated.mixed_trades else _SHOWN * is_at_touch.sum()
    if is_shown.sum() >= max(checks.ENOUGH_TRADES, enough):
        unshown |= (is_at_touch & ~is_shown)[owners]
    records["action"][rows[unshown]] = feed.PRINT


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
