"""Decodes Tardis's files. Tardis cuts its days by the time at which it received a row. Tapes keep the exchange's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.days import Day, Instrument, split_by_date
from lob_gym.data.builder.ladder import TAPE_LEVELS
from lob_gym.data.builder.records import SAME_MESSAGE, diff_snapshots, insert_clears, make_records
from lob_gym.data.feeds import Feed
from lob_gym.data.io.blocks import BOOLEAN_CODES, Block, Column, find_columns, read_blocks, require_table
from lob_gym.data.io.file import File, blame_errors_on
from lob_gym.data.joining import JoiningReader
from lob_gym.data.layout import BUY, NS, SELL
from lob_gym.data.readers.snapshots import read_snapshots
from lob_gym.data.readers.tardis.names import get_exchange, get_kind, rank_kind, read_named_day
from lob_gym.data.readers.trades import find_optional_columns, read_trades
from lob_gym.errors import DataError

_EARLIEST_US = 10**15  # in 2001
_LATEST_US = 4 * 10**15  # in 2096
_LONGEST_DELAY_NS = 60 * NS
"""An exchange time further than this from the local one is that of a level's last change, or is wrong."""


class _DayRows(NamedTuple):
    """Some rows of one symbol on one day.

    Attributes:
        day: The day.
        block: The rows.
        local_ns: When Tardis received each, in nanoseconds since 1970.
        times_ns: The exchange's time of each, in nanoseconds after midnight.
    """

    day: Day
    block: Block
    local_ns: NDArray[np.int64]
    times_ns: NDArray[np.int64]


class TardisReader(JoiningReader):
    """Reads the books and the trades of one exchange."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._venue = get_exchange(self.files[0])
        self._book_kinds: dict[Day, str] = {}
        self._last_message_ids: dict[Day, int] = {}
        named_days = {read_named_day(item.file) for item in self.files}
        self._named_day = named_days.pop() if len(named_days) == 1 else None

    def survey(self) -> dict[Day, str] | None:
        """List the one day that all the files are named after, if there is one."""
        if self._named_day is None:
            return None
        day = self.pick_day(self._venue, self._named_day.symbol, self._named_day.date)
        return {day: ""} if day else {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of each file: the richest books first, and those of one kind in time order."""
        ordered = []
        for item in self.files:
            with blame_errors_on(item.file):
                first_time = require_table(item.file).get_first_cell("local_timestamp")
            ordered.append((rank_kind(item), first_time, item))
        for _, _, item in sorted(ordered):
            with blame_errors_on(item.file):
                yield from self._decode_file(item.file, get_kind(item))

    def _decode_file(self, file: File, kind: str) -> Iterator[tuple[Day, NDArray[Any]]]:
        for rows in self._read_day_rows(file, kind):
            day = rows.day
            if kind == "trades":
                self.instruments.setdefault(day, Instrument(continuous=True))
                yield day, read_trades(rows.block, rows.times_ns, "amount", rows.local_ns)
            elif self._book_kinds.setdefault(day, kind) != kind:
                continue  # a richer file has shown this day's book
            elif kind == "updates":
                yield from self._decode_updates(rows)
            else:
                level_columns = [name for name in rows.block.frame.columns if name.startswith(("bid", "ask"))]
                books = read_snapshots(rows.block, level_columns)
                self.instruments[day] = Instrument(depth=books.shape[2], continuous=True)
                yield day, diff_snapshots(rows.times_ns, books, rows.local_ns)

    def _decode_updates(self, rows: _DayRows) -> Iterator[tuple[Day, NDArray[Any]]]:
        day, block, local_ns, times_ns = rows
        if day not in self._last_message_ids:
            self.instruments[day] = Instrument(continuous=True)
            if not any(other.ticker == day.ticker for other in self._last_message_ids):
                yield day, make_records(times_ns[:1], actions.GAP)  # which skips all until the first snapshot
        sides = block.read_codes("side", {"bid": BUY, "ask": SELL})
        prices = block.read_amounts("price")
        levels = make_records(times_ns, actions.LEVEL, sides, prices, block.read_amounts("amount"), local_ns)
        is_snapshot = block.read_codes("is_snapshot", BOOLEAN_CODES) == 1
        # The rows of one message share a local time. Its sign here keeps a snapshot apart from an update.
        message_ids = np.where(is_snapshot, -local_ns, local_ns) if is_snapshot.any() else local_ns
        continues_message = np.diff(message_ids, prepend=self._last_message_ids.get(day, 0)) == 0
        self._last_message_ids[day] = int(message_ids[-1])
        levels["flags"] = continues_message * np.int16(SAME_MESSAGE)
        yield day, insert_clears(levels, is_snapshot & ~continues_message)

    def _read_day_rows(self, file: File, kind: str) -> Iterator[_DayRows]:
        """Yield a file's new rows, one picked symbol and day at a time."""
        table = require_table(file)
        for mixed_block in read_blocks(file, table, _choose_columns(file, table.header, kind)):
            for symbol, block in mixed_block.group_by("symbol"):
                local_ns, exchange_ns = _read_times(block)
                self.check_time_order((file, symbol), block, "local_timestamp", local_ns, slack_ns=NS)
                if not (self._named_day or self.pick_day(self._venue, symbol, "")):
                    continue
                new_rows = self.join_block((symbol, kind), file, local_ns, block.frame)
                block = block.take(new_rows)
                local_ns = local_ns[new_rows]
                exchange_ns = exchange_ns[new_rows]
                for date, rows, midnight_ns in split_by_date(local_ns, "UTC"):
                    day = self.pick_day(self._venue, self._name_symbol(file, symbol, date), date)
                    if day:
                        times_ns = np.maximum(exchange_ns[rows] - midnight_ns, 0)
                        yield _DayRows(day, block.take(rows), local_ns[rows], times_ns)

    def _name_symbol(self, file: File, symbol: str, date: str) -> str:
        """Return a symbol as the files' names spell it, if they state one. Rows of another day are then an error."""
        if self._named_day is None:
            return symbol
        as_in_name = symbol.upper().replace("/", "-").replace(":", "-")
        if self._named_day.symbol not in (as_in_name, symbol) or date != self._named_day.date:
            raise DataError(f"{file} has rows of {symbol!r} on {date}, against its name; rename it")
        return self._named_day.symbol


def _choose_columns(file: File, header: list[str], kind: str) -> dict[str, Column]:
    dtypes: dict[str, Any] = {"symbol": pl.String, "timestamp": pl.Int64, "local_timestamp": pl.Int64}
    if kind not in ("updates", "trades"):
        level_headings = _list_level_headings(header)
        dtypes |= dict.fromkeys(level_headings, pl.Float64)
        return find_columns(file, header, dtypes, optional=level_headings)
    dtypes |= {"side": pl.String, "price": pl.Float64, "amount": pl.Float64}
    if kind == "trades":
        return find_columns(file, header, dtypes, optional=["side"]) | find_optional_columns(header)
    dtypes["is_snapshot"] = pl.String
    return find_columns(file, header, dtypes, optional=[])


def _list_level_headings(header: list[str]) -> list[str]:
    """List the headings of the levels that a tape keeps, or those of the best quotes if there are no levels."""
    depth = sum(f"asks_{level}_price" in header for level in range(TAPE_LEVELS))
    if not depth:
        return ["bid_price", "bid_amount", "ask_price", "ask_amount"]
    headings = []
    for side in ("bids", "asks"):
        for level in range(depth):
            headings += [f"{side}_{level}_price", f"{side}_{level}_amount"]
    return headings


def _read_times(block: Block) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Read the local and the exchange's times since 1970. Where the exchange's is stale, the local one stands in."""
    local_us = block.frame["local_timestamp"]
    block.refuse(
        ~local_us.is_between(_EARLIEST_US, _LATEST_US), "local_timestamp", "not microseconds since 1970"
    )
    exchange_us = block.frame["timestamp"]
    local_ns = local_us.to_numpy() * 1000
    exchange_ns = exchange_us.to_numpy() * 1000
    is_stale = np.abs(exchange_ns - local_ns) > _LONGEST_DELAY_NS
    if is_stale.any():
        is_wrong = (exchange_us != 0) & ~exchange_us.is_between(_EARLIEST_US, _LATEST_US)
        block.refuse(is_wrong, "timestamp", "not microseconds since 1970")
        exchange_ns = np.where(is_stale, local_ns, exchange_ns)
    return local_ns, exchange_ns
