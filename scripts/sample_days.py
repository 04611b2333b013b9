"""One synthetic day, written in each format that has a reader."""

import datetime
import functools
import gzip
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import databento_dbn as dbn
import numpy as np
import polars as pl
import vendor_files as vendor

from lob_gym.data import Tape
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, HIDDEN, PRICE, SIZE
from lob_gym.data.readers.databento.decode import LAYOUTS
from lob_gym.data.readers.lobster_writer import write_lobster

DATE = "2024-01-09"
_NASDAQ = 2
"""Databento's publisher id."""


def _utc_ns(tape: Tape) -> Any:
    return tape.events["time"] + midnight_ns(DATE, tape.info.timezone)


def _frame(times_ns: Any, **columns: Any) -> pl.DataFrame:
    return pl.DataFrame({"time": pl.Series(times_ns).cast(pl.Datetime("ns", "UTC")), **columns})


def _words(codes: Any, words: dict[int, str]) -> pl.Series:
    return pl.Series(np.ascontiguousarray(codes)).replace_strict(words)


def _updates(tape: Tape, levels: int = 10) -> pl.DataFrame:
    """The changes to the best levels, from the first book that fills them."""
    first = int(tape.book[:, :, levels - 1, SIZE].all(axis=1).argmax())
    rows = feed.from_snapshots(_utc_ns(tape)[first:], tape.book[first:, :, :levels].astype(float))[1:]
    return _frame(
        rows["time"],
        side=_words(rows["side"], {1: "bid", -1: "ask"}),
        price=rows["price"] / tape.info.price_scale,
        size=rows["size"],
        snapshot=rows["time"] == rows["time"][0],
    )


def _snapshots(tape: Tape) -> pl.DataFrame:
    columns = {
        f"{side}_{what}_{level + 1}": tape.book[:, half, level, at] / scale
        for half, side in enumerate(("bid", "ask"))
        for level in range(5)
        for at, what, scale in ((PRICE, "price", tape.info.price_scale), (SIZE, "size", 1))
    }
    return _frame(_utc_ns(tape), **columns)


def _trades(tape: Tape) -> pl.DataFrame:
    traded = tape.events["kind"] == EXECUTE
    events = tape.events[traded]
    sides = _words(events["side"], {1: "sell", -1: "buy"})
    prices, sizes = events["price"] / tape.info.price_scale, events["size"].astype(float)
    return _frame(_utc_ns(tape)[traded], price=prices, size=sizes, side=sides)


def _orders(tape: Tape) -> pl.DataFrame:
    events = tape.events
    actions = {ADD: "add", CANCEL: "cancel", DELETE: "cancel", EXECUTE: "execute", HIDDEN: "execute"}
    return _frame(
        _utc_ns(tape),
        order_id=pl.Series(tape.order_ids).replace(0, None),
        action=_words(events["kind"], actions),
        side=_words(events["side"], {1: "bid", -1: "ask", 0: "bid"}),
        price=events["price"] / tape.info.price_scale,
        size=events["size"].copy(),
    )


def _dbn(tape: Tape, by_order: bool) -> bytes:
    """As NASDAQ's MBO, where an execution is a trade, a fill and a cancel, or its MBP-10, which has no fill."""
    actions = {ADD: b"A", CANCEL: b"C", DELETE: b"C", EXECUTE: b"TFC" if by_order else b"TC", HIDDEN: b"T"}
    steps = [actions[kind] for kind in tape.events["kind"].tolist()]
    at = np.repeat(np.arange(len(tape)), list(map(len, steps)))
    schema, kind = (dbn.Schema("mbo"), dbn.MBOMsg) if by_order else (dbn.Schema("mbp-10"), dbn.MBP10Msg)
    events, rows = tape.events[at], np.zeros(len(at), LAYOUTS[kind])
    billionths = dbn.FIXED_PRICE_SCALE // tape.info.price_scale
    rows["length"], rows["rtype"] = rows.itemsize // 4, dbn.RType.from_schema(schema).value
    rows["publisher_id"], rows["instrument_id"], rows["sequence"] = _NASDAQ, 1, at
    rows["ts_event"], rows["ts_recv"] = _utc_ns(tape)[at], _utc_ns(tape)[at] + 1234
    rows["action"] = np.frombuffer(b"".join(steps), np.uint8)
    buys = (events["side"] > 0) != (rows["action"] == ord("T"))
    rows["side"] = np.where(events["kind"] == HIDDEN, ord("N"), np.where(buys, ord("B"), ord("A")))
    rows["price"], rows["size"] = events["price"].astype(np.int64) * billionths, events["size"]
    rows["flags"] = dbn.F_LAST * (np.diff(at, append=-1) != 0)
    if by_order:
        rows["order_id"] = tape.order_ids[at]
    else:
        for (half, side), level in itertools.product(enumerate(("bid", "ask")), range(10)):
            prices, sizes = tape.book[at, half, level].T.astype(np.int64)
            rows[f"{side}_px_{level:02}"] = np.where(sizes > 0, prices * billionths, dbn.UNDEF_PRICE)
            rows[f"{side}_sz_{level:02}"] = sizes
    return vendor.dbn_header("XNAS.ITCH", schema, ["XYZ"], datetime.date.fromisoformat(DATE)) + rows.tobytes()


def _databento(tape: Tape, folder: Path, by_order: bool, csv: bool) -> None:
    raw = _dbn(tape, by_order)
    (folder / ("xyz.csv" if csv else "xyz.dbn")).write_bytes(vendor.dbn_as_csv(raw, True) if csv else raw)


def _itch(tape: Tape, folder: Path) -> None:
    parts = [vendor.itch_directory(["XYZ"])]
    for time, kind, order, size, price, sign in zip(*(c.tolist() for c in tape.messages()), strict=True):
        side = b"B" if sign > 0 else b"S"
        if kind == ADD:
            parts.append(vendor.itch_add(1, time, order, side, size, price, "XYZ"))
        elif kind == CANCEL:
            parts.append(vendor.itch_message("X", 1, time, "QI", order, size))
        elif kind == DELETE:
            parts.append(vendor.itch_message("D", 1, time, "Q", order))
        elif kind == EXECUTE:
            parts.append(vendor.itch_message("E", 1, time, "QIQ", order, size, len(parts)))
        else:
            fields = 0, side, size, vendor.itch_stock("XYZ"), price, len(parts)
            parts.append(vendor.itch_message("P", 1, time, "QcI8sIQ", *fields))
    (folder / f"{DATE}.itch.gz").write_bytes(gzip.compress(b"".join(parts), 1))


def _lean(tape: Tape, folder: Path) -> None:
    time = (pl.col("time").dt.epoch("ns") - midnight_ns(DATE, tape.info.timezone)) // 10**6
    amounts = (pl.col("price") * 10_000).round().cast(pl.Int64), pl.col("size").cast(pl.Int64)
    rest: dict[str, Any] = {"exchange": pl.lit("Q"), "condition": 1, "suspicious": 0}
    sides = [
        (amount * (pl.col("side") == side)).name.prefix(side) for side in ("bid", "ask") for amount in amounts
    ]
    quotes = _updates(tape, levels=1).filter(pl.col("size") > 0).select(time, *sides, **rest)
    trades = _trades(tape).select(time, *amounts, **rest)
    vendor.write_lean(folder, quotes.write_csv(include_header=False), trades.write_csv(include_header=False))


def _binance(tape: Tape, folder: Path) -> None:
    empty_book = {"lastUpdateId": -1, "bids": [], "asks": []}
    messages = vendor.binance_messages(_updates(tape), _trades(tape))
    vendor.write_binance(folder / "xyz.gz", itertools.chain([empty_book], messages))


def _tardis(tape: Tape, folder: Path, kind: str, book: Callable[[Tape], pl.DataFrame]) -> None:
    frames: dict[str, Any] = {kind: vendor.as_tardis(book(tape)), "trades": vendor.as_tardis(_trades(tape))}
    vendor.write_tardis(folder, **frames)


def _hftbacktest(tape: Tape, folder: Path) -> None:
    events = np.concatenate([vendor.hft_events(_trades(tape), 2), vendor.hft_events(_updates(tape), 1)])
    np.savez_compressed(folder / "xyz.npz", data=events[np.argsort(events["exch_ts"], kind="stable")])


def _tables(tape: Tape, folder: Path, suffix: str, **tables: Callable[[Tape], pl.DataFrame]) -> None:
    for kind, table in tables.items():
        getattr(table(tape), f"write_{suffix}")(folder / f"xyz_{kind}.{suffix}")


WRITERS: dict[str, Callable[[Tape, Path], object]] = {
    "lobster": write_lobster,
    "dbn-mbo": functools.partial(_databento, by_order=True, csv=False),
    "dbn-mbp10": functools.partial(_databento, by_order=False, csv=False),
    "databento-csv-mbo": functools.partial(_databento, by_order=True, csv=True),
    "databento-csv-mbp10": functools.partial(_databento, by_order=False, csv=True),
    "itch": _itch,
    "lean": _lean,
    "binance": _binance,
    "tardis-updates": functools.partial(_tardis, kind="incremental_book_L2", book=_updates),
    "tardis-snapshots": functools.partial(_tardis, kind="book_snapshot_5", book=_snapshots),
    "hftbacktest": _hftbacktest,
    "orders-csv": functools.partial(_tables, suffix="csv", orders=_orders),
    "updates-csv": functools.partial(_tables, suffix="csv", book=_updates, trades=_trades),
    "orders-parquet": functools.partial(_tables, suffix="parquet", orders=_orders),
    "snapshots-parquet": functools.partial(_tables, suffix="parquet", book=_snapshots, trades=_trades),
}
"""Each writes a tape of ten levels into an empty folder."""
