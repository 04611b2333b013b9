"""Write market data as its vendors do, for the readers' tests and their benchmark.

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
EXCHANGE, LOCAL, BUY, SELL = 1 << 31, 1 << 30, 1 << 29, 1 << 28
"""hftbacktest's flags."""


def hft_events(frame: pl.DataFrame, kind: int) -> NDArray[Any]:
    rows = np.zeros(len(frame), HFT_EVENT)
    rows["ev"] = kind | EXCHANGE | LOCAL | np.where(frame["side"].is_in(["bid", "buy"]), BUY, SELL)
    rows["exch_ts"], rows["px"], rows["qty"] = frame["time"].dt.epoch("ns"), frame["price"], frame["size"]
    return rows


def itch_message(kind: str, locate: int, time: int, layout: str = "", *fields: Any) -> bytes:
    body = kind.encode() + struct.pack(">HH", locate, 0) + time.to_bytes(6, "big")
    body += struct.pack(">" + layout, *fields)
    return struct.pack(">H", len(body)) + body


def itch_stock(symbol: str) -> bytes:
    return symbol.encode().ljust(8)


def itch_directory(symbols: Sequence[str], lot: int = 100) -> bytes:
    listed = [
        itch_message("R", n, 1, "8s2sI14s", itch_stock(s), b"QN", lot, bytes(14))
        for n, s in enumerate(symbols, 1)
    ]
    return itch_message("S", 0, 0, "c", b"O") + b"".join(listed)


def itch_add(
    locate: int, time: int, order: int, side: bytes, size: int, price: int, symbol: str = "AAA"
) -> bytes:
    return itch_message("A", locate, time, "QcI8sI", order, side, size, itch_stock(symbol), price)


def dbn_header(
    dataset: str, schema: dbn.Schema, symbols: Sequence[str], date: datetime.date, days: int = 1
) -> bytes:
    """The symbols have the instrument ids 1, 2 and so on."""
    dates = {"start_date": date, "end_date": date + datetime.timedelta(days)}
    mappings: list[Any] = [
        SimpleNamespace(raw_symbol=symbol, intervals=[SimpleNamespace(**dates, symbol=str(number))])
        for number, symbol in enumerate(symbols, 1)
    ]
    start_ns, kinds = midnight_ns(str(date), "UTC"), (dbn.SType("raw_symbol"), dbn.SType("instrument_id"))
    end_ns = start_ns + days * DAY_NS
    return bytes(
        dbn.Metadata(dataset, start_ns, *kinds, schema, list(symbols), mappings=mappings, end=end_ns)
    )


def dbn_as_csv(raw: bytes, pretty: bool) -> bytes:
    text = io.BytesIO()
    transcoder = dbn.Transcoder(
        text, dbn.Encoding("csv"), dbn.Compression("none"), pretty, pretty, map_symbols=True
    )
    transcoder.write(raw)
    transcoder.flush()
    return text.getvalue()


def as_tardis(frame: pl.DataFrame, symbol: str = "XYZ") -> pl.DataFrame:
    def heading(name: str) -> str:
        if name.endswith(tuple("0123456789")):
            side, what, level = name.replace("size", "amount").split("_")
            return f"{side}s[{int(level) - 1}].{what}" if "bid_price_2" in frame else f"{side}_{what}"
        return {"size": "amount", "snapshot": "is_snapshot"}.get(name, name)

    time = pl.col("time").dt.epoch("us")
    first = {
        "exchange": pl.lit("binance"),
        "symbol": pl.lit(symbol),
        "timestamp": time,
        "local_timestamp": time + 1234,
    }
    return pl.concat([frame.select(**first), frame.drop("time").rename(heading)], how="horizontal")


def write_tardis(
    folder: Path, name: str = "binance_{}_2024-01-09_XYZ.csv.gz", **frames: pl.DataFrame
) -> Path:
    for kind, frame in frames.items():
        (folder / name.format(kind)).write_bytes(gzip.compress(frame.write_csv().encode(), 1))
    return folder


def write_lean(folder: Path, quotes: str, trades: str) -> Path:
    for kind, text in (("quote", quotes), ("trade", trades)):
        with zipfile.ZipFile(folder / f"20131007_{kind}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"20131007_xyz_{kind.title()}_Tick.csv", text)
    return folder


def binance_messages(
    updates: pl.DataFrame, trades: pl.DataFrame, futures: bool = False
) -> Iterator[dict[str, Any]]:
    """Update ``n`` has the ids from ``10 n`` to ``10 n + 9``. On futures they are not consecutive."""
    columns = pl.col("time").dt.epoch("ms"), "side", pl.col("price", "size").cast(pl.String)
    rows = pl.concat([trades.select(columns), updates.select(columns)]).sort("time", maintain_order=True)
    update_ids, trade_ids = itertools.count(0, 10), itertools.count()

    def message(**fields: Any) -> dict[str, Any]:
        return {"stream": "xyz@depth@100ms", "data": {"s": "XYZ", **fields}}

    for time, group in itertools.groupby(rows.iter_rows(), lambda row: row[0]):
        halves: dict[str, list[list[str]]] = {"bid": [], "ask": []}
        for _, side, price, size in group:
            if side in halves:
                halves[side].append([price, size])
            else:
                yield message(
                    e="trade", E=time + 1, T=time, t=next(trade_ids), p=price, q=size, m=side == "sell"
                )
        if halves["bid"] or halves["ask"]:
            first = next(update_ids)
            ids = (
                {"U": first + 3, "pu": first - 1, "T": time, "E": time + 2}
                if futures
                else {"U": first, "E": time}
            )
            yield message(e="depthUpdate", u=first + 9, **ids, b=halves["bid"], a=halves["ask"])


def write_binance(path: Path, messages: Iterable[dict[str, Any]]) -> Path:
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(f"1704758400000000 {json.dumps(message)}\n" for message in messages)
    return path
