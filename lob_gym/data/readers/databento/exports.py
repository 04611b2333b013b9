"""Databento's records as CSV or Parquet, with prices and times either as raw integers or spelled out."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from databento_dbn import F_SNAPSHOT, FIXED_PRICE_SCALE, UNDEF_ORDER_SIZE, UNDEF_PRICE
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import DAY_NS, refuse_rounded_times
from lob_gym.data.feeds import Feed
from lob_gym.data.io import stamps
from lob_gym.data.io.rows import Block, blocks, named, table_in
from lob_gym.data.layout import NS
from lob_gym.data.readers.databento.decode import LAYOUTS, DatabentoReader
from lob_gym.data.readers.databento.order import OrderCheck

_MBO, _MBP10, _MBP1 = LAYOUTS.values()
_EXTRA = {"ts_recv": pl.String, "symbol": pl.String, "sequence": pl.Int64, "channel_id": pl.Int64}
_YEAR_2000_NS = 946_684_800 * NS


class ExportReader(DatabentoReader):
    def __init__(self, source: Feed) -> None:
        super().__init__(source)
        self._latest_symbols: dict[int, tuple[int, str]] = {}
        self._symbols: dict[tuple[int, str], str] = {}
        self._raw_prices: bool | None = None

    def batches(self) -> Iterator[NDArray[Any]]:
        table, check_order = table_in(self.file), OrderCheck()
        header = table.header
        deep = "bid_px_01" in header and not self._surveying
        layout = _MBO if "bid_px_00" not in header else _MBP10 if deep else _MBP1
        fields = layout.names or ()
        prices = [name for name in fields if name == "price" or "_px_" in name]
        kinds: dict[str, Any] = dict.fromkeys(("ts_event", "action", "side", "price"), pl.String)
        kinds |= dict.fromkeys(prices[1:], pl.Float64)
        counts = [
            name
            for name in fields
            if name in ("publisher_id", "instrument_id", "size", "flags") or "_sz_" in name
        ]
        kinds |= dict.fromkeys(counts, pl.Int64) | ({"order_id": pl.UInt64} if layout == _MBO else {})
        kinds |= {
            name: kind for name, kind in _EXTRA.items() if name in header and name in (*fields, "symbol")
        }
        waiting = np.zeros(0, layout)
        sizes = [name for name in fields if name == "size" or "_sz_" in name]
        columns = named(self.file, header, kinds, [*prices, *sizes, "symbol"])
        for block in blocks(self.file, table, columns, skim=self._surveying):
            rows = self._rows(block, layout, prices, table.decimal_comma)
            if "ts_recv" not in header:
                _date_snapshots(rows)[1]["ts_recv"] = 0
            check_order(block, rows)
            if "ts_recv" not in header:
                rows, waiting = _date_snapshots(np.concatenate([waiting, rows]))
                if "symbol" in header:
                    self._learn(block, 0, len(block.rows), -block.rows[0])
                yield rows
                continue
            # An id can pass to another symbol at midnight UTC.
            midnights = np.flatnonzero(np.diff(rows["ts_recv"] // DAY_NS)) + 1
            for start, end in itertools.pairwise([0, *midnights.tolist(), len(rows)]):
                if "symbol" in header:
                    self._learn(block, start, end, int(rows["ts_recv"][start]) // DAY_NS)
                yield rows[start:end]

    def symbol(self, instrument_id: int, date: str) -> str:
        _, latest = self._latest_symbols.get(instrument_id, (0, str(instrument_id)))
        return self._symbols.setdefault((instrument_id, date), latest)

    def _learn(self, block: Block, start: int, end: int, utc_day: int) -> None:
        names = (
            block.frame.select("instrument_id", pl.col("symbol").cast(pl.String))
            .with_row_index()[start:end]
            .drop_nulls()
        )
        for index, instrument_id, name in names.unique(names.columns[1:], keep="first").sort("index").rows():
            day, known = self._latest_symbols.get(instrument_id, (0, ""))
            if day == utc_day and known.upper() != name.upper():
                raise block.error(
                    index, f"symbol is {name!r}, but instrument {instrument_id} is {known!r} above"
                )
            self._latest_symbols[instrument_id] = utc_day, name

    def _rows(self, block: Block, layout: Any, prices: list[str], decimal_comma: bool) -> NDArray[Any]:
        frame, rows = block.frame, np.zeros(len(block.rows), layout)
        for name in (
            name for name in layout.names if name in frame.columns and frame[name].dtype == pl.Int64
        ):
            if layout[name].kind == "u":
                most = np.iinfo(layout[name]).max
                values = frame[name].fill_null(UNDEF_ORDER_SIZE).to_numpy()
                block.refuse((values < 0) | (values > most), name, f"outside 0 to {most:,}")
                rows[name] = values
        if layout == _MBO:
            block.refuse(frame["order_id"].is_null(), "order_id", "not an order id")
            rows["order_id"] = frame["order_id"].to_numpy().view(np.int64)
        for name, letters in (("action", "ACMRTFN"), ("side", "ABN")):
            rows[name] = block.coded(name, {letter.lower(): ord(letter) for letter in letters})
        clock = "ts_recv" if "ts_recv" in frame.columns else "ts_event"
        rows["ts_event"], rows["ts_recv"] = _times(block, "ts_event"), _times(block, clock)
        live = rows["flags"] & F_SNAPSHOT == 0
        adds = rows["action"][live] == ord("A")
        refuse_rounded_times(self.file, rows["ts_recv"][live], adds, milliseconds=False)
        for name in prices:
            rows[name] = self._prices(block, name, decimal_comma)
            size = "size" if name == "price" else name.replace("_px_", "_sz_")
            if frame[size].has_nulls():
                priced = pl.Series(rows[name] != UNDEF_PRICE)
                block.refuse(frame[size].is_null() & priced, size, f"but {name} is not, so the row has a gap")
        sized = (rows["size"] > 0) & (rows["size"] != UNDEF_ORDER_SIZE)
        unpriced = np.isin(rows["action"], list(b"AM")) & (rows["price"] == UNDEF_PRICE) & sized
        if layout == _MBO and unpriced.any():
            unmarked = frame["price"].cast(pl.String).ne_missing(str(UNDEF_PRICE))
            block.refuse(pl.Series(unpriced) & unmarked, "price", "but an order needs one")
        return rows

    def _prices(self, block: Block, name: str, decimal_comma: bool) -> NDArray[np.int64]:
        cells = block.frame[name]
        if decimal_comma and cells.dtype == pl.String:
            block.refuse(cells.str.contains(".", literal=True), name, "but others have decimal commas")
            cells = cells.str.replace(",", ".", literal=True)
        values = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String and values.null_count() > cells.null_count():
            absent = cells.is_null() | cells.str.to_lowercase().is_in(["", "na", "null"])
            block.refuse(~absent & values.is_null(), name, "which is not a plain number")
        prices = values.to_numpy()
        known = np.abs(prices) < 9e18  # neither empty nor Databento's mark for undefined
        if self._raw_prices is None and known.any():
            whole = (prices[known] % 1 == 0).all()
            self._raw_prices = bool(whole and np.median(np.abs(prices[known])) >= 2e6)
        prices = np.where(known, prices, 0) * (1 if self._raw_prices else FIXED_PRICE_SCALE)
        block.refuse(np.abs(prices) >= 9e18, name, "in other units than the rows above")
        return np.where(known, np.rint(prices).astype(np.int64), UNDEF_PRICE)


def _times(block: Block, name: str) -> NDArray[np.int64]:
    cells = block.frame[name]
    times = cells.dt.epoch("ns") if cells.dtype == pl.Datetime else cells.cast(pl.Int64, strict=False)
    if times.has_nulls() and cells.dtype == pl.String:
        times = times.fill_null(stamps.datetimes(cells, zoned=True).dt.epoch("ns"))
    block.refuse(
        times.fill_null(0) < _YEAR_2000_NS,
        name,
        "neither nanoseconds since 1970 nor a time with its zone, such as 2025-01-02T14:30:00.123456789Z",
    )
    return times.to_numpy()


def _date_snapshots(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Without ts_recv, a snapshot is of the midnight before the next live row. Gives also the rows that await one."""
    live = np.flatnonzero(rows["flags"] & F_SNAPSHOT == 0)
    rows, waiting = np.split(rows, [live[-1] + 1 if len(live) else 0])
    snapshot = np.flatnonzero(rows["flags"] & F_SNAPSHOT)
    rows["ts_recv"][snapshot] = rows["ts_recv"][live[np.searchsorted(live, snapshot)]] // DAY_NS * DAY_NS
    return rows, waiting
