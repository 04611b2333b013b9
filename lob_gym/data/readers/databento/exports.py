"""Reads Databento's records from CSV or Parquet, with prices and times either as raw integers or spelled out."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from databento_dbn import F_SNAPSHOT, FIXED_PRICE_SCALE, UNDEF_ORDER_SIZE, UNDEF_PRICE
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import DAY_NS, refuse_rounded_times
from lob_gym.data.feeds import Feed
from lob_gym.data.io.blocks import Block, Column, find_columns, read_blocks, require_table
from lob_gym.data.io.timestamps import parse_datetimes
from lob_gym.data.layout import NS
from lob_gym.data.readers.databento.decode import MBO, MBP1, MBP10, DatabentoReader
from lob_gym.data.readers.databento.row_order import RowOrderCheck

_OPTIONAL_DTYPES = {"ts_recv": pl.String, "symbol": pl.String, "sequence": pl.Int64, "channel_id": pl.Int64}
"""The columns that are read only if the export has them."""
_YEAR_2000_NS = 946_684_800 * NS
_LARGEST_PRICE = 9e18
"""Any more is Databento's mark for an undefined price."""


class ExportReader(DatabentoReader):
    """Reads one exported table, by packing its rows into the layouts of DBN."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._latest_symbols: dict[int, tuple[int, str]] = {}
        """By instrument id: the number of the period in which its symbol was last seen, and that symbol."""
        self._symbols: dict[tuple[int, str], str] = {}
        self._has_raw_prices: bool | None = None

    def read_batches(self) -> Iterator[NDArray[Any]]:
        """Yield the rows of each block of the table."""
        table = require_table(self.file)
        layout = self._choose_layout(table.header)
        columns = self._choose_columns(table.header, layout)
        self.has_receive_times = "ts_recv" in table.header
        row_order = RowOrderCheck()
        undated_rows = np.zeros(0, layout)
        for block in read_blocks(self.file, table, columns, skim=self.is_surveying):
            rows = self._pack_rows(block, layout, table.decimal_comma)
            if self.has_receive_times:
                row_order.check(block, rows)
                yield from self._split_at_midnights(block, rows)
                continue
            # The snapshot at the end of a block has no time until the next block, so the check passes over it.
            _, trailing_snapshot = _date_snapshots(rows)
            trailing_snapshot["ts_recv"] = 0
            row_order.check(block, rows)
            rows, undated_rows = _date_snapshots(np.concatenate([undated_rows, rows]))
            # With no sure dates, an id must keep its symbol only within the block.
            self._note_symbols(block, 0, len(block.row_numbers), period=-block.row_numbers[0])
            yield rows

    def look_up_symbol(self, instrument_id: int, date: str) -> str:
        """Return the symbol that an instrument had when its date was first read, or its id if it has none."""
        _, latest = self._latest_symbols.get(instrument_id, (0, str(instrument_id)))
        return self._symbols.setdefault((instrument_id, date), latest)

    def _choose_layout(self, header: list[str]) -> Any:
        if "bid_px_00" not in header:
            return MBO
        return MBP10 if "bid_px_01" in header and not self.is_surveying else MBP1

    def _choose_columns(self, header: list[str], layout: Any) -> dict[str, Column]:
        prices = _list_price_fields(layout)
        sizes = [_get_size_field(price) for price in prices]
        dtypes: dict[str, Any] = dict.fromkeys(("ts_event", "action", "side", "price"), pl.String)
        dtypes |= dict.fromkeys(prices[1:], pl.Float64)
        for field in layout.names:
            if field in ("publisher_id", "instrument_id", "flags", *sizes):
                dtypes[field] = pl.Int64
        if layout == MBO:
            dtypes["order_id"] = pl.UInt64
        for name, dtype in _OPTIONAL_DTYPES.items():
            if name in header and (name in layout.names or name == "symbol"):
                dtypes[name] = dtype
        return find_columns(self.file, header, dtypes, optional=[*prices, *sizes, "symbol"])

    def _split_at_midnights(self, block: Block, rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Yield the rows of one UTC day at a time, as an id can pass to another symbol at midnight."""
        midnights = np.flatnonzero(np.diff(rows["ts_recv"] // DAY_NS)) + 1
        for start, end in itertools.pairwise([0, *midnights.tolist(), len(rows)]):
            self._note_symbols(block, start, end, period=int(rows["ts_recv"][start]) // DAY_NS)
            yield rows[start:end]

    def _note_symbols(self, block: Block, start: int, end: int, period: int) -> None:
        """Note the symbols in some rows of a block. An instrument id must keep its symbol within one ``period``."""
        if "symbol" not in block.frame.columns:
            return
        names = block.frame.select("instrument_id", pl.col("symbol").cast(pl.String)).with_row_index()
        first_mentions = names[start:end].drop_nulls().unique(["instrument_id", "symbol"], keep="first")
        for index, instrument_id, symbol in first_mentions.sort("index").rows():
            known_period, known = self._latest_symbols.get(instrument_id, (0, ""))
            if known_period == period and known.upper() != symbol.upper():
                raise block.error(
                    index, f"symbol is {symbol!r}, but instrument {instrument_id} is {known!r} above"
                )
            self._latest_symbols[instrument_id] = period, symbol

    def _pack_rows(self, block: Block, layout: Any, decimal_comma: bool) -> NDArray[Any]:
        """Check a block, and pack it into an array of this layout."""
        rows = np.zeros(len(block.row_numbers), layout)
        _pack_integers(block, rows)
        for name, letters in (("action", "ACMRTFN"), ("side", "ABN")):
            rows[name] = block.read_codes(name, {letter.lower(): ord(letter) for letter in letters})
        rows["ts_event"] = _read_times(block, "ts_event")
        rows["ts_recv"] = (
            _read_times(block, "ts_recv") if "ts_recv" in block.frame.columns else rows["ts_event"]
        )
        is_live = rows["flags"] & F_SNAPSHOT == 0
        is_add = rows["action"][is_live] == ord("A")
        refuse_rounded_times(self.file, rows["ts_recv"][is_live], is_add, allow_milliseconds=False)
        for price in _list_price_fields(layout):
            rows[price] = self._read_prices(block, price, decimal_comma)
            size = _get_size_field(price)
            if block.frame[size].has_nulls():
                lacks_size = block.frame[size].is_null() & pl.Series(rows[price] != UNDEF_PRICE)
                block.refuse(lacks_size, size, f"but {price} is not, so the row has a gap")
        if layout == MBO:
            _refuse_unpriced_orders(block, rows)
        return rows

    def _read_prices(self, block: Block, name: str, decimal_comma: bool) -> NDArray[np.int64]:
        """Read a column of prices in DBN's billionths. The first prices show whether the file has them so already."""
        cells = block.frame[name]
        if decimal_comma and cells.dtype == pl.String:
            block.refuse(cells.str.contains(".", literal=True), name, "but others have decimal commas")
            cells = cells.str.replace(",", ".", literal=True)
        values = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String and values.null_count() > cells.null_count():
            is_absent = cells.is_null() | cells.str.to_lowercase().is_in(["", "na", "null"])
            block.refuse(~is_absent & values.is_null(), name, "which is not a plain number")
        prices = values.to_numpy()
        is_known = np.abs(prices) < _LARGEST_PRICE  # which an empty cell, read as NaN, is not
        if self._has_raw_prices is None and is_known.any():
            are_whole = (prices[is_known] % 1 == 0).all()
            self._has_raw_prices = bool(are_whole and np.median(np.abs(prices[is_known])) >= 2e6)
        prices = np.where(is_known, prices, 0) * (1 if self._has_raw_prices else FIXED_PRICE_SCALE)
        block.refuse(np.abs(prices) >= _LARGEST_PRICE, name, "in other units than the rows above")
        return np.where(is_known, np.rint(prices).astype(np.int64), UNDEF_PRICE)


def _list_price_fields(layout: Any) -> list[str]:
    """List ``price``, and then the price of each level."""
    return [field for field in layout.names if field == "price" or "_px_" in field]


def _get_size_field(price_field: str) -> str:
    return "size" if price_field == "price" else price_field.replace("_px_", "_sz_")


def _pack_integers(block: Block, rows: NDArray[Any]) -> None:
    """Copy the ids, sizes and flags, and refuse any that its field cannot hold."""
    frame = block.frame
    for name in rows.dtype.names or ():
        if name in frame.columns and frame[name].dtype == pl.Int64 and rows.dtype[name].kind == "u":
            largest = np.iinfo(rows.dtype[name].str).max
            values = frame[name].fill_null(UNDEF_ORDER_SIZE).to_numpy()
            block.refuse((values < 0) | (values > largest), name, f"outside 0 to {largest:,}")
            rows[name] = values
    if rows.dtype == MBO:
        block.refuse(frame["order_id"].is_null(), "order_id", "not an order id")
        rows["order_id"] = frame["order_id"].to_numpy().view(np.int64)


def _refuse_unpriced_orders(block: Block, rows: NDArray[Any]) -> None:
    """Refuse an order whose price is missing, unless the file has Databento's own mark for that."""
    has_size = (rows["size"] > 0) & (rows["size"] != UNDEF_ORDER_SIZE)
    is_unpriced = np.isin(rows["action"], list(b"AM")) & (rows["price"] == UNDEF_PRICE) & has_size
    if is_unpriced.any():
        is_unmarked = block.frame["price"].cast(pl.String).ne_missing(str(UNDEF_PRICE))
        block.refuse(pl.Series(is_unpriced) & is_unmarked, "price", "but an order needs one")


def _read_times(block: Block, name: str) -> NDArray[np.int64]:
    """Read a column of times as nanoseconds since 1970."""
    cells = block.frame[name]
    times_ns = cells.dt.epoch("ns") if cells.dtype == pl.Datetime else cells.cast(pl.Int64, strict=False)
    if times_ns.has_nulls() and cells.dtype == pl.String:
        times_ns = times_ns.fill_null(parse_datetimes(cells, zoned=True).dt.epoch("ns"))
    block.refuse(
        times_ns.fill_null(0) < _YEAR_2000_NS,
        name,
        "neither nanoseconds since 1970 nor a time with its zone, such as 2025-01-02T14:30:00.123456789Z",
    )
    return times_ns.to_numpy()


def _date_snapshots(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Stamp each row of a snapshot, in place, with the midnight before the next live row.

    Returns:
        Views of the rows up to the last live one, and of those after it, which cannot be dated yet.
    """
    live_rows = np.flatnonzero(rows["flags"] & F_SNAPSHOT == 0)
    end = live_rows[-1] + 1 if len(live_rows) else 0
    dated = rows[:end]
    snapshot_rows = np.flatnonzero(dated["flags"] & F_SNAPSHOT)
    next_live_rows = live_rows[np.searchsorted(live_rows, snapshot_rows)]
    dated["ts_recv"][snapshot_rows] = dated["ts_recv"][next_live_rows] // DAY_NS * DAY_NS
    return dated, rows[end:]
