"""The columns of the book, trades and orders tables, from files and from frames alike."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data import venues
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import NEW_YORK, overnight_hours_ns
from lob_gym.data.builder.tapes import Day, Instrument, by_date
from lob_gym.data.feeds import Feed
from lob_gym.data.io.file import File, reading
from lob_gym.data.io.rows import FLAGS, Block, Column, blocks, frame_blocks, named, table_in
from lob_gym.data.io.table import snake_case
from lob_gym.data.readers.tables.times import read_times
from lob_gym.data.readers.trades import optional_columns, trade_records
from lob_gym.data.seams import JoiningReader
from lob_gym.errors import DataError

MAX_LEVELS = 500
_SIDES = {"bid": 1, "ask": -1, "buy": 1, "sell": -1}
_ACTIONS = {"add": feed.NEW, "cancel": feed.REDUCE, "modify": feed.MODIFY, "execute": feed.TAKE}
_LEVEL = re.compile(r"(?:bid|ask)_(?:price|size)_(\d+)")
_LABELS = ("ticker", "symbol", "venue")


class Input(NamedTuple):
    """One table."""

    kind: str
    name: Any
    header: list[str]
    blocks: Callable[[dict[str, Column]], Iterator[Block]]


def from_file(kind: str, file: File, heading: str = "") -> Input:
    table = table_in(file, heading)
    return Input(kind, file, table.header, functools.partial(blocks, file, table))


def from_frame(kind: str, frame: Any) -> Input:
    """A polars or a pandas frame."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    elif hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        unnamed_times = frame.index.name is None and frame.index.dtype.kind == "M"
        frame = frame.rename_axis("time") if unnamed_times else frame
        frame = frame.reset_index(drop=frame.index.name in frame.columns)
        frame = pl.DataFrame(
            [_series(f"{name} {'_' * at}", cells) for at, (name, cells) in enumerate(frame.items())]
        )
    if not isinstance(frame, pl.DataFrame):
        raise DataError(
            f"{kind} must be a polars or pandas frame or a file's path, not {type(frame).__name__}"
        )
    if not len(frame):
        raise DataError(f"{kind} has no rows")
    return Input(
        kind, kind, list(map(snake_case, frame.columns)), functools.partial(frame_blocks, kind, [frame])
    )


def _series(name: str, cells: Any) -> pl.Series:
    """A pandas column, without the pyarrow that polars would need for it."""
    if zone := getattr(getattr(cells.dtype, "tz", None), "key", None):
        return (
            pl.Series(name, cells.to_numpy("datetime64[ns]"))
            .dt.replace_time_zone("UTC")
            .dt.convert_time_zone(zone)
        )
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biufM":
        return pl.Series(
            name, cells.to_numpy("datetime64[ns]" if cells.dtype.kind == "M" else None), nan_to_null=True
        )
    return pl.Series(name, cells.astype(str).to_numpy(object, na_value="").tolist(), pl.String).set(
        pl.Series(cells.isna().to_numpy()), None
    )


class TablesReader(JoiningReader):
    def __init__(
        self,
        feed: Feed,
        inputs: list[Input],
        ticker: str,
        venue: str,
        timezone: str | None,
        instrument: Instrument,
    ) -> None:
        super().__init__(feed)
        self._inputs, self._ticker, self._venue, self._stated = inputs, ticker, venue, instrument
        self._timezone = timezone
        self._zones: dict[tuple[str, str], str] = {}
        self._snapshot_ns: dict[Day, int] = {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        for table in self._inputs:
            with reading(table.name):
                for whole in table.blocks(_columns(table)):
                    for venue, ticker, block in self._instruments_in(whole):
                        yield from self._days(table, venue, ticker, block)

    def _days(
        self, table: Input, venue: str, ticker: str, block: Block
    ) -> Iterator[tuple[Day, NDArray[Any]]]:
        """The records of one instrument's rows, a day at a time."""
        zone = self._timezone or (NEW_YORK if venues.is_us_stock(venue) else None)
        times, zone = read_times(block, self._zones.get((venue, ticker), zone))
        self._zones[venue, ticker] = zone
        self.rising((table.name, venue, ticker), block, "time", times)
        new = self.follow((table.kind, venue, ticker), table.name, times, block.frame.drop("time"))
        block = block.take(new)
        times = times[new]
        overnight = venues.is_overnight(venue) and not self._stated.hours_ns
        if overnight:
            zone = "UTC"
        for date, rows, midnight_ns in by_date(times, zone):
            day = self.day(venue, ticker, date)
            if day:
                hours_ns = overnight_hours_ns(date) if overnight else self._stated.hours_ns
                instrument = dataclasses.replace(self._stated, timezone=zone, hours_ns=hours_ns)
                self.instruments.setdefault(day, instrument)
                yield day, self._records(table.kind, day, block.take(rows), times[rows] - midnight_ns)

    def _instruments_in(self, whole: Block) -> Iterator[tuple[str, str, Block]]:
        """A column of tickers or of venues keeps several instruments in one table apart."""
        column = next((name for name in ("ticker", "symbol") if name in whole.frame.columns), "")
        for ticker, part in whole.by(column) if column else [(self._ticker, whole)]:
            for venue, block in part.by("venue") if "venue" in part.frame.columns else [(self._venue, part)]:
                if self._venue in ("", venue):
                    yield venue, ticker.upper(), block

    def _records(self, kind: str, day: Day, block: Block, times: NDArray[np.int64]) -> NDArray[Any]:
        names = block.frame.columns
        if kind == "orders":
            return _orders(block, times)
        if "price" not in names:
            books = block.books([name for name in names if _LEVEL.fullmatch(name)])
            self.instruments[day] = dataclasses.replace(self.instruments[day], depth=books.shape[2])
            return feed.from_snapshots(times, books)
        block.refuse(block.frame["price"] == 0, "price", "and must be above zero")
        if kind == "trades":
            return trade_records(block, times, "size")
        side = block.coded("side", _SIDES)
        levels = feed.records(times, feed.LEVEL, side, block.amounts("price"), block.amounts("size"))
        if "snapshot" not in names:
            return levels
        stamps = np.where(block.coded("snapshot", FLAGS), times, -1)  # the rows of one snapshot share a time
        starts = (stamps >= 0) & (np.diff(stamps, prepend=self._snapshot_ns.get(day, -1)) != 0)
        self._snapshot_ns[day] = int(stamps[-1])
        return feed.with_clears(levels, starts)


def file_reader(feed: Feed) -> TablesReader:
    files = sorted(feed.files, key=lambda item: (item.role.split()[0], _first_time(item.file)))
    inputs = [from_file(item.role.split()[0], item.file) for item in files]
    return TablesReader(
        feed, inputs, files[0].role.split(" ", 1)[1].removeprefix("="), "", None, Instrument()
    )


def _first_time(file: File) -> str:
    with reading(file):
        table = table_in(file)
    return table.first("time") if "time" in table.header else ""


def _columns(table: Input) -> dict[str, Column]:
    header = table.header
    kinds: dict[str, Any] = {
        name: pl.String for name in ("time", *_LABELS) if name == "time" or name in header
    }
    numbers = [int(match[1]) for match in map(_LEVEL.fullmatch, header) if match]
    optional = ["snapshot"]
    if table.kind == "book" and (numbers or not {"side", "price"} & set(header)):
        if not 1 <= min(numbers, default=1) <= max(numbers, default=1) <= MAX_LEVELS:
            raise DataError(
                f"{table.name}: levels are numbered from 1, as in bid_price_1, to at most {MAX_LEVELS}"
            )
        levels = range(1, max(numbers, default=1) + 1)
        optional = [
            f"{side}_{what}_{n}" for side in ("bid", "ask") for n in levels for what in ("price", "size")
        ]
        return named(table.name, header, kinds | dict.fromkeys(optional, pl.Float64), optional)
    kinds |= {"price": pl.Float64, "size": pl.Float64}
    kinds |= {"side": pl.String} if table.kind != "trades" or "side" in header else {}
    if table.kind == "orders":
        kinds |= {"order_id": pl.String, "action": pl.String}
        optional = ["side", "price", "size", "order_id"]
    elif table.kind == "trades":
        return named(table.name, header, kinds, ["side"]) | optional_columns(header)
    elif flag := next((name for name in ("snapshot", "is_snapshot") if name in header), None):
        return named(table.name, header, kinds, []) | {
            "snapshot": Column(header.index(flag), pl.String, True)
        }
    return named(table.name, header, kinds, optional)


def _orders(block: Block, times: NDArray[np.int64]) -> NDArray[Any]:
    action, side = block.coded("action", _ACTIONS), block.coded("side", _SIDES | {"": 0})
    price, size, ids = block.amounts("price"), block.amounts("size"), block.frame["order_id"]
    placed = (action == feed.NEW) | (action == feed.MODIFY)
    block.refuse((action == feed.NEW) & (side == 0), "side", "but a new order needs one")
    block.refuse(placed & (price == 0), "price", "but an order needs one")
    block.refuse(
        pl.Series(action != feed.REDUCE) & block.frame["size"].is_null(), "size", "which only a cancel may be"
    )
    block.refuse(
        pl.Series(action != feed.TAKE) & ids.is_null(), "order_id", "which only a hidden execution may be"
    )
    rows = feed.records(
        times, action, side, price, np.where((action == feed.REDUCE) & (size == 0), feed.ALL, size)
    )
    rows["id"] = block.ids("order_id").fill_null(-1).to_numpy()
    rows["flags"] = feed.LAST
    return rows
