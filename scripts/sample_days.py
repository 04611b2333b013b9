"""Writes one synthetic day in each format that has a reader."""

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
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.builder.records import diff_snapshots
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, HIDDEN, PRICE, SIZE
from lob_gym.data.readers.databento.decode import MBO, MBP10
from lob_gym.data.readers.lobster_writer import write_lobster

DATE = "2024-01-09"
_NASDAQ_PUBLISHER_ID = 2
_HFT_DEPTH_EVENT = 1
_HFT_TRADE_EVENT = 2


def _get_utc_ns(tape: Tape) -> Any:
    return tape.events["time"] + midnight_ns(DATE, tape.info.timezone)


def _make_frame(utc_ns: Any, **columns: Any) -> pl.DataFrame:
    return pl.DataFrame({"time": pl.Series(utc_ns).cast(pl.Datetime("ns", "UTC")), **columns})


def _spell_codes(codes: Any, words: dict[int, str]) -> pl.Series:
    return pl.Series(np.ascontiguousarray(codes)).replace_strict(words)


def _tabulate_updates(tape: Tape, levels: int = 10) -> pl.DataFrame:
    """List the changes to the best levels, from the first book that fills them."""
    first = int(tape.book[:, :, levels - 1, SIZE].all(axis=1).argmax())
    records = diff_snapshots(_get_utc_ns(tape)[first:], tape.book[first:, :, :levels].astype(float))
    changes = records[1:]  # the first is a CLEAR
    return _make_frame(
        changes["time"],
        side=_spell_codes(changes["side"], {1: "bid", -1: "ask"}),
        price=changes["price"] / tape.info.price_scale,
        size=changes["size"],
        snapshot=changes["time"] == changes["time"][0],
    )


def _tabulate_snapshots(tape: Tape) -> pl.DataFrame:
    columns = {}
    for half, side in enumerate(("bid", "ask")):
        for level in range(5):
            columns[f"{side}_price_{level + 1}"] = tape.book[:, half, level, PRICE] / tape.info.price_scale
            columns[f"{side}_size_{level + 1}"] = tape.book[:, half, level, SIZE].astype(float)
    return _make_frame(_get_utc_ns(tape), **columns)


def _tabulate_trades(tape: Tape) -> pl.DataFrame:
    is_trade = tape.events["kind"] == EXECUTE
    trades = tape.events[is_trade]
    return _make_frame(
        _get_utc_ns(tape)[is_trade],
        price=trades["price"] / tape.info.price_scale,
        size=trades["size"].astype(float),
        side=_spell_codes(trades["side"], {1: "sell", -1: "buy"}),
    )


def _tabulate_orders(tape: Tape) -> pl.DataFrame:
    events = tape.events
    actions = {ADD: "add", CANCEL: "cancel", DELETE: "cancel", EXECUTE: "execute", HIDDEN: "execute"}
    return _make_frame(
        _get_utc_ns(tape),
        order_id=pl.Series(tape.order_ids).replace(0, None),
        action=_spell_codes(events["kind"], actions),
        side=_spell_codes(events["side"], {1: "bid", -1: "ask", 0: "bid"}),
        price=events["price"] / tape.info.price_scale,
        size=events["size"].copy(),
    )


def _encode_dbn(tape: Tape, by_order: bool) -> bytes:
    """Encode NASDAQ's MBO, where an execution is a trade, a fill and a cancel, or its MBP-10, which has no fill."""
    letters = {ADD: b"A", CANCEL: b"C", DELETE: b"C", EXECUTE: b"TFC" if by_order else b"TC", HIDDEN: b"T"}
    steps = [letters[kind] for kind in tape.events["kind"].tolist()]
    event_rows = np.repeat(np.arange(len(tape)), list(map(len, steps)))
    events = tape.events[event_rows]
    schema = dbn.Schema("mbo" if by_order else "mbp-10")
    billionths_per_unit = dbn.FIXED_PRICE_SCALE // tape.info.price_scale

    rows = np.zeros(len(events), MBO if by_order else MBP10)
    rows["length"] = rows.itemsize // 4
    rows["rtype"] = dbn.RType.from_schema(schema).value
    rows["publisher_id"] = _NASDAQ_PUBLISHER_ID
    rows["instrument_id"] = 1
    rows["sequence"] = event_rows
    rows["ts_event"] = _get_utc_ns(tape)[event_rows]
    rows["ts_recv"] = rows["ts_event"] + 1234
    rows["action"] = np.frombuffer(b"".join(steps), np.uint8)
    is_buy = (events["side"] > 0) != (rows["action"] == ord("T"))  # a trade has the aggressor's side
    rows["side"] = np.where(is_buy, ord("B"), ord("A"))
    rows["side"][events["kind"] == HIDDEN] = ord("N")
    rows["price"] = events["price"].astype(np.int64) * billionths_per_unit
    rows["size"] = events["size"]
    rows["flags"] = np.where(np.diff(event_rows, append=-1) != 0, dbn.F_LAST, 0)
    if by_order:
        rows["order_id"] = tape.order_ids[event_rows]
    else:
        _fill_dbn_levels(rows, tape.book[event_rows], billionths_per_unit)
    return vendor.dbn_header("XNAS.ITCH", schema, ["XYZ"], datetime.date.fromisoformat(DATE)) + rows.tobytes()


def _fill_dbn_levels(rows: NDArray[Any], books: NDArray[Any], billionths_per_unit: int) -> None:
    for half, side in enumerate(("bid", "ask")):
        for level in range(10):
            prices, sizes = books[:, half, level].T.astype(np.int64)
            rows[f"{side}_px_{level:02}"] = np.where(sizes > 0, prices * billionths_per_unit, dbn.UNDEF_PRICE)
            rows[f"{side}_sz_{level:02}"] = sizes


def _write_databento(tape: Tape, folder: Path, by_order: bool, csv: bool) -> None:
    raw = _encode_dbn(tape, by_order)
    if csv:
        (folder / "xyz.csv").write_bytes(vendor.dbn_as_csv(raw, pretty=True))
    else:
        (folder / "xyz.dbn").write_bytes(raw)


def _write_itch(tape: Tape, folder: Path) -> None:
    messages = [vendor.itch_directory(["XYZ"])]
    columns = [column.tolist() for column in tape.messages()]
    for time_ns, kind, order_id, size, price, sign in zip(*columns, strict=True):
        side = b"B" if sign > 0 else b"S"
        match_number = len(messages)
        if kind == ADD:
            messages.append(vendor.itch_add(1, time_ns, order_id, side, size, price, "XYZ"))
        elif kind == CANCEL:
            messages.append(vendor.itch_message("X", 1, time_ns, "QI", order_id, size))
        elif kind == DELETE:
            messages.append(vendor.itch_message("D", 1, time_ns, "Q", order_id))
        elif kind == EXECUTE:
            messages.append(vendor.itch_message("E", 1, time_ns, "QIQ", order_id, size, match_number))
        else:
            fields = 0, side, size, vendor.itch_stock("XYZ"), price, match_number
            messages.append(vendor.itch_message("P", 1, time_ns, "QcI8sIQ", *fields))
    (folder / f"{DATE}.itch.gz").write_bytes(gzip.compress(b"".join(messages), 1))


def _write_lean(tape: Tape, folder: Path) -> None:
    time_ms = (pl.col("time").dt.epoch("ns") - midnight_ns(DATE, tape.info.timezone)) // 10**6
    amounts = (pl.col("price") * 10_000).round().cast(pl.Int64), pl.col("size").cast(pl.Int64)
    last_columns: dict[str, Any] = {"exchange": pl.lit("Q"), "condition": 1, "suspicious": 0}
    quote_amounts = []
    for side in ("bid", "ask"):
        for amount in amounts:  # a quote has 0 on its other side
            quote_amounts.append(pl.when(pl.col("side") == side).then(amount).otherwise(0).name.prefix(side))
    best_levels = _tabulate_updates(tape, levels=1).filter(pl.col("size") > 0)
    quotes = best_levels.select(time_ms, *quote_amounts, **last_columns)
    trades = _tabulate_trades(tape).select(time_ms, *amounts, **last_columns)
    vendor.write_lean(folder, quotes.write_csv(include_header=False), trades.write_csv(include_header=False))


def _write_binance(tape: Tape, folder: Path) -> None:
    empty_book = {"lastUpdateId": -1, "bids": [], "asks": []}
    messages = vendor.binance_messages(_tabulate_updates(tape), _tabulate_trades(tape))
    vendor.write_binance(folder / "xyz.gz", itertools.chain([empty_book], messages))


def _write_tardis(tape: Tape, folder: Path, kind: str, book: Callable[[Tape], pl.DataFrame]) -> None:
    frames: dict[str, Any] = {
        kind: vendor.as_tardis(book(tape)),
        "trades": vendor.as_tardis(_tabulate_trades(tape)),
    }
    vendor.write_tardis(folder, **frames)


def _write_hftbacktest(tape: Tape, folder: Path) -> None:
    trades = vendor.hft_events(_tabulate_trades(tape), _HFT_TRADE_EVENT)
    updates = vendor.hft_events(_tabulate_updates(tape), _HFT_DEPTH_EVENT)
    events = np.concatenate([trades, updates])
    np.savez_compressed(folder / "xyz.npz", data=events[np.argsort(events["exch_ts"], kind="stable")])


def _write_tables(tape: Tape, folder: Path, suffix: str, **tables: Callable[[Tape], pl.DataFrame]) -> None:
    for kind, tabulate in tables.items():
        path = folder / f"xyz_{kind}.{suffix}"
        if suffix == "csv":
            tabulate(tape).write_csv(path)
        else:
            tabulate(tape).write_parquet(path)


WRITERS: dict[str, Callable[[Tape, Path], object]] = {
    "lobster": write_lobster,
    "dbn-mbo": functools.partial(_write_databento, by_order=True, csv=False),
    "dbn-mbp10": functools.partial(_write_databento, by_order=False, csv=False),
    "databento-csv-mbo": functools.partial(_write_databento, by_order=True, csv=True),
    "databento-csv-mbp10": functools.partial(_write_databento, by_order=False, csv=True),
    "itch": _write_itch,
    "lean": _write_lean,
    "binance": _write_binance,
    "tardis-updates": functools.partial(_write_tardis, kind="incremental_book_L2", book=_tabulate_updates),
    "tardis-snapshots": functools.partial(_write_tardis, kind="book_snapshot_5", book=_tabulate_snapshots),
    "hftbacktest": _write_hftbacktest,
    "orders-csv": functools.partial(_write_tables, suffix="csv", orders=_tabulate_orders),
    "updates-csv": functools.partial(
        _write_tables, suffix="csv", book=_tabulate_updates, trades=_tabulate_trades
    ),
    "orders-parquet": functools.partial(_write_tables, suffix="parquet", orders=_tabulate_orders),
    "snapshots-parquet": functools.partial(
        _write_tables, suffix="parquet", book=_tabulate_snapshots, trades=_tabulate_trades
    ),
}
"""By the name of its format, a function that writes a tape of ten levels into an empty folder."""
