"""Parses a LOBSTER pair: a message file, and a book file whose row i is the state after message i."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import (
    DAY_NS,
    MAX_INT32,
    NEW_YORK,
    US_PRICE_SCALE,
    US_TICK,
    find_us_hours_ns,
    refuse_rounded_times,
)
from lob_gym.data.builder.ticks import infer_tick
from lob_gym.data.io.blocks import Block, Column, read_blocks, require_table
from lob_gym.data.io.file import File
from lob_gym.data.layout import ADD, ASKS, AUCTION, BIDS, BUY, EVENT, EXECUTE, HALT, NS, PRICE, SIZE
from lob_gym.data.readers.lobster.columns import (
    BOOK_COLUMNS,
    MAX_LEVELS,
    MESSAGE_COLUMNS,
    locate_book_columns,
    locate_message_columns,
)
from lob_gym.data.source import FileSource
from lob_gym.data.tape import SYNTHETIC, Tape, TapeInfo
from lob_gym.errors import DataError
from lob_gym.jit import Array, kernel

_DOLLARS_HINT = ": prices seem to be in dollars, and LOBSTER's are dollars times 10,000"
_LATEST_SECOND = 11 * DAY_NS // NS
"""A double holds the nanoseconds of this many seconds."""

_BAD_SIZE = 0
_BAD_PRICE = 1
_BAD_ORDER = 2
_BOOK_FAULTS = {
    _BAD_SIZE: "a size is negative or above 2,147,483,647",
    _BAD_PRICE: "a level with a size has no price from 1 to 2,147,483,647",
    _BAD_ORDER: "the levels are not in order, best first, with empty ones last",
}


def read_pair(source: FileSource) -> Tape:
    """Parse and check a source whose first file holds the messages, and whose last holds the book."""
    message_file = source.files[0]
    book_file = source.files[-1]
    events, order_ids = _read_messages(message_file)
    book = _read_book(message_file, book_file, events)
    _check_agreement(message_file, book_file, events, book)
    open_ns, close_ns = _choose_hours_ns(source, events)
    tick = infer_tick(events, book, US_TICK)
    midday_bid = int(book[len(book) // 2, BIDS, 0, PRICE])
    if 2 * tick < US_TICK and midday_bid > 2 * US_PRICE_SCALE:
        raise DataError(
            f"{message_file}: prices near {midday_bid} move in steps of {tick}, which NASDAQ does not allow above "
            "one dollar; they may be in cents, and LOBSTER's are dollars times 10,000"
        )
    info = TapeInfo(
        ticker=source.ticker,
        date=source.date,
        venue=source.venue,
        price_scale=US_PRICE_SCALE,
        tick=tick,
        lot=0,
        timezone=NEW_YORK,
        open_ns=open_ns,
        close_ns=close_ns,
    )
    return Tape(info, events, order_ids, book)


def _choose_hours_ns(source: FileSource, events: NDArray[Any]) -> tuple[int, int]:
    """Return the hours in the file's name, cut to NASDAQ's own unless the market is synthetic."""
    us_open_ns, us_close_ns = find_us_hours_ns(source.date)
    open_ns, close_ns = source.window_ns or (us_open_ns, us_close_ns)
    first_ns = int(events[0]["time"])
    last_ns = int(events[-1]["time"])
    if last_ns < open_ns or first_ns > close_ns:
        raise DataError(
            f"{source.files[0]}: times run from {first_ns / NS} to {last_ns / NS}, all outside {open_ns // NS} to "
            f"{close_ns // NS}; they must be seconds after midnight in New York"
        )
    if source.venue == SYNTHETIC:
        return open_ns, close_ns
    return max(open_ns, us_open_ns), min(close_ns, us_close_ns)


def _read_messages(file: File) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Read a message file as events and their order ids."""
    table = require_table(file)
    positions = locate_message_columns(table)
    if positions is None:
        raise DataError(
            f"{file}, row {table.skipped_lines + 1}: {table.separator.join(table.sample[0])[:80]!r} is not a "
            "message, whose columns are time, type (1 to 7), order id, size, price and direction (1 or -1)"
        )
    columns = {}
    for name, position in zip(MESSAGE_COLUMNS, positions, strict=True):
        dtype = pl.Float64 if name == "time" else pl.Int64
        columns[name] = Column(position, dtype, fraction_hint=_DOLLARS_HINT if name == "price" else "")
    frames = []
    latest_seconds = 0.0
    for block in read_blocks(file, table, columns):
        _check_messages(block, latest_seconds)
        frames.append(block.frame)
        latest_seconds = block.frame["time"][-1]
    frame = pl.concat(frames)
    events = np.empty(len(frame), EVENT)
    events["time"] = np.rint(frame["time"].to_numpy() * NS)
    events["kind"] = frame["type"].to_numpy()
    events["size"] = frame["size"].to_numpy()
    events["price"] = frame["price"].to_numpy()
    events["side"] = frame["direction"].to_numpy()
    refuse_rounded_times(file, events["time"], events["kind"] == ADD)
    return events, frame["order id"].to_numpy(writable=True)


def _check_messages(block: Block, latest_seconds: float) -> None:
    seconds, kind, _, size, price, direction = block.frame.get_columns()
    block.refuse((seconds < 0) | (seconds > _LATEST_SECOND), "time", "not seconds after midnight")
    is_backwards = seconds < seconds.shift(1, fill_value=latest_seconds)
    block.refuse(is_backwards, "time", "before the row above: time runs backwards")
    block.refuse((kind < ADD) | (kind > HALT), "type", "not one of 1 to 7")
    block.refuse((size < 0) | (size > MAX_INT32), "size", f"outside 0 to {MAX_INT32:,}")
    is_bad_price = (price > MAX_INT32) | (price < -1) | ((price < 1) & (kind < AUCTION))
    block.refuse(is_bad_price, "price", f"outside 1 to {MAX_INT32:,}")
    block.refuse((direction.abs() > 1) | ((direction == 0) & (kind <= EXECUTE)), "direction", "not 1 or -1")


def _read_book(message_file: File, book_file: File, events: NDArray[Any]) -> NDArray[np.int32]:
    """Read a book file, which must have a row for each event."""
    table = require_table(book_file)
    positions = locate_book_columns(table, is_merged=book_file == message_file)
    if positions is None or len(positions) > len(BOOK_COLUMNS) * MAX_LEVELS:
        raise DataError(
            f"{book_file}, row {table.skipped_lines + 1}: {table.width} columns are not a book, which has ask "
            f"price, ask size, bid price and bid size for each of 1 to {MAX_LEVELS} levels"
        )
    levels = len(positions) // len(BOOK_COLUMNS)
    book = np.empty((len(events), 2, levels, 2), np.int32)
    count = 0
    for block in read_blocks(book_file, table, _name_book_columns(positions, levels)):
        start = count
        count += len(block.row_numbers)
        if count <= len(events):  # any further rows are only counted, for the message below
            _copy_block(block, book[start:count])
    if count != len(events):
        raise DataError(
            f"{message_file} has {len(events):,} rows but {book_file} has {count:,}: "
            f"row {min(count, len(events)) + 1} has no partner, so one file is cut off or they are not a pair"
        )
    if _is_last_number_cut(events, book):
        raise block.error(-1, "the row is cut off in its last number")
    return book


def _name_book_columns(positions: list[int], levels: int) -> dict[str, Column]:
    names = [f"{name} {level + 1}" for level in range(levels) for name in BOOK_COLUMNS]
    columns = {}
    for name, position in zip(names, positions, strict=True):
        if "price" in name:
            columns[name] = Column(position, pl.Int64, optional=True, fraction_hint=_DOLLARS_HINT)
        else:
            columns[name] = Column(position, pl.Int64)
    return columns


def _copy_block(block: Block, book: NDArray[np.int32]) -> None:
    """Copy a block of the book file into as many rows of the book, or raise an error for its first bad row."""
    frame = block.frame
    if any(column.has_nulls() for column in frame):
        frame = frame.fill_null(0)
    row, fault = _fill_book(frame.to_numpy(order="fortran", writable=True).T, book)
    if row >= 0:
        raise block.error(row, _BOOK_FAULTS[fault])


@kernel
def _fill_book(cells: Array, book: Array) -> tuple[int, int]:
    """Copy ``cells[column, row]`` into a book. Return the first bad row, or -1, and its fault."""
    for row in range(len(book)):
        for half in (BIDS, ASKS):
            sign = 1 - 2 * half
            first_column = 2 if half == BIDS else 0
            previous_signed_price = 2**62
            for level in range(book.shape[2]):
                column = first_column + 4 * level
                price = cells[column, row]
                size = cells[column + 1, row]
                if size == 0:
                    price = 0  # LOBSTER prices an empty level at ±9999999999
                    previous_signed_price = -(2**62)  # so that only empty levels may follow
                elif not 0 < size < 2**31:
                    return row, _BAD_SIZE
                elif not 0 < price < 2**31:
                    return row, _BAD_PRICE
                elif sign * price >= previous_signed_price:
                    return row, _BAD_ORDER
                else:
                    previous_signed_price = sign * price
                book[row, half, level, PRICE] = price
                book[row, half, level, SIZE] = size
    return -1, 0


def _is_last_number_cut(events: NDArray[Any], book: NDArray[np.int32]) -> bool:
    """Say whether the file's last size has lost digits, which is the only sign of a cut that leaves every column."""
    if len(book) < 2:
        return False
    old_price, old_size = book[-2, BIDS, -1].tolist()
    price, size = book[-1, BIDS, -1].tolist()
    is_untouched = price == old_price and price != events[-1]["price"]
    return bool(is_untouched and size != old_size and str(old_size).startswith(str(size)))


def _check_agreement(
    message_file: File, book_file: File, events: NDArray[Any], book: NDArray[np.int32]
) -> None:
    """Refuse two files that are no pair. In a pair, a new order within the levels shown is in its own row's book."""
    rows = np.flatnonzero(events["kind"] == ADD)
    rows = rows[:: max(1, len(rows) // 1000)]
    adds = events[rows]
    shown_prices = book[rows, np.where(adds["side"] == BUY, BIDS, ASKS), :, PRICE]
    deepest_prices = shown_prices[:, -1].astype(np.int64)
    is_in_view = (adds["side"] * (adds["price"] - deepest_prices) >= 0) | (deepest_prices == 0)
    is_absent = is_in_view & (shown_prices != adds["price"][:, None]).all(axis=1)
    if len(rows) >= 20 and is_absent.mean() > 0.2:
        raise DataError(
            f"{book_file} does not show the orders that {message_file} adds, first at event "
            f"{rows[is_absent][0] + 1}: they are not a pair, or rows, columns or price units were changed in one"
        )
