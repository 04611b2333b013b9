"""Translates Databento's records into ours, whether they came as DBN or as an export.

US equities that trade by day become one tape for each New York day. Everything else becomes one
tape for each UTC day: that is where Databento cuts its files and puts a snapshot of the book.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import databento_dbn as dbn
import numpy as np
from numpy.typing import NDArray

from lob_gym.data import feeds, venues
from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import NASDAQ, NEW_YORK, find_overnight_hours_ns, find_us_hours_ns
from lob_gym.data.builder.days import Day, Instrument, split_by_date
from lob_gym.data.builder.records import ENDS_STEP, UNSURE, WHOLE_ORDER, diff_snapshots, make_records
from lob_gym.data.layout import ASKS, BIDS, BUY, NS, PRICE, SELL, SIZE
from lob_gym.data.readers.databento.publishers import CME, CONSOLIDATED, TOKYO, VENUES
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError


def _make_layout(record_class: Any) -> np.dtype[np.void]:
    """Copy Databento's dtype for a kind of record, with signed times and ids, and with letters as numbers."""
    replacements = {"u8": "i8", "S1": "u1"}
    return np.dtype([(name, replacements.get(code, code)) for name, code in record_class._dtypes])


LAYOUTS: dict[type, np.dtype[np.void]] = {
    record_class: _make_layout(record_class) for record_class in (dbn.MBOMsg, dbn.MBP10Msg, dbn.MBP1Msg)
}
"""Each kind of record as DBN lays it out, the richest first."""
MBO, MBP10, MBP1 = LAYOUTS.values()
_DEPTH_BY_SIZE = {MBO.itemsize: None, MBP10.itemsize: 10, MBP1.itemsize: 1}
_LEVEL = np.dtype([("price", "i8", 2), ("size", "u4", 2), ("count", "u4", 2)])
_FIRST_LEVEL_OFFSET = MBP1.itemsize - _LEVEL.itemsize
_LONGEST_DELAY_NS = 60 * NS
"""A time that is further than this from its receipt, or from the rows before, is not that of its event."""

_ACTION_LETTERS = {
    "A": actions.NEW,
    "C": actions.REDUCE,
    "M": actions.MODIFY,
    "R": actions.CLEAR,
    "T": actions.TRADE,
    "F": actions.FILL,
    "N": actions.SKIP,
}
_ACTIONS = np.array([_ACTION_LETTERS.get(chr(code), -1) for code in range(256)], np.int8)
_SIDES = np.array([{"B": BUY, "A": SELL}.get(chr(code), 0) for code in range(256)], np.int8)


@dataclass
class _DaySurvey:
    """What a day's records have shown so far."""

    has_book: bool = False
    is_active: bool = False
    has_unpriced_trades: bool = False
    """Whether it trades at zero or below, as a calendar spread does. A tape cannot hold such prices."""

    def note(self, day: Day, instrument: Instrument, records: NDArray[Any]) -> None:
        action = records["action"]
        is_trade = ((action == actions.TRADE) | (action == actions.PRINT)) & (records["size"] > 0)
        is_book = ((action >= actions.NEW) & (action <= actions.FILL)) | (action >= actions.RESTORE)
        is_activity = is_trade
        if venues.is_us_stock(day.venue):
            open_ns, close_ns = instrument.hours_ns or find_us_hours_ns(day.date)
            is_in_hours = (records["time"] >= open_ns) & (records["time"] < close_ns)
            is_activity = is_in_hours & (is_trade | (action == actions.NEW))
        self.has_book |= bool(is_book.any())
        self.is_active |= bool(is_activity.any())
        self.has_unpriced_trades |= bool((is_trade & (records["price"] <= 0)).any())

    def explain_why_empty(self) -> str:
        """Say why the day has nothing to replay, or return an empty string if it has."""
        if self.has_unpriced_trades:
            return "trades at zero or below"
        if not self.is_active:
            return "has only a snapshot, or no activity in trading hours"
        return "" if self.has_book else "has trades but no book"


class DatabentoReader(feeds.FeedReader):
    """Reads one of Databento's files. A subclass for each encoding supplies its rows and its symbols.

    Attributes:
        file: The file.
        holds_one_day: Whether the file's header shows that it holds one instrument on one day.
        is_surveying: Whether this pass only lists the days, for which the best level is enough.
        has_receive_times: Whether ``ts_recv`` is the file's own. An export may have lost that column.
    """

    def __init__(self, feed: feeds.Feed) -> None:
        super().__init__(feed)
        self.file = feed.files[0].file
        self.holds_one_day = False
        self.is_surveying = False
        self.has_receive_times = True
        self._instrument_ids: dict[Day, int] = {}
        self._latest_ns: dict[Day, int] = {}

    @abstractmethod
    def read_batches(self) -> Iterator[NDArray[Any]]:
        """Yield the file's rows, as arrays of one of the ``LAYOUTS``."""

    @abstractmethod
    def look_up_symbol(self, instrument_id: int, date: str) -> str:
        """Return an instrument's symbol on a date, or its id if the file does not name it."""

    def survey(self) -> dict[Day, str]:
        """List the days, each with the reason, if any, why it has nothing to replay."""
        self.is_surveying = True
        surveys: defaultdict[Day, _DaySurvey] = defaultdict(_DaySurvey)
        active_tickers = set()
        for day, records in self.decode():
            surveys[day].note(day, self.instruments[day], records)
            if not surveys[day].explain_why_empty():
                active_tickers.add(day.ticker)
                if not self.picks and len(active_tickers) > feeds.MAX_UNPICKED:
                    raise feeds.too_many_instruments_error(self.file, len(active_tickers))
                if self.holds_one_day:
                    break
        return {day: survey.explain_why_empty() for day, survey in surveys.items()}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of each batch, one instrument and day at a time."""
        for batch in self.read_batches():
            for (publisher_id, instrument_id), rows in group_by_instrument(batch):
                venue = VENUES.get(publisher_id, f"publisher {publisher_id}")
                trades_by_day = venues.is_us_stock(venue) and not venues.is_overnight(venue)
                zone = NEW_YORK if trades_by_day else "UTC"
                for date, day_rows, midnight_ns in split_by_date(batch["ts_recv"][rows], zone):
                    day = self.pick_day(venue, self.look_up_symbol(instrument_id, date), date)
                    if not day:
                        continue
                    if self._instrument_ids.setdefault(day, instrument_id) != instrument_id:
                        raise DataError(f"{self.file}: two instrument ids are both {day.ticker} on {date}")
                    yield day, self._translate(day, zone, midnight_ns, batch.take(rows[day_rows]))

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """Make the day's tape, once the quirks of its venue's orders are mended."""
        if self.instruments[day].depth is None:
            if day.venue.startswith(NASDAQ):
                _mark_nasdaq_prints(records)
            elif day.venue == CME:
                _move_self_match_cancels_first(records)
        return super().build(day, records)

    def _translate(self, day: Day, zone: str, midnight_ns: int, rows: NDArray[Any]) -> NDArray[Any]:
        """Turn some of a day's rows into records, and note what they show of the instrument."""
        flags = rows["flags"].copy()
        action = _ACTIONS[rows["action"]]
        if (action < 0).any():
            letter = chr(rows["action"][action < 0][0])
            raise DataError(f"{self.file}: {letter!r} is not one of Databento's actions")
        depth = _DEPTH_BY_SIZE[rows.itemsize]
        has_orders = depth is None
        if has_orders and (flags & dbn.F_MBP).any():
            raise DataError(f"{self.file}: {day.ticker} has price levels in place of orders; ask for MBP-10")
        if (flags & dbn.F_TOB).any() or (day in self.instruments and self.instruments[day].depth == 1):
            depth = 1  # the publisher shows only the top of its book
        self.instruments[day] = _describe_instrument(day, zone, depth)

        times_ns = self._read_times(day, midnight_ns, rows)
        prices = np.where(rows["price"] == dbn.UNDEF_PRICE, 0, rows["price"] / dbn.FIXED_PRICE_SCALE)
        received_ns = rows["ts_recv"] if self.has_receive_times else 0
        records = make_records(times_ns, action, _SIDES[rows["side"]], prices, rows["size"], received_ns)
        _mend_undefined(records, rows)
        is_last = flags & dbn.F_LAST != 0
        is_unsure = flags & dbn.F_MAYBE_BAD_BOOK != 0
        records["flags"] = is_last * ENDS_STEP + is_unsure * UNSURE
        if not has_orders:
            books = _read_books(rows, depth if depth and not self.is_surveying else 1)
            return _make_level_records(day, records, books, action == actions.TRADE, is_unsure)
        is_restored = (action == actions.NEW) & (flags & dbn.F_SNAPSHOT != 0)
        is_quote = np.isin(action, (actions.NEW, actions.MODIFY)) & (flags & dbn.F_TOB != 0)
        records["id"] = rows["order_id"]
        records["action"][is_restored] = actions.RESTORE
        records["action"][is_quote] = actions.QUOTE
        return records

    def _read_times(self, day: Day, midnight_ns: int, rows: NDArray[Any]) -> NDArray[np.int64]:
        """Read the exchange's times after midnight, and raise any that run back to the latest so far."""
        is_snapshot = (
            rows["flags"] & dbn.F_SNAPSHOT != 0
        )  # whose ts_event is when each order was last changed
        is_stale = is_snapshot | (np.abs(rows["ts_event"] - rows["ts_recv"]) > _LONGEST_DELAY_NS)
        times_ns = np.where(is_stale, rows["ts_recv"], rows["ts_event"]) - midnight_ns
        rising_ns: NDArray[np.int64] = np.maximum.accumulate(
            np.maximum(times_ns, self._latest_ns.get(day, 0))
        )
        late_rows = np.flatnonzero((rising_ns - times_ns > _LONGEST_DELAY_NS) & ~is_snapshot)
        if late_rows.size:
            when = np.datetime64(int(rows["ts_event"][late_rows[0]]), "ns")
            raise DataError(f"{self.file}: time runs backwards for {day.ticker} at ts_event {when}Z")
        self._latest_ns[day] = int(rising_ns[-1])
        return rising_ns


def group_by_instrument(rows: NDArray[Any]) -> Iterator[tuple[tuple[int, int], NDArray[np.intp]]]:
    """Yield each pair of a publisher id and an instrument id, with the indexes of its rows."""
    keys = (rows["publisher_id"].astype(np.int64) << 32) | rows["instrument_id"]
    for key, indexes in feeds.group_rows(keys):
        yield divmod(key, 1 << 32), indexes


def _describe_instrument(day: Day, zone: str, depth: int | None) -> Instrument:
    return Instrument(
        timezone=zone,
        depth=depth,
        consolidated=day.venue == CONSOLIDATED,
        by_contract=not venues.is_us_stock(day.venue) and day.venue != TOKYO,
        hours_ns=find_overnight_hours_ns(day.date) if venues.is_overnight(day.venue) else None,
        max_unknown_share=0,
    )


def _mend_undefined(records: NDArray[Any], rows: NDArray[Any]) -> None:
    """Mend the sizes and prices that Databento marks as missing with the largest integer."""
    unsized = np.flatnonzero(rows["size"] == dbn.UNDEF_ORDER_SIZE)
    action = records["action"][unsized]
    records["size"][unsized] = np.where(action == actions.REDUCE, WHOLE_ORDER, 0)
    records["action"][unsized[action == actions.MODIFY]] = actions.SKIP
    unpriced = np.flatnonzero(rows["price"] == dbn.UNDEF_PRICE)
    records["size"][unpriced[records["action"][unpriced] == actions.TRADE]] = 0


def _read_books(rows: NDArray[Any], depth: int) -> NDArray[np.float64]:
    """Read the levels of MBP rows as [row, half, level, price | size]. An empty level is (0, 0)."""
    levels = rows.getfield(np.dtype((_LEVEL, (depth,))), _FIRST_LEVEL_OFFSET)
    books = np.empty((len(rows), 2, depth, 2))
    for half in (BIDS, ASKS):
        prices = levels["price"][..., half].copy()
        sizes = levels["size"][..., half].copy()
        is_shown = (prices > 0) & (prices != dbn.UNDEF_PRICE) & (sizes > 0) & (sizes != dbn.UNDEF_ORDER_SIZE)
        books[:, half, :, PRICE] = prices * is_shown / dbn.FIXED_PRICE_SCALE
        books[:, half, :, SIZE] = sizes * is_shown
    return books


def _make_level_records(
    day: Day,
    records: NDArray[Any],
    books: NDArray[np.float64],
    is_trade: NDArray[np.bool_],
    is_unsure: NDArray[np.bool_],
) -> NDArray[Any]:
    """Turn MBP rows into the changes to their books, their trades, and a mark at the first that is unsure."""
    trades = records[is_trade]
    if day.venue.startswith(NASDAQ):  # there, a trade with no side is hidden or a cross
        trades["action"][trades["side"] == 0] = actions.PRINT
    trades["side"] = 0  # the book shows it, and some exports give the resting side
    first_unsure = records[is_unsure][:1]
    first_unsure["action"] = actions.SKIP
    return np.concatenate([diff_snapshots(records["time"], books, records["received"]), trades, first_unsure])


def _mark_nasdaq_prints(records: NDArray[Any]) -> None:
    """Mark NASDAQ's trades with no side as hidden or as crosses. A fill with no trade is part of a cross."""
    action = records["action"]
    times_ns = records["time"]
    is_trade = action == actions.TRADE
    is_fill = action == actions.FILL
    is_sideless = is_trade & (records["side"] == 0)
    may_precede_fill = (is_trade & ~is_sideless) | is_fill
    is_lone_fill = is_fill & ~np.concatenate([[False], may_precede_fill[:-1]])
    is_cross = np.isin(times_ns[is_sideless], times_ns[is_lone_fill])
    action[is_sideless] = np.where(is_cross, actions.CROSS, actions.PRINT)
    action[is_lone_fill] = actions.SKIP


def _move_self_match_cancels_first(records: NDArray[Any]) -> None:
    """Move to the front of their step, in place, the orders that CME cancelled to prevent a self-match.

    CME lists them after the step's fills, although they were gone by the time that the orders behind them traded.
    """
    ends_step = (records["flags"] & ENDS_STEP != 0)[:-1] | (np.diff(records["time"]) != 0)
    all_steps = np.concatenate([[0], np.cumsum(ends_step)])
    has_aggressor = (records["action"] == actions.TRADE) & (records["side"] != 0)
    rows = np.flatnonzero(np.isin(all_steps, all_steps[has_aggressor]))
    steps = all_steps[rows]
    matching = records[rows]
    _, orders, mentions = np.unique([steps, matching["id"]], axis=1, return_inverse=True, return_counts=True)
    is_unfilled_cancel = (matching["action"] == actions.REDUCE) & (mentions[orders.ravel()] == 1)
    reordered = matching[np.lexsort((~is_unfilled_cancel, steps))]
    reordered["flags"] = matching["flags"]  # so that each step still ends at its last record
    records[rows] = reordered
