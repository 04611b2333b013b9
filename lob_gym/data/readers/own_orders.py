"""Reads a table of the user's own real orders, with a row for each order or for each fill."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lob_gym.data.io.blocks import Block, Column
from lob_gym.data.io.file import File, make_printable
from lob_gym.data.io.table_layout import PARQUET_MAGIC, list_cells
from lob_gym.data.layout import BUY, SELL
from lob_gym.data.readers.tables.inputs import InputTable, open_file, open_frame
from lob_gym.data.readers.tables.times import read_times
from lob_gym.errors import DataError

HEADINGS = {
    "time": "time sent sent_at sent_time order_time submit_time submitted_at created_at timestamp datetime",
    "side": "side buy_sell direction action",
    "size": "size order_size order_qty order_quantity quantity qty shares amount",
    "limit": "limit limit_price order_price price",
    "cancel_time": "cancel_time cancelled_at canceled_at cancelled_time canceled_time",
    "fill_time": "fill_time filled_at first_fill_time exec_time execution_time",
    "fill_size": "fill_size fill_qty fill_quantity last_qty exec_qty filled filled_size filled_qty filled_quantity",
    "fill_price": "fill_price last_px exec_price avg_price average_price avg_fill_price filled_avg_price avg_px",
    "order_id": "order_id id",
    "type": "order_type type",
    "ticker": "ticker symbol instrument",
    "date": "date trade_date",
}
"""The headings that each column may have, the preferred first. Case, spaces and underscores do not matter."""
_NEEDED = ("time", "side", "size", "limit", "fill_time", "fill_size")
_AMOUNTS = ("size", "fill_size", "fill_price")
_SIDES = {
    **dict.fromkeys(("buy", "b", "bid", "bot", "buy to cover", "1"), BUY),
    **dict.fromkeys(("sell", "s", "ask", "sld", "sell short", "short", "ss", "-1"), SELL),
    "": 0,
}
_MARKET_WORDS = ["market", "mkt"]
_MISSING_WORDS = ["", "-", "nan", "nat", "na", "n/a", "null", "none"]
_YEAR_LAST = r"^(\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ]\d{4}),?"
_YEAR_LAST_SPELLINGS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%b/%Y")
_SIZE_ROUNDING = 1 + 1e-9


class Fill(NamedTuple):
    """One fill: its time in nanoseconds since 1970, its size, and its price if the table has it."""

    time_ns: int
    size: float
    price: float | None


class Terms(NamedTuple):
    """What an order asked for. Its time is in nanoseconds since 1970, and a market order has no limit."""

    ticker: str
    sent_ns: int
    sign: int
    size: float
    limit: float | None


@dataclass
class OwnOrder:
    """One real order, in the instrument's own units.

    Attributes:
        row: The first row of the table that has it.
        terms: What it asked for.
        order_id: Its id, which may be the exchange's.
        cancel_ns: When its cancel was sent, in nanoseconds since 1970.
        fills: In time order.
    """

    row: int
    terms: Terms
    order_id: int | None
    cancel_ns: int | None = None
    fills: list[Fill] = field(default_factory=list)

    def has_room_for(self, size: float) -> bool:
        """Say whether so much more of it could fill."""
        return sum(fill.size for fill in self.fills) + size <= self.terms.size * _SIZE_ROUNDING


def read_own_orders(table: Any, timezone: str, dates: Sequence[str] = ()) -> list[OwnOrder]:
    """Read orders, in the order of their times.

    Args:
        table: A polars or pandas frame, or the path of a CSV or Parquet file.
        timezone: The zone of any times that have none.
        dates: The ISO dates of the market data. They decide whether 01/02/2025 has its day or its month first. If there
            is only one, it is also that of any times of day with no date.

    Raises:
        DataError: If the table is malformed. The message names the row and the column.
    """
    source = _open_table(table)
    columns = _choose_columns(source)
    first = next((name for name, column in columns.items() if column.position == 0), "first column")
    columns.setdefault(first, Column(0, pl.String, optional=True))
    parts = [part.without_totals(first) for part in source.read_blocks(columns)]
    frame = pl.concat([part.frame for part in parts], how="vertical_relaxed")
    block = Block(source.name, frame, np.concatenate([part.row_numbers for part in parts]))
    absent = [pl.lit(None, pl.String).alias(name) for name in HEADINGS if name not in frame.columns]
    block = block.with_columns(*absent)
    block = block.with_columns(*(_clean_text(cells) for cells in block.frame if cells.dtype == pl.String))
    for name in _AMOUNTS:
        block.refuse(block.frame[name].cast(pl.Float64) < 0, name, "below zero; side gives the direction")
    block = block.with_columns(
        *(_read_time_column(block, name, timezone, dates) for name in ("time", "cancel_time", "fill_time")),
        pl.Series("side", block.read_codes("side", _SIDES)),
        _read_limits(block),
        block.read_ids("order_id"),
        block.frame["ticker"].cast(pl.String).fill_null("").str.to_uppercase(),
    )
    return sorted(_gather_orders(block), key=lambda order: order.terms.sent_ns)


def _open_table(table: Any) -> InputTable:
    if not isinstance(table, str | os.PathLike):
        return open_frame("the table of orders", table)
    path = Path(table).expanduser()
    if not path.is_file():
        raise DataError(f"there is no file {path}")
    head = File(path).head()
    cells = [] if head.startswith(PARQUET_MAGIC) or b"\0" in head else list_cells(head)
    position = _find_heading(cells, "side")
    return open_file("orders", File(path), "side" if position is None else cells[position])


def _find_heading(header: list[str], name: str) -> int | None:
    joined = [heading.replace("_", "") for heading in header]
    for spelling in HEADINGS[name].replace("_", "").split():
        if spelling in joined:
            return joined.index(spelling)
    return None


def _choose_columns(source: InputTable) -> dict[str, Column]:
    columns = {}
    for name in HEADINGS:
        position = _find_heading(source.header, name)
        if position is None:
            continue
        if source.header.count(source.header[position]) > 1:
            raise DataError(f"{source.name} has two columns named {source.header[position]}")
        columns[name] = Column(position, pl.Float64 if name in _AMOUNTS else pl.String, optional=True)
    missing = [name for name in _NEEDED if name not in columns]
    if missing:
        present = make_printable(", ".join(filter(None, source.header[:20])))
        raise DataError(f"{source.name} lacks these columns: {', '.join(missing)}; it has {present}")
    return columns


def _clean_text(cells: pl.Series) -> pl.Series:
    """Strip each cell, and empty those that only say that they have no value."""
    stripped = cells.str.strip_chars()
    return stripped.set(stripped.str.to_lowercase().is_in(_MISSING_WORDS).fill_null(True), None)


def _read_time_column(block: Block, name: str, timezone: str, dates: Sequence[str]) -> pl.Series:
    """Read a column of times that may have empty cells, as nanoseconds since 1970."""
    if block.frame[name].dtype in (pl.String, pl.Time):
        cells = block.frame[name]
        if cells.dtype == pl.Time:
            cells = cells.dt.to_string("%H:%M:%S%.f")
        lacks_date = cells.str.contains(r"^\d\d?:\d\d").fill_null(False)
        days = (
            block.frame["date"].cast(pl.String).forward_fill().fill_null(dates[0] if len(dates) == 1 else "")
        )
        block.refuse(lacks_date & (days == ""), name, "with no date; add a column named date")
        days = days.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3").str.replace(r"[ T]\d\d?:.*", "")
        block = block.with_columns((days + " " + cells).zip_with(lacks_date, cells).alias(name))
        block = block.with_columns(_put_year_first(block, name, dates))
    rows = block.frame[name].is_not_null().arg_true().to_numpy()
    times_ns = pl.Series(name, [None] * len(block.frame), pl.Int64)
    if len(rows):
        times_ns.scatter(rows, read_times(block.take(rows), timezone, name)[0])
    return times_ns


def _put_year_first(block: Block, name: str, dates: Sequence[str]) -> pl.Series:
    """Respell the dates that have their year last, in the one way that fits them all, or else that fits the data."""
    cells = block.frame[name]
    written = cells.str.extract(_YEAR_LAST).str.replace_all(r"[-/. ]+", "/")
    if written.is_null().all():
        return cells
    readings = [
        written.str.to_date(spelling, strict=False).cast(pl.String) for spelling in _YEAR_LAST_SPELLINGS
    ]
    readings = [days for days in readings if days.null_count() == written.null_count()]
    if len(readings) > 1 and not readings[0].equals(readings[1]):
        readings = [days for days in readings if days.is_in(list(dates)).any()]
    if not readings or not readings[0].equals(readings[-1]):
        block.refuse(written.is_not_null(), name, "whose day and month are in doubt; write the year first")
    return (readings[0] + cells.str.replace(_YEAR_LAST, "")).fill_null(cells).alias(name)


def _read_limits(block: Block) -> pl.Series:
    """Read the limits. A market order has none, whatever its cell holds."""
    text = block.frame["limit"].cast(pl.String).str.to_lowercase()
    kinds = block.frame["type"].cast(pl.String).str.to_lowercase()
    is_market = (text.is_in(_MARKET_WORDS) | kinds.is_in(_MARKET_WORDS)).fill_null(False)
    block.refuse(
        kinds.str.contains("stop|stp|peg|trail"), "type", "but only limit and market orders can be replayed"
    )
    if not text.str.contains(".", literal=True).any():
        text = text.str.replace(",", ".", literal=True)
    limits = text.cast(pl.Float64, strict=False).fill_nan(None)
    is_wrong = text.is_not_null() & ~is_market & ~limits.is_between(0, 1e15).fill_null(False)
    block.refuse(is_wrong, "limit", "which is neither a plain price nor the word market")
    block.refuse(
        text.is_null() & kinds.is_in(["limit", "lmt"]), "limit", "but the type is that of a limit order"
    )
    return limits.set(is_market | (limits == 0).fill_null(True), None)


def _gather_orders(block: Block) -> list[OwnOrder]:
    """Make one order of the rows that repeat its terms, or that leave them out and have only a further fill."""
    orders: list[OwnOrder] = []
    by_terms: dict[tuple[int | None, Terms], OwnOrder] = {}
    latest_by_id: dict[int | None, OwnOrder] = {}
    for index, row in enumerate(block.frame.iter_rows(named=True)):
        order_id = row["order_id"]
        fill_size = row["fill_size"] or 0
        if row["time"] is None:
            if not (fill_size or row["side"] or row["size"] or row["cancel_time"]):
                continue
            if row["side"] or order_id not in latest_by_id:
                raise block.error(index, "time is empty, and the row is no further fill of an order above")
            order = latest_by_id[order_id]
        else:
            if not row["side"] or not row["size"]:
                raise block.error(index, "an order needs a side, and a size above zero")
            terms = Terms(row["ticker"], row["time"], row["side"], row["size"], row["limit"])
            earlier = by_terms.get((order_id, terms))
            # Without ids, two like orders that were sent together differ from one order only by their fills.
            if earlier and (
                order_id is not None or (earlier.fills and fill_size and earlier.has_room_for(fill_size))
            ):
                order = earlier
            else:
                order = OwnOrder(int(block.row_numbers[index]), terms, order_id)
                orders.append(order)
            by_terms[order_id, terms] = order
            latest_by_id[order_id] = order
        _add_outcome(block, index, row, order)
    if not orders:
        raise DataError(f"{block.origin} has no orders")
    return orders


def _add_outcome(block: Block, index: int, row: dict[str, Any], order: OwnOrder) -> None:
    """Add a row's cancel and its fill to their order."""
    if row["cancel_time"] is not None:
        if row["cancel_time"] < order.terms.sent_ns:
            raise block.error(index, "cancel_time is before the order's time")
        order.cancel_ns = row["cancel_time"]
    if not row["fill_size"]:
        if row["fill_time"] is not None and row["fill_size"] is None:
            raise block.error(index, "fill_size is empty, but there is a fill_time")
        return
    if row["fill_time"] is None:
        raise block.error(index, "fill_time is empty, but there is a fill_size")
    if not order.has_room_for(row["fill_size"]):
        raise block.error(
            index,
            "the order's fills come to more than its size; fill_size must be each fill's own, not a running total",
        )
    order.fills.append(Fill(row["fill_time"], row["fill_size"], row["fill_price"] or None))
    order.fills.sort(key=lambda fill: fill.time_ns)
