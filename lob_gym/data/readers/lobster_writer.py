"""Writes a tape as the two files that LOBSTER would deliver."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from lob_gym.data.builder.conventions import US_PRICE_SCALE
from lob_gym.data.layout import ASKS, BIDS, HALT, NS, PRICE, SIZE
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError
from lob_gym.files import replacing

_EMPTY_PRICE = 9_999_999_999
_MILLISECOND_NS = 1_000_000


def write_lobster(tape: Tape, folder: Path, *, overwrite: bool = False) -> tuple[Path, Path]:
    """Write a message file and a book file that read back as the same tape, and return their paths.

    Raises:
        DataError: If the format cannot hold the tape, or if a file exists and ``overwrite`` is not set.
    """
    info = tape.info
    if info.price_scale != US_PRICE_SCALE or not info.date or (tape.events["kind"] > HALT).any():
        raise DataError(f"{info.label} does not fit LOBSTER's format: no snapshots, and prices in 10,000ths")
    open_ms = info.open_ns // _MILLISECOND_NS
    close_ms = -(-info.close_ns // _MILLISECOND_NS)  # rounded up
    stem = f"{info.ticker}_{info.date}_{open_ms}_{close_ms}"
    message_path = folder / f"{stem}_message_{tape.levels}.csv"
    book_path = folder / f"{stem}_orderbook_{tape.levels}.csv"
    for path in (message_path, book_path):
        if not overwrite and path.exists():
            raise DataError(f"{path} already exists")

    folder.mkdir(parents=True, exist_ok=True)
    with replacing(message_path) as message_file, replacing(book_path) as book_file:
        _write_columns(message_file, _list_message_columns(tape))
        _write_columns(book_file, _list_book_columns(tape))
    return message_path, book_path


def _list_message_columns(tape: Tape) -> list[Any]:
    events = tape.events
    seconds, nanoseconds = (pl.Series(part).cast(pl.String) for part in np.divmod(events["time"], NS))
    times = seconds + "." + nanoseconds.str.zfill(9)
    directions = np.where(events["side"] == 0, 1, events["side"])
    return [times, events["kind"], tape.order_ids, events["size"], events["price"], directions]


def _list_book_columns(tape: Tape) -> list[Any]:
    columns = []
    for level in range(tape.levels):
        for half, empty_price in ((ASKS, _EMPTY_PRICE), (BIDS, -_EMPTY_PRICE)):
            prices = tape.book[:, half, level, PRICE]
            sizes = tape.book[:, half, level, SIZE]
            columns += [np.where(sizes > 0, prices, np.int64(empty_price)), sizes]
    return columns


def _write_columns(file: BinaryIO, columns: list[Any]) -> None:
    frame = pl.DataFrame({str(number): column for number, column in enumerate(columns)})
    frame.write_csv(file, include_header=False)
