"""Reconciles a book of price levels with its trades, which recorders save as two streams that may disagree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import indexing, spans
from lob_gym.data.builder import actions, checks, outages, receipts, repeated_trades, sampling
from lob_gym.data.builder.level_falls import Amounts, extract_falls, find_simultaneous_falls, sum_volumes
from lob_gym.data.builder.retiming import retime_trades
from lob_gym.data.builder.trade_lag import Timing, measure_drift, measure_timing
from lob_gym.data.layout import NS

_SHOWN_SHARE = 0.25
"""A book that shows this share of the trades at its best prices is taken to show all that met it."""
_RESENT_NS = NS // 20
"""A recorder that listens twice stamps the two copies of a trade within this time."""
_REFILL_NS = 60 * NS
"""How long a book of updates is given to fill again, once what it knew before an outage has been dropped."""


class StreamFacts(NamedTuple):
    """What is known of the two streams beforehand.

    Attributes:
        hours_ns: The trading hours.
        sample_ns: The time between the book's samples, 0 if it shows every change, or ``None`` if that is unknown.
        consolidated: Whether the quotes are of several venues.
        mixed_trades: Whether trades on other venues than the one that made the quote are among them, unmarked.
        whole_book: Whether the book comes as updates, of which any that are lost leave it wrong.
        day_start_ns: The day's midnight, in nanoseconds since 1970.
    """

    hours_ns: tuple[int, int]
    sample_ns: int | None
    consolidated: bool
    mixed_trades: bool
    whole_book: bool
    day_start_ns: int


class Findings(NamedTuple):
    """What reconciling the two streams showed.

    Attributes:
        sample_ns: The time between the book's samples, or 0 if it shows every change.
        trade_lag_ns: How much later than the book the trades were stamped.
        repeated_trades: How many trades were dropped as repeats.
        outages_ns: Rows of [from, until) in which one of the streams had stopped.
    """

    sample_ns: int = 0
    trade_lag_ns: int = 0
    repeated_trades: int = 0
    outages_ns: NDArray[np.int64] = spans.NONE


def reconcile(
    records: NDArray[Any], changes: NDArray[Any], facts: StreamFacts
) -> tuple[NDArray[Any], Findings]:
    """Put the trades on the book's clock, once each, and find where either stream stopped.

    Args:
        records: A day's ``EXACT`` rows, which are mended in place.
        changes: The events of the book alone, each with the ``bid`` and ``ask`` after it.
        facts: What is known beforehand.

    Returns:
        The records to replay, and what was found.

    Raises:
        DataError: If the two streams do not belong together.
    """
    stated_action = records["action"].copy()
    is_book = stated_action >= actions.CLEAR
    trade_rows = np.flatnonzero((stated_action >= actions.TRADE) & ~is_book)
    if not len(changes) or not len(trade_rows):
        return records, Findings()
    book_ns = np.maximum.accumulate(records["time"][is_book])
    steps_ns = outages.drop_repeated_times(book_ns)
    sample_ns = _find_known_interval_ns(steps_ns, facts)
    falls = extract_falls(changes)
    updates = _keep_last_of_each_time(changes)

    # Drop the plain repeats, and put the other trades on the book's clock.
    has_ids = repeated_trades.are_trade_ids(records["id"][trade_rows])
    kept_rows = _skip_rows(records, trade_rows, _mark_plain_repeats(records.take(trade_rows), has_ids))
    volumes, _ = sum_volumes(records.take(_select_visible(records, kept_rows)))
    checks.check_size_units(volumes, falls, _measure_level_size(records))
    timing = measure_timing(steps_ns, volumes, falls, sample_ns)
    stated_ns = records["time"][kept_rows]
    _move_to_book_clock(records, kept_rows, falls, timing)
    receipts.follow_moved_records(records, kept_rows, stated_ns, facts.day_start_ns)

    # With the clocks agreed, the book shows which other trades never met it.
    if not timing.sample_ns:
        _hide_unshown_trades(records, _select_visible(records, kept_rows), falls, updates, facts)
    if (timing.sample_ns or facts.consolidated) and not has_ids:
        trades = records.take(kept_rows)
        if repeated_trades.has_unexplained_twins(trades, falls, steps_ns):
            kept_rows = _skip_rows(records, kept_rows, repeated_trades.mark_later_copies(trades, copies=2))

    # Find the outages, and check the trades outside them against the book.
    trades = _take_first_of_each_time(records, kept_rows[stated_action[kept_rows] == actions.TRADE])
    checks.check_overlap(steps_ns, trades["time"])
    frozen_ns = spans.union(
        outages.find_frozen_book(updates, trades, facts.hours_ns, timing.sample_ns, facts.consolidated),
        outages.find_frozen_side(changes, facts.hours_ns),
    )
    trades_ns = np.unique(records["time"][kept_rows])
    no_trades_ns = outages.find_silent_stream(trades_ns, updates["time"], facts.hours_ns)
    trades = trades[~spans.holds(frozen_ns, trades["time"])]
    _check_trade_prices(updates, trades, facts.consolidated, is_sampled=timing.sample_ns > 0)
    if facts.whole_book and len(frozen_ns):
        records = _clear_book_at(records, np.flatnonzero(is_book), book_ns, frozen_ns[:, 1])
        frozen_ns[:, 1] += _REFILL_NS
    repeats = len(trade_rows) - len(kept_rows)
    return records, Findings(timing.sample_ns, timing.lag_ns, repeats, spans.union(frozen_ns, no_trades_ns))


def _find_known_interval_ns(steps_ns: NDArray[np.int64], facts: StreamFacts) -> int | None:
    """Return the sampling interval that is stated or regular, or ``None`` if only the trades can show one."""
    if facts.sample_ns is not None:
        return facts.sample_ns
    interval_ns = sampling.find_regular_interval_ns(steps_ns)
    if interval_ns is None and facts.consolidated:
        return 0  # most trades are of other venues, so it is no sign that they never show in this book
    return interval_ns


def _keep_last_of_each_time(events: NDArray[Any]) -> NDArray[Any]:
    return events.take(np.flatnonzero(np.diff(events["time"], append=2**62)))


def _take_first_of_each_time(records: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
    _, firsts = np.unique(records["time"][rows], return_index=True)
    return records.take(rows[firsts])


def _select_visible(records: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Select the rows of those trades that may have met the book."""
    return rows.compress((records["action"][rows] == actions.TRADE) & (records["size"][rows] > 0))


def _skip_rows(
    records: NDArray[Any], rows: NDArray[np.intp], is_skipped: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Turn the records at the marked rows into ``SKIP``, and return the other rows."""
    records["action"][rows[is_skipped]] = actions.SKIP
    return rows[~is_skipped]


def _mark_plain_repeats(trades: NDArray[Any], has_ids: bool) -> NDArray[np.bool_]:
    """Mark the repeats that show without the book: by their ids, or because every trade has them."""
    if has_ids:
        is_repeat = repeated_trades.mark_repeated_ids(trades)
        if is_repeat.any():
            return is_repeat
    near_copies = repeated_trades.count_usual_copies(trades, _RESENT_NS)
    if near_copies == 1:
        return np.zeros(len(trades), np.bool_)
    exact_copies = repeated_trades.count_usual_copies(trades)
    if exact_copies > 1:
        return repeated_trades.mark_later_copies(trades, exact_copies)
    return repeated_trades.mark_later_copies(trades, near_copies, _RESENT_NS)


def _move_to_book_clock(
    records: NDArray[Any], rows: NDArray[np.intp], falls: Amounts, timing: Timing
) -> None:
    """Take off the day's lag, then that of each window, and then match each visible trade to its fall."""
    times_ns = records["time"]
    visible_rows = _select_visible(records, rows)
    times_ns[rows] -= timing.lag_ns
    volumes, _ = sum_volumes(records.take(visible_rows))
    drift = measure_drift(volumes, falls, timing)
    times_ns[rows] -= drift.lag_at(times_ns[rows])
    tolerances_ns = drift.tolerance_at(times_ns[visible_rows])
    if tolerances_ns.any() and (timing.tolerance_ns or not timing.sample_ns):
        times_ns[visible_rows] = retime_trades(records.take(visible_rows), falls, tolerances_ns)


def _hide_unshown_trades(
    records: NDArray[Any], rows: NDArray[np.intp], falls: Amounts, updates: NDArray[Any], facts: StreamFacts
) -> None:
    """Turn a trade into a ``PRINT``, which fills no order, if a book that shows every change does not show it.

    Such a trade is a repeat, or met a hidden order or another venue's. That is no evidence if the book hardly ever
    shows a trade, or if it is one venue's quote among several and the trade is known to be of that venue.
    """
    if facts.consolidated and not facts.mixed_trades:
        return
    trades = records.take(rows)
    volumes, volume_rows = sum_volumes(trades)
    lost = find_simultaneous_falls(volumes, falls)
    is_shown = lost >= volumes.size if facts.mixed_trades else lost > 0
    before = updates.take(np.searchsorted(updates["time"], volumes.time_ns) - 1, mode="clip")
    is_at_touch = (volumes.price == before["bid"]) | (volumes.price == before["ask"])
    is_hidden = repeated_trades.mark_copies_beyond_fall(trades, falls)
    needed = 0 if facts.mixed_trades else _SHOWN_SHARE * is_at_touch.sum()
    if is_shown.sum() >= max(checks.ENOUGH_TRADES, needed):
        is_hidden |= (is_at_touch & ~is_shown)[volume_rows]
    records["action"][rows[is_hidden]] = actions.PRINT


def _measure_level_size(records: NDArray[Any]) -> float:
    """Measure the median size of a level, from a sample of the records."""
    sample = records[:: len(records) // 10_000 + 1]
    sizes = sample["size"][(sample["action"] >= actions.LEVEL) & (sample["size"] > 0)]
    return float(np.median(sizes)) if len(sizes) else 0.0


def _check_trade_prices(
    updates: NDArray[Any], trades: NDArray[Any], consolidated: bool, is_sampled: bool
) -> None:
    """Check the trades that met a book which was known and had two sides."""
    next_updates = np.searchsorted(updates["time"], trades["time"])
    before = updates.take(next_updates - 1, mode="clip")
    after = updates.take(next_updates, mode="clip")
    is_known = (next_updates > 0) & ~indexing.mark_halted(updates)[next_updates - 1]
    is_known &= (before["bid"] > 0) & (before["bid"] < before["ask"])
    checks.check_prices(trades[is_known], before[is_known], after[is_known], consolidated, is_sampled)


def _clear_book_at(
    records: NDArray[Any],
    book_rows: NDArray[np.intp],
    book_ns: NDArray[np.int64],
    times_ns: NDArray[np.int64],
) -> NDArray[Any]:
    """Insert a ``CLEAR`` at each of these times. A level whose removal was lost would otherwise stay on offer."""
    times_ns = times_ns[times_ns <= book_ns[-1]]
    clears = np.zeros(len(times_ns), records.dtype)
    clears["time"] = times_ns
    clears["action"] = actions.CLEAR
    return np.insert(records, book_rows[np.searchsorted(book_ns, times_ns)], clears)
