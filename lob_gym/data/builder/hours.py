"""Infers a day's trading hours from its trades, and marks the closures within them that no record states."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import venues
from lob_gym.data.builder import checks
from lob_gym.data.builder.conventions import DAY_NS, NEW_YORK, find_us_hours_ns, midnight_ns
from lob_gym.data.builder.days import Day, EmptyDayError, Instrument
from lob_gym.data.builder.ladder import TapeArrays
from lob_gym.data.layout import AUCTION, HALT, NS

_SHORTEST_CLOSURE_NS = 1800 * NS
"""A market with hours is taken to be closed after this long with no trade, unless it always trades so slowly."""
_NEAR_MIDNIGHT_NS = 600 * NS
_NO_CLOSURES = np.zeros(0, np.intp)


class TradingHours(NamedTuple):
    """When a market was open on one day.

    Attributes:
        open_ns: The open, in nanoseconds after midnight.
        close_ns: The close.
        continuous: Whether the market never closes.
        closures: For each time that it closed in between, the number of the last trade before.
    """

    open_ns: int
    close_ns: int
    continuous: bool = False
    closures: NDArray[np.intp] = _NO_CLOSURES


def infer_hours(
    day: Day, instrument: Instrument, arrays: TapeArrays, trade_rows: NDArray[np.intp], is_crypto: bool
) -> TradingHours:
    """Work out when the market was open, given the rows of the events that are trades."""
    if is_crypto:
        return TradingHours(*instrument.hours_ns) if instrument.hours_ns else _span_whole_day(day, instrument)
    trades_ns = arrays.events["time"][trade_rows]
    # A market is closed from its last trade until an auction.
    is_closure = (arrays.events["kind"][trade_rows[1:]] == AUCTION) & (np.diff(trades_ns) > 0)
    us_open_ns, us_close_ns = find_us_hours_ns(day.date)
    trades_in_us_hours = np.count_nonzero((trades_ns >= us_open_ns) & (trades_ns <= us_close_ns))
    looks_like_us_stock = instrument.timezone == NEW_YORK and trades_in_us_hours > 0.8 * len(trades_ns)
    if venues.is_us_stock(day.venue) or (looks_like_us_stock and not day.venue):
        if not instrument.hours_ns:
            if len(trades_ns) and not trades_in_us_hours:
                raise EmptyDayError("has no trade from 09:30 to 16:00 in New York; check the time zone")
            checks.check_time_zone(trades_ns, us_open_ns, us_close_ns)
        return _add_us_closures(instrument.hours_ns or (us_open_ns, us_close_ns), trades_ns, is_closure)
    if not len(trades_ns):
        open_ns, close_ns = instrument.hours_ns or (0, 0)
        return TradingHours(open_ns, close_ns)
    return _infer_from_trades(day, instrument, arrays.events["time"][[0, -1]], trades_ns, is_closure)


def _span_whole_day(day: Day, instrument: Instrument) -> TradingHours:
    """Return the hours of a market that never closes. A change of the clocks makes its day longer or shorter."""
    next_date = str(np.datetime64(day.date) + 1)
    length_ns = midnight_ns(next_date, instrument.timezone) - midnight_ns(day.date, instrument.timezone)
    return TradingHours(0, length_ns, continuous=True)


def _add_us_closures(
    hours_ns: tuple[int, int], trades_ns: NDArray[np.int64], is_before_auction: NDArray[np.bool_]
) -> TradingHours:
    """Find the closures of a US stock: before each auction but the closing one, and in long gaps within its hours."""
    open_ns, close_ns = hours_ns
    ends_before_close = trades_ns[1:] < close_ns
    is_in_hours = (trades_ns[:-1] >= open_ns) & ends_before_close
    is_closure = is_before_auction & ends_before_close
    is_closure[is_in_hours] |= _mark_long_gaps(np.diff(trades_ns)[is_in_hours])
    return TradingHours(open_ns, close_ns, closures=np.flatnonzero(is_closure))


def _infer_from_trades(
    day: Day,
    instrument: Instrument,
    event_span_ns: NDArray[np.int64],
    trades_ns: NDArray[np.int64],
    is_before_auction: NDArray[np.bool_],
) -> TradingHours:
    """Infer the hours of a venue whose rules are not known, given the times of its first and last events."""
    closures = np.flatnonzero(is_before_auction | _mark_long_gaps(np.diff(trades_ns)))
    if instrument.hours_ns:
        return TradingHours(*instrument.hours_ns, closures=closures)
    is_futures = venues.is_futures(day.venue)
    trades_all_day = trades_ns[0] < _NEAR_MIDNIGHT_NS and trades_ns[-1] > DAY_NS - _NEAR_MIDNIGHT_NS
    if trades_all_day and not len(closures) and not is_futures:
        return _span_whole_day(day, instrument)
    # Each end of the hours is that of the events, or that of the trades if the market was closed in between.
    gaps_ns = np.diff(trades_ns, prepend=event_span_ns[0], append=event_span_ns[1])
    was_closed = _mark_long_gaps(gaps_ns)[[0, -1]] | instrument.by_contract | is_futures
    open_ns, close_ns = np.where(was_closed, trades_ns[[0, -1]], event_span_ns).tolist()
    return TradingHours(open_ns, close_ns, closures=closures)


def _mark_long_gaps(gaps_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the gaps between trades that are closures. Leaving out a thin market's quiet hours would flatter fills."""
    mean_of_others_ns = (gaps_ns.sum() - gaps_ns) / max(len(gaps_ns) - 1, 1)
    short_ns = gaps_ns[gaps_ns <= _SHORTEST_CLOSURE_NS].astype(float)
    typical_ns = short_ns @ short_ns / max(short_ns.sum(), 1)  # the mean by time, which bursts do not lower
    shortest_ns = np.maximum(max(_SHORTEST_CLOSURE_NS, 20 * typical_ns), 20 * mean_of_others_ns)
    return np.asarray((gaps_ns > shortest_ns) & (len(gaps_ns) > 1))


def insert_halts(arrays: TapeArrays, trade_rows: NDArray[np.intp], closures: NDArray[np.intp]) -> TapeArrays:
    """Add a halt after the last trade before each closure, and a resumption after the first trade that follows it."""
    if not len(closures):
        return arrays
    # Each marker starts as a copy of that trade, for its time and its book.
    copied_rows = np.column_stack([trade_rows[closures], trade_rows[closures + 1]]).ravel()
    arrays = arrays.take(np.insert(np.arange(len(arrays.events)), copied_rows + 1, copied_rows))
    marker_rows = copied_rows + 1 + np.arange(len(copied_rows))
    arrays.events["kind"][marker_rows] = HALT
    arrays.events["side"][marker_rows] = -1
    arrays.events["size"][marker_rows] = 0
    arrays.events["price"][marker_rows] = np.resize([-1, 1], len(marker_rows))  # halted, resumed, and so on
    arrays.order_ids[marker_rows] = 0
    return arrays
