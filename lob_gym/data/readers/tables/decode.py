"""Decodes the columns of the user's book, trades and orders tables, from files and from frames alike."""

import dataclasses
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data import venues
from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import NEW_YORK, find_overnight_hours_ns
from lob_gym.data.builder.days import Day, Instrument, split_by_date
from lob_gym.data.builder.records import ENDS_STEP, WHOLE_ORDER, diff_snapshots, insert_clears, make_records
from lob_gym.data.feeds import Feed
from lob_gym.data.io.blocks import BOOLEAN_CODES, Block, Column, find_columns, require_table
from lob_gym.data.io.file import File, blame_errors_on
from lob_gym.data.joining import JoiningReader
from lob_gym.data.readers.snapshots import read_snapshots
from lob_gym.data.readers.tables import get_table_name
from lob_gym.data.readers.tables.inputs import InputTable, open_file
from lob_gym.data.readers.tables.times import read_times
from lob_gym.data.readers.trades import find_optional_columns, read_trades
from lob_gym.errors import DataError, DataWarning

MAX_LEVELS = 500
_SIDES = {"bid": 1, "ask": -1, "buy": 1, "sell": -1}
_ACTIONS = {
    "add": actions.NEW,
    "cancel": actions.REDUCE,
    "modify": actions.MODIFY,
    "execute": actions.EXECUTION,
}
_LEVEL_HEADING = re.compile(r"(?:bid|ask)_(?:price|size)_(\d+)")
_LABEL_HEADINGS = ("ticker", "symbol", "venue")
_RECEIVED_HEADING = re.compile(
    r"(receive|received|recv|receipt|local)_?(time|ts|at|ns)|received|ts_(recv|local)"
)


class TablesReader(JoiningReader):
    """Reads a book and its trades, or orders, from any number of tables.

    Args:
        feed: Gives the picked tickers.
        inputs: The tables. Those of one kind must be in time order.
        ticker: The ticker of tables that have no column of tickers.
        venue: The venue of tables that have no column of venues. Where they have one, it picks their rows.
        timezone: The market's time zone, or ``None`` to take it from the venue or from the times.
        instrument: What the user has stated.
    """

    def __init__(
        self,
        feed: Feed,
        inputs: list[InputTable],
        ticker: str,
        venue: str,
        timezone: str | None,
        instrument: Instrument,
    ) -> None:
        super().__init__(feed)
        self._inputs = inputs
        self._ticker = ticker
        self._venue = venue
        self._timezone = timezone
        self._stated = instrument
        self._zones: dict[tuple[str, str], str] = {}
        self._last_snapshot_ns: dict[Day, int] = {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of each table in turn."""
        for table in self._inputs:
            with blame_errors_on(table.name):
                for mixed_block in table.read_blocks(_choose_columns(table) | _find_received(table.header)):
                    for venue, ticker, block in self._split_by_instrument(mixed_block):
                        yield from self._decode_block(table, venue, ticker, block)

    def _split_by_instrument(self, block: Block) -> Iterator[tuple[str, str, Block]]:
        """Yield each venue and ticker with its rows, as a table may have a column of either."""
        names = block.frame.columns
        ticker_column = next((name for name in ("ticker", "symbol") if name in names), "")
        by_ticker = block.group_by(ticker_column) if ticker_column else [(self._ticker, block)]
        for ticker, ticker_block in by_ticker:
            by_venue = ticker_block.group_by("venue") if "venue" in names else [(self._venue, ticker_block)]
            for venue, venue_block in by_venue:
                if self._venue in ("", venue):
                    yield venue, ticker.upper(), venue_block

    def _decode_block(
        self, table: InputTable, venue: str, ticker: str, block: Block
    ) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of one instrument's rows, a day at a time."""
        assumed_zone = self._timezone or (NEW_YORK if venues.is_us_stock(venue) else None)
        times_ns, zone = read_times(block, self._zones.get((venue, ticker), assumed_zone))
        self._zones[venue, ticker] = zone
        self.check_time_order((table.name, venue, ticker), block, "time", times_ns)
        block = block.with_columns(pl.Series("received", _read_receive_times(block, zone)))
        new_rows = self.join_block(
            (table.kind, venue, ticker), table.name, times_ns, block.frame.drop("time", "received")
        )
        block = block.take(new_rows)
        times_ns = times_ns[new_rows]
        is_overnight = venues.is_overnight(venue) and not self._stated.hours_ns
        if is_overnight:
            zone = "UTC"  # in which the session lies within one date
        for date, rows, midnight_ns in split_by_date(times_ns, zone):
            day = self.pick_day(venue, ticker, date)
            if day:
                hours_ns = find_overnight_hours_ns(date) if is_overnight else self._stated.hours_ns
                instrument = dataclasses.replace(self._stated, timezone=zone, hours_ns=hours_ns)
                self.instruments.setdefault(day, instrument)
                yield day, self._read_records(table.kind, day, block.take(rows), times_ns[rows] - midnight_ns)

    def _read_records(self, kind: str, day: Day, block: Block, times_ns: NDArray[np.int64]) -> NDArray[Any]:
        names = block.frame.columns
        received_ns = block.frame["received"].to_numpy()
        if kind == "orders":
            return _read_orders(block, times_ns, received_ns)
        if "price" not in names:
            books = read_snapshots(block, [name for name in names if _LEVEL_HEADING.fullmatch(name)])
            self.instruments[day] = dataclasses.replace(self.instruments[day], depth=books.shape[2])
            return diff_snapshots(times_ns, books, received_ns)
        block.refuse(block.frame["price"] == 0, "price", "and must be above zero")
        if kind == "trades":
            return read_trades(block, times_ns, "size", received_ns)
        return self._read_updates(day, block, times_ns, received_ns)

    def _read_updates(
        self, day: Day, block: Block, times_ns: NDArray[np.int64], received_ns: NDArray[np.int64]
    ) -> NDArray[Any]:
        sides = block.read_codes("side", _SIDES)
        prices = block.read_amounts("price")
        levels = make_records(times_ns, actions.LEVEL, sides, prices, block.read_amounts("size"), received_ns)
        if "snapshot" not in block.frame.columns:
            return levels
        # The rows of one snapshot share a time. Any other row gets -1.
        snapshot_ns = np.where(block.read_codes("snapshot", BOOLEAN_CODES), times_ns, -1)
        differs_from_last = np.diff(snapshot_ns, prepend=self._last_snapshot_ns.get(day, -1)) != 0
        self._last_snapshot_ns[day] = int(snapshot_ns[-1])
        return insert_clears(levels, (snapshot_ns >= 0) & differs_from_last)


def make_file_reader(feed: Feed) -> TablesReader:
    """Make the reader of a feed's files, about which the user has stated nothing."""
    files = sorted(feed.files, key=lambda item: (item.kind, _read_first_time(item.file)))
    inputs = [open_file(item.kind, item.file) for item in files]
    return TablesReader(
        feed, inputs, get_table_name(files[0]), venue="", timezone=None, instrument=Instrument()
    )


def _read_first_time(file: File) -> str:
    with blame_errors_on(file):
        table = require_table(file)
    return table.get_first_cell("time") if "time" in table.header else ""


def _choose_columns(table: InputTable) -> dict[str, Column]:
    """Find the columns that a table of its kind needs, and those that it may have."""
    header = table.header
    dtypes: dict[str, Any] = {"time": pl.String}
    dtypes |= {name: pl.String for name in _LABEL_HEADINGS if name in header}
    if table.kind == "book" and _holds_snapshots(header):
        level_headings = _list_level_headings(table)
        dtypes |= dict.fromkeys(level_headings, pl.Float64)
        return find_columns(table.name, header, dtypes, optional=level_headings)

    dtypes |= {"price": pl.Float64, "size": pl.Float64}
    if table.kind == "trades":
        if "side" in header:
            dtypes["side"] = pl.String
        return find_columns(table.name, header, dtypes, optional=["side"]) | find_optional_columns(header)
    dtypes["side"] = pl.String
    if table.kind == "orders":
        dtypes |= {"order_id": pl.String, "action": pl.String}
        return find_columns(table.name, header, dtypes, optional=["side", "price", "size", "order_id"])
    columns = find_columns(table.name, header, dtypes, optional=[])
    snapshot_heading = next((name for name in ("snapshot", "is_snapshot") if name in header), None)
    if snapshot_heading:
        columns["snapshot"] = Column(header.index(snapshot_heading), pl.String, optional=True)
    return columns


def _find_received(header: list[str]) -> dict[str, Column]:
    """Find the column that says when each row was received, if there is one."""
    for position, heading in enumerate(header):
        if _RECEIVED_HEADING.fullmatch(heading):
            return {"received": Column(position, pl.String, optional=True)}
    return {}


def _read_receive_times(block: Block, zone: str) -> NDArray[np.int64]:
    """Read when each row was received, or give zeros. Most uses need no such times, so a fault is only a warning."""
    unknown = np.zeros(len(block.frame), np.int64)
    if "received" not in block.frame.columns:
        return unknown
    try:
        block.refuse(block.frame["received"].is_null(), "received", "so the row has a gap")
        received_ns, _ = read_times(block, zone, "received")
    except DataError as error:
        warnings.warn(f"the receive times are left out: {error}", DataWarning, stacklevel=1)
        return unknown
    return received_ns


def _holds_snapshots(header: list[str]) -> bool:
    """Say whether a book is meant as snapshots: it has a level's column, or none of those of updates."""
    return any(map(_LEVEL_HEADING.fullmatch, header)) or not {"side", "price"} & set(header)


def _list_level_headings(table: InputTable) -> list[str]:
    """List the headings that every level needs, down to the deepest that the table mentions."""
    numbers = [int(match[1]) for match in map(_LEVEL_HEADING.fullmatch, table.header) if match] or [1]
    if min(numbers) < 1 or max(numbers) > MAX_LEVELS:
        raise DataError(
            f"{table.name}: levels are numbered from 1, as in bid_price_1, to at most {MAX_LEVELS}"
        )
    headings = []
    for side in ("bid", "ask"):
        for level in range(1, max(numbers) + 1):
            headings += [f"{side}_price_{level}", f"{side}_size_{level}"]
    return headings


def _read_orders(block: Block, times_ns: NDArray[np.int64], received_ns: NDArray[np.int64]) -> NDArray[Any]:
    action = block.read_codes("action", _ACTIONS)
    sides = block.read_codes("side", _SIDES | {"": 0})
    prices = block.read_amounts("price")
    sizes = block.read_amounts("size")
    is_new = action == actions.NEW
    is_cancel = action == actions.REDUCE
    block.refuse(is_new & (sides == 0), "side", "but a new order needs one")
    block.refuse((is_new | (action == actions.MODIFY)) & (prices == 0), "price", "but an order needs one")
    lacks_size = pl.Series(~is_cancel) & block.frame["size"].is_null()
    block.refuse(lacks_size, "size", "which only a cancel may be")
    lacks_id = pl.Series(action != actions.EXECUTION) & block.frame["order_id"].is_null()
    block.refuse(lacks_id, "order_id", "which only a hidden execution may be")

    records = make_records(
        times_ns, action, sides, prices, np.where(is_cancel & (sizes == 0), WHOLE_ORDER, sizes), received_ns
    )
    records["id"] = block.read_ids("order_id").fill_null(-1).to_numpy()
    records["flags"] = ENDS_STEP
    return records
