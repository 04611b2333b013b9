"""What Databento's records mean, whether they came as DBN or as an export.

US equities that trade by day become one tape for each New York day. Everything else becomes one
tape for each UTC day: that is where Databento cuts its files and puts a snapshot of the book.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import databento_dbn as dbn
import numpy as np
from numpy.typing import NDArray

from lob_gym.data import feeds, venues
from lob_gym.data.builder import conventions as usual
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.tapes import Day, Instrument, by_date
from lob_gym.data.layout import ASKS, BIDS, NS, PRICE, SIZE
from lob_gym.data.readers.databento.publishers import CME, CONSOLIDATED, TOKYO, VENUES
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

LAYOUTS: dict[type, np.dtype[np.void]] = {
    kind: np.dtype([(name, {"u8": "i8", "S1": "u1"}.get(code, code)) for name, code in kind._dtypes])
    for kind in (dbn.MBOMsg, dbn.MBP10Msg, dbn.MBP1Msg)
}
"""Each kind of record as DBN lays it out, the richest first."""
_DEPTHS = {layout.itemsize: depth for layout, depth in zip(LAYOUTS.values(), (None, 10, 1), strict=True)}
_LEVEL = np.dtype([("price", "i8", 2), ("size", "u4", 2), ("count", "u4", 2)])

_ACTIONS = np.full(256, -1, np.int8)
_ACTIONS[list(b"ACMRTFN")] = feed.NEW, feed.REDUCE, feed.MODIFY, feed.CLEAR, feed.TRADE, feed.FILL, feed.SKIP
_SIDES = np.zeros(256, np.int8)
_SIDES[list(b"BA")] = 1, -1


class DatabentoReader(feeds.Reader):
    single = False
    """Whether the file's header shows that it holds one instrument on one day."""
    _surveying = False
    """Whether this pass only lists the days, for which the best level is enough."""

    def __init__(self, source: feeds.Feed) -> None:
        super().__init__(source)
        self.file = source.files[0].file
        self._ids: dict[Day, int] = {}
        self._latest_ns: dict[Day, int] = {}

    @abstractmethod
    def batches(self) -> Iterator[NDArray[Any]]:
        """The file's records, as arrays of one of the ``LAYOUTS``."""

    @abstractmethod
    def symbol(self, instrument_id: int, date: str) -> str: ...

    def survey(self) -> dict[Day, str]:
        seen: defaultdict[Day, set[str]] = defaultdict(set)
        active, self._surveying = set(), True
        for day, records in self.decode():
            times = records["time"]
            action = records["action"]
            us_stock = venues.is_us_stock(day.venue)
            trades = ((action == feed.TRADE) | (action == feed.PRINT)) & (records["size"] > 0)
            open_ns, close_ns = self.instruments[day].hours_ns or (
                usual.US_OPEN_NS,
                usual.us_close_ns(day.date),
            )
            in_hours = (times >= open_ns) & (times < close_ns)
            signs = {
                "signed": trades
                & (records["price"] <= 0),  # a calendar spread, whose prices a tape cannot hold
                "book": ((action >= feed.NEW) & (action <= feed.FILL)) | (action >= feed.RESTORE),
                "active": in_hours & (trades | (action == feed.NEW)) if us_stock else trades,
            }
            seen[day] |= {sign for sign, rows in signs.items() if rows.any()}
            if seen[day] == {"book", "active"}:
                active.add(day.ticker)
                if not self.picks and len(active) > feeds.MAX_UNPICKED:
                    raise feeds.too_many(self.file, len(active))
                if self.single:
                    break
        return {day: _why_not(signs) for day, signs in seen.items()}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        for batch in self.batches():
            for key, rows in feeds.grouped(
                batch["publisher_id"].astype(np.int64) << 32 | batch["instrument_id"]
            ):
                publisher, instrument_id = divmod(key, 1 << 32)
                venue = VENUES.get(publisher, f"publisher {publisher}")
                by_day = venues.is_us_stock(venue) and not venues.is_overnight(venue)
                zone = usual.NEW_YORK if by_day else "UTC"
                for date, part, midnight_ns in by_date(batch["ts_recv"][rows], zone):
                    if day := self.day(venue, self.symbol(instrument_id, date), date):
                        if self._ids.setdefault(day, instrument_id) != instrument_id:
                            raise DataError(
                                f"{self.file}: two instrument ids are both {day.ticker} on {date}"
                            )
                        yield day, self._records(day, zone, midnight_ns, batch.take(rows[part]))

    def _records(self, day: Day, zone: str, midnight_ns: int, rows: NDArray[Any]) -> NDArray[Any]:
        flags, action = rows["flags"].copy(), _ACTIONS[rows["action"]]
        if (action < 0).any():
            raise DataError(
                f"{self.file}: {chr(rows['action'][action < 0][0])!r} is not one of Databento's actions"
            )
        depth = _DEPTHS[rows.itemsize]
        if not depth and (flags & dbn.F_MBP).any():
            raise DataError(f"{self.file}: {day.ticker} has price levels in place of orders; ask for MBP-10")
        if (flags & dbn.F_TOB).any() or (day in self.instruments and self.instruments[day].depth == 1):
            depth = 1  # the publisher shows only the top of its book
        self.instruments[day] = Instrument(
            zone,
            depth,
            consolidated=day.venue == CONSOLIDATED,
            by_contract=not venues.is_us_stock(day.venue) and day.venue != TOKYO,
            hours_ns=usual.overnight_hours_ns(day.date) if venues.is_overnight(day.venue) else None,
            unknown_orders=0,
        )
        records = feed.records(
            self._times(day, midnight_ns, rows),
            action,
            _SIDES[rows["side"]],
            _prices(rows["price"]),
            rows["size"],
        )
        _mend_undefined(records, rows)
        last, unsure = flags & dbn.F_LAST != 0, flags & dbn.F_MAYBE_BAD_BOOK != 0
        records["flags"] = last * feed.LAST + unsure * feed.UNSURE
        if not _DEPTHS[rows.itemsize]:
            records["id"] = rows["order_id"]
            records["action"][(action == feed.NEW) & (flags & dbn.F_SNAPSHOT != 0)] = feed.RESTORE
            records["action"][np.isin(action, (feed.NEW, feed.MODIFY)) & (flags & dbn.F_TOB != 0)] = (
                feed.QUOTE
            )
            return records
        books = _books(rows, 1 if self._surveying else depth or 1)
        trades = records[action == feed.TRADE]
        if day.venue.startswith(usual.NASDAQ):  # there, a trade with no side is hidden or a cross
            trades["action"][trades["side"] == 0] = feed.PRINT
        trades["side"] = 0  # the book shows it, and some exports give the resting side
        doubts = records[unsure][:1]
        doubts["action"] = feed.SKIP
        return np.concatenate([feed.from_snapshots(records["time"], books), trades, doubts])

    def _times(self, day: Day, midnight_ns: int, rows: NDArray[Any]) -> NDArray[np.int64]:
        snapshot = rows["flags"] & dbn.F_SNAPSHOT != 0  # whose ts_event is when each order was last changed
        stale = snapshot | (np.abs(rows["ts_event"] - rows["ts_recv"]) > 60 * NS)
        times = np.where(stale, rows["ts_recv"], rows["ts_event"]) - midnight_ns
        rising: NDArray[np.int64] = np.maximum.accumulate(np.maximum(times, self._latest_ns.get(day, 0)))
        if (late := np.flatnonzero((rising - times > 60 * NS) & ~snapshot)).size:
            when = np.datetime64(int(rows["ts_event"][late[0]]), "ns")
            raise DataError(f"{self.file}: time runs backwards for {day.ticker} at ts_event {when}Z")
        self._latest_ns[day] = int(rising[-1])
        return rising

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        if self.instruments[day].depth is None and day.venue.startswith(usual.NASDAQ):
            _mark_nasdaq_prints(records)
        elif self.instruments[day].depth is None and day.venue == CME:
            _cancel_before_matching(records)
        return super().build(day, records)


def _prices(billionths: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.where(billionths == dbn.UNDEF_PRICE, 0, billionths / dbn.FIXED_PRICE_SCALE)


def _mend_undefined(records: NDArray[Any], rows: NDArray[Any]) -> None:
    """Databento marks a missing size or price with the largest integer, which must not pass for an amount."""
    unsized = np.flatnonzero(rows["size"] == dbn.UNDEF_ORDER_SIZE)
    action = records["action"][unsized]
    records["size"][unsized] = np.where(action == feed.REDUCE, feed.ALL, 0)
    records["action"][unsized[action == feed.MODIFY]] = feed.SKIP
    unpriced = np.flatnonzero(rows["price"] == dbn.UNDEF_PRICE)
    records["size"][unpriced[records["action"][unpriced] == feed.TRADE]] = 0


def _books(rows: NDArray[Any], depth: int) -> NDArray[np.float64]:
    """[row, half, level, price | size]. An empty level is (0, 0)."""
    levels = rows.getfield(np.dtype((_LEVEL, (depth,))), LAYOUTS[dbn.MBP1Msg].itemsize - _LEVEL.itemsize)
    books = np.empty((len(rows), 2, depth, 2))
    for half in (BIDS, ASKS):
        prices, sizes = levels["price"][..., half].copy(), levels["size"][..., half].copy()
        shown = (prices > 0) & (prices != dbn.UNDEF_PRICE) & (sizes > 0) & (sizes != dbn.UNDEF_ORDER_SIZE)
        books[:, half, :, PRICE] = prices * shown / dbn.FIXED_PRICE_SCALE
        books[:, half, :, SIZE] = sizes * shown
    return books


def _why_not(signs: set[str]) -> str:
    if "signed" in signs:
        return "trades at zero or below"
    if "active" not in signs:
        return "has only a snapshot, or no activity in trading hours"
    return "" if "book" in signs else "has trades but no book"


def _mark_nasdaq_prints(records: NDArray[Any]) -> None:
    """On NASDAQ a trade with no side is hidden or a cross, and a fill with no trade is part of a cross."""
    action, times = records["action"], records["time"]
    sideless = (action == feed.TRADE) & (records["side"] == 0)
    explained = ((action == feed.TRADE) & ~sideless) | (action == feed.FILL)
    bare = (action == feed.FILL) & ~np.concatenate([[False], explained[:-1]])
    action[sideless] = np.where(np.isin(times[sideless], times[bare]), feed.CROSS, feed.PRINT)
    action[bare] = feed.SKIP


def _cancel_before_matching(records: NDArray[Any]) -> None:
    """CME lists a step's fills first, and only then the orders that it cancelled to prevent a self-match.

    They were gone by the time that the orders behind them traded, so they move to the front, in place.
    """
    ends = (records["flags"] & feed.LAST != 0)[:-1] | (np.diff(records["time"]) != 0)
    steps = np.concatenate([[0], np.cumsum(ends)])
    rows = np.flatnonzero(np.isin(steps, steps[(records["action"] == feed.TRADE) & (records["side"] != 0)]))
    steps, part = steps[rows], records[rows]
    _, order, mentions = np.unique([steps, part["id"]], axis=1, return_inverse=True, return_counts=True)
    unfilled = (part["action"] == feed.REDUCE) & (mentions[order.ravel()] == 1)
    moved = part[np.lexsort((~unfilled, steps))]
    moved["flags"] = part["flags"]
    records[rows] = moved
