"""Parse a LOBSTER pair: a message file, and a book file whose row i is the state after message i."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder import conventions as usual
from lob_gym.data.builder.conventions import DAY_NS, MAX_INT32
from lob_gym.data.builder.ticks import infer_tick
from lob_gym.data.io.file import File
from lob_gym.data.io.rows import Block, Column, blocks, table_in
from lob_gym.data.layout import ADD, ASKS, AUCTION, BIDS, BUY, EVENT, EXECUTE, HALT, NS, PRICE, SIZE
from lob_gym.data.readers.lobster import columns as layout
from lob_gym.data.tape import SYNTHETIC, Tape, TapeInfo
from lob_gym.errors import DataError
from lob_gym.jit import Array, kernel

_IN_DOLLARS = ": prices seem to be in dollars, and LOBSTER's are dollars times 10,000"
_LATEST_SECOND = 11 * DAY_NS // NS
_BOOK_FAULTS = (
    "a size is negative or above 2,147,483,647",
    "a level with a size has no price from 1 to 2,147,483,647",
    "the levels are not in order, best first, with empty ones last",
)


def read_pair(
    messages: File, books: File, ticker: str, date: str, venue: str, window_ns: tuple[int, int] | None
) -> Tape:
    events, order_ids = _read_messages(messages)
    book = _read_book(messages, books, events)
    _check_agreement(messages, books, events, book)
    first_ns, last_ns = int(events[0]["time"]), int(events[-1]["time"])
    open_ns, close_ns = window_ns or (usual.US_OPEN_NS, usual.us_close_ns(date))
    if last_ns < open_ns or first_ns > close_ns:
        raise DataError(
            f"{messages}: times run from {first_ns / NS} to {last_ns / NS}, all outside {open_ns // NS} to "
            f"{close_ns // NS}; they must be seconds after midnight in New York"
        )
    if venue != SYNTHETIC:
        open_ns, close_ns = max(open_ns, usual.US_OPEN_NS), min(close_ns, usual.us_close_ns(date))
    scale, tick = usual.US_PRICE_SCALE, infer_tick(events, book, usual.US_TICK)
    if 2 * tick < usual.US_TICK and (middle := int(book[len(book) // 2, BIDS, 0, PRICE])) > 2 * scale:
        raise DataError(
            f"{messages}: prices near {middle} move in steps of {tick}, which NASDAQ does not allow above "
            "one dollar; they may be in cents, and LOBSTER's are dollars times 10,000"
        )
    info = TapeInfo(ticker, date, venue, scale, tick, 0, usual.NEW_YORK, open_ns, close_ns)
    return Tape.adopt(info, events, order_ids, book)


def _read_messages(file: File) -> tuple[NDArray[Any], NDArray[np.int64]]:
    table = table_in(file)
    positions = layout.message_positions(table)
    if positions is None:
        raise DataError(
            f"{file}, row {table.skipped_lines + 1}: {table.separator.join(table.sample[0])[:80]!r} is not a "
            "message, whose columns are time, type (1 to 7), order id, size, price and direction (1 or -1)"
        )
    columns = {
        name: Column(
            at, pl.Float64 if name == "time" else pl.Int64, if_fraction=_IN_DOLLARS * (name == "price")
        )
        for name, at in zip(layout.MESSAGE_COLUMNS, positions, strict=True)
    }
    frames, latest = [], 0.0
    for block in blocks(file, table, columns):
        _check_messages(block, latest)
        frames.append(block.frame)
        latest = block.frame["time"][-1]
    frame = pl.concat(frames)
    events = np.empty(len(frame), EVENT)
    events["time"] = np.rint(frame["time"].to_numpy() * NS)  # a double holds the nanoseconds of 11 days
    for field, name in (("kind", "type"), ("size", "size"), ("price", "price"), ("side", "direction")):
        events[field] = frame[name].to_numpy()
    usual.refuse_rounded_times(file, events["time"], events["kind"] == ADD)
    return events, frame["order id"].to_numpy(writable=True)


def _check_messages(block: Block, latest: float) -> None:
    time, kind, _, size, price, direction = block.frame.get_columns()
    block.refuse((time < 0) | (time > _LATEST_SECOND), "time", "not seconds after midnight")
    block.refuse(time < time.shift(1, fill_value=latest), "time", "before the row above: time runs backwards")
    block.refuse((kind < ADD) | (kind > HALT), "type", "not one of 1 to 7")
    block.refuse((size < 0) | (size > MAX_INT32), "size", f"outside 0 to {MAX_INT32:,}")
    wrong_price = (price > MAX_INT32) | (price < -1) | ((price < 1) & (kind < AUCTION))
    block.refuse(wrong_price, "price", f"outside 1 to {MAX_INT32:,}")
    block.refuse((direction.abs() > 1) | ((direction == 0) & (kind <= EXECUTE)), "direction", "not 1 or -1")


def _read_book(messages: File, books: File, events: NDArray[Any]) -> NDArray[np.int32]:
    table = table_in(books)
    positions = layout.book_positions(table, merged=books == messages)
    if positions is None or len(positions) > 4 * layout.MAX_LEVELS:
        raise DataError(
            f"{books}, row {table.skipped_lines + 1}: {table.width} columns are not a book, which has ask "
            f"price, ask size, bid price and bid size for each of 1 to {layout.MAX_LEVELS} levels"
        )
    levels = len(positions) // 4
    names = [f"{name} {level + 1}" for level in range(levels) for name in layout.BOOK_COLUMNS]
    columns = {
        name: Column(at, pl.Int64, optional="price" in name, if_fraction=_IN_DOLLARS * ("price" in name))
        for name, at in zip(names, positions, strict=True)
    }
    book = np.empty((len(events), 2, levels, 2), np.int32)
    count = 0
    for block in blocks(books, table, columns):
        start, count = count, count + len(block.rows)
        if count <= len(events):
            frame = block.frame.fill_null(0) if any(map(pl.Series.has_nulls, block.frame)) else block.frame
            row, fault = _fill_book(frame.to_numpy(order="fortran", writable=True).T, book[start:count])
            if row >= 0:
                raise block.error(row, _BOOK_FAULTS[fault])
    if count != len(events):
        raise DataError(
            f"{messages} has {len(events):,} rows but {books} has {count:,}: "
            f"row {min(count, len(events)) + 1} has no partner, so one file is cut off or they are not a pair"
        )
    if _last_number_cut(events, book):
        raise block.error(-1, "the row is cut off in its last number")
    return book


@kernel
def _fill_book(cells: Array, book: Array) -> tuple[int, int]:
    """Copy ``cells[column, row]`` into a book. Gives the first bad row, or -1, and its fault."""
    for row in range(len(book)):
        for half in (BIDS, ASKS):
            sign, better = 1 - 2 * half, 2**62
            for level in range(book.shape[2]):
                column = 4 * level + 2 * (half == BIDS)
                price, size = cells[column, row], cells[column + 1, row]
                if size == 0:  # LOBSTER prices an empty level at ±9999999999
                    price, better = 0, -(2**62)
                elif not 0 < size < 2**31:
                    return row, 0
                elif not 0 < price < 2**31:
                    return row, 1
                elif sign * price >= better:
                    return row, 2
                else:
                    better = sign * price
                book[row, half, level, PRICE], book[row, half, level, SIZE] = price, size
    return -1, 0


def _last_number_cut(events: NDArray[Any], book: NDArray[np.int32]) -> bool:
    """Whether the file's last size has lost digits: the only sign of a cut that leaves every column."""
    if len(book) < 2:
        return False
    (old_price, old_size), (price, size) = book[-2:, BIDS, -1].tolist()
    untouched = price == old_price != events[-1]["price"]
    return bool(untouched and size != old_size and str(old_size).startswith(str(size)))


def _check_agreement(messages: File, books: File, events: NDArray[Any], book: NDArray[np.int32]) -> None:
    """A new order within the levels shown is in the book of its own row, if the two files are a pair."""
    rows = np.flatnonzero(events["kind"] == ADD)
    rows = rows[:: max(1, len(rows) // 1000)]
    adds = events[rows]
    shown = book[rows, np.where(adds["side"] == BUY, BIDS, ASKS), :, PRICE]
    in_view = adds["side"] * (adds["price"] - shown[:, -1].astype(np.int64)) >= 0
    absent = (in_view | (shown[:, -1] == 0)) & (shown != adds["price"][:, None]).all(axis=1)
    if len(rows) >= 20 and absent.mean() > 0.2:
        raise DataError(
            f"{books} does not show the orders that {messages} adds, first at event "
            f"{rows[absent][0] + 1}: they are not a pair, or rows, columns or price units were changed in one"
        )
