"""Writes market data as its vendors do, for the readers' tests and their benchmark.

Frames have the columns that ``from_tables`` takes.
"""

import datetime
import gzip
import io
import itertools
import json
import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import databento_dbn as dbn
import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import DAY_NS, midnight_ns

HFT_EVENT = np.dtype(
    {
        "names": ["ev", "exch_ts", "local_ts", "px", "qty", "order_id", "ival", "fval"],
        "formats": ["u8", "i8", "i8", "f8", "f8", "u8", "i8", "f8"],
    }
)

# hftbacktest's flags.
EXCHANGE = 1 << 31
LOCAL = 1 << 30
BUY = 1 << 29
SELL = 1 << 28


def hft_events(frame: pl.DataFrame, kind: int) -> NDArray[Any]:
    """Turn updates or trades into hftbacktest's events of one kind."""
    events = np.zeros(len(frame), HFT_EVENT)
    events["ev"] = kind | EXCHANGE | LOCAL | np.where(frame["side"].is_in(["bid", "buy"]), BUY, SELL)
    events["exch_ts"] = frame["time"].dt.epoch("ns")
    events["px"] = frame["price"]
    events["qty"] = frame["size"]
    return events


def itch_message(kind: str, locate: int, time_ns: int, layout: str = "", *fields: Any) -> bytes:
    """Encode an ITCH message after its length. ``layout`` is the ``struct`` format of the fields after the time."""
    body = kind.encode() + struct.pack(">HH", locate, 0) + time_ns.to_bytes(6, "big")
    body += struct.pack(">" + layout, *fields)
    return struct.pack(">H", len(body)) + body


def itch_stock(symbol: str) -> bytes:
    """Pad a symbol to ITCH's eight bytes."""
    return symbol.encode().ljust(8)


def itch_directory(symbols: Sequence[str], lot: int = 100) -> bytes:
    """Encode the start of an ITCH day, which gives the symbols the stock locates 1, 2 and so on."""
    messages = [itch_message("S", 0, 0, "c", b"O")]
    for locate, symbol in enumerate(symbols, 1):
        messages.append(itch_message("R", locate, 1, "8s2sI14s", itch_stock(symbol), b"QN", lot, bytes(14)))
    return b"".join(messages)


def itch_add(
    locate: int, time_ns: int, order_id: int, side: bytes, size: int, price: int, symbol: str = "AAA"
) -> bytes:
    """Encode the ITCH message that adds an order."""
    return itch_message("A", locate, time_ns, "QcI8sI", order_id, side, size, itch_stock(symbol), price)


def dbn_header(
    dataset: str, schema: dbn.Schema, symbols: Sequence[str], date: datetime.date, days: int = 1
) -> bytes:
    """Encode the metadata of a DBN file, which gives the symbols the instrument ids 1, 2 and so on."""
    mappings: list[Any] = []
    for instrument_id, symbol in enumerate(symbols, 1):
        end_date = date + datetime.timedelta(days)
        interval = SimpleNamespace(start_date=date, end_date=end_date, symbol=str(instrument_id))
        mappings.append(SimpleNamespace(raw_symbol=symbol, intervals=[interval]))
    start_ns = midnight_ns(str(date), "UTC")
    metadata = dbn.Metadata(
        dataset,
        start_ns,
        dbn.SType("raw_symbol"),
        dbn.SType("instrument_id"),
        schema,
        list(symbols),
        mappings=mappings,
        end=start_ns + days * DAY_NS,
    )
    return bytes(metadata)


def dbn_as_csv(raw: bytes, pretty: bool) -> bytes:
    """Export a DBN file as CSV, with prices and times spelled out if ``pretty``."""
    text = io.BytesIO()
    transcoder = dbn.Transcoder(
        text, dbn.Encoding("csv"), dbn.Compression("none"), pretty, pretty, map_symbols=True
    )
    transcoder.write(raw)
    transcoder.flush()
    return text.getvalue()


def as_tardis(frame: pl.DataFrame, symbol: str = "XYZ") -> pl.DataFrame:
    """Give a frame Tardis's columns. A book of one level becomes its quotes."""
    is_deep = "bid_price_2" in frame

    def rename(name: str) -> str:
        if name[-1].isdigit():
            side, amount, level = name.replace("size", "amount").split("_")
            return f"{side}s[{int(level) - 1}].{amount}" if is_deep else f"{side}_{amount}"
        return {"size": "amount", "snapshot": "is_snapshot"}.get(name, name)

    time_us = pl.col("time").dt.epoch("us")
    labels = frame.select(
        exchange=pl.lit("binance"), symbol=pl.lit(symbol), timestamp=time_us, local_timestamp=time_us + 1234
    )
    return pl.concat([labels, frame.drop("time").rename(rename)], how="horizontal")


def write_tardis(
    folder: Path, name: str = "binance_{}_2024-01-09_XYZ.csv.gz", **frames: pl.DataFrame
) -> Path:
    """Write each frame as gzipped CSV, with its keyword in the ``name``, and return the folder."""
    for kind, frame in frames.items():
        (folder / name.format(kind)).write_bytes(gzip.compress(frame.write_csv().encode(), 1))
    return folder


def write_lean(folder: Path, quotes: str, trades: str) -> Path:
    """Zip the text of a day's quotes and trades under Lean's names, and return the folder."""
    for kind, text in (("quote", quotes), ("trade", trades)):
        with zipfile.ZipFile(folder / f"20131007_{kind}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"20131007_xyz_{kind.title()}_Tick.csv", text)
    return folder


def binance_messages(
    updates: pl.DataFrame, trades: pl.DataFrame, futures: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield Binance's messages for some updates and trades.

    Update ``n`` has the ids from ``10 n`` to ``10 n + 9``. On futures they are not consecutive.
    """
    columns = pl.col("time").dt.epoch("ms"), "side", pl.col("price", "size").cast(pl.String)
    rows = pl.concat([trades.select(columns), updates.select(columns)]).sort("time", maintain_order=True)
    update_ids = itertools.count(0, 10)
    trade_ids = itertools.count()

    def wrap(**fields: Any) -> dict[str, Any]:
        return {"stream": "xyz@depth@100ms", "data": {"s": "XYZ", **fields}}

    for time_ms, group in itertools.groupby(rows.iter_rows(), lambda row: row[0]):
        levels: dict[str, list[list[str]]] = {"bid": [], "ask": []}
        for _, side, price, size in group:
            if side in levels:
                levels[side].append([price, size])
            else:
                yield wrap(
                    e="trade", E=time_ms + 1, T=time_ms, t=next(trade_ids), p=price, q=size, m=side == "sell"
                )
        if levels["bid"] or levels["ask"]:
            first_id = next(update_ids)
            if futures:
                ids_and_times = {"U": first_id + 3, "pu": first_id - 1, "T": time_ms, "E": time_ms + 2}
            else:
                ids_and_times = {"U": first_id, "E": time_ms}
            yield wrap(e="depthUpdate", u=first_id + 9, **ids_and_times, b=levels["bid"], a=levels["ask"])


def write_binance(path: Path, messages: Iterable[dict[str, Any]]) -> Path:
    """Write messages as a gzipped capture, and return its path."""
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(f"1704758400000000 {json.dumps(message)}\n" for message in messages)
    return path
