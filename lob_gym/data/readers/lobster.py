"""Parse a LOBSTER pair: a message file, and a book file whose row i is the state after message i."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.layout import ADD, ASKS, AUCTION, BIDS, BUY, EVENT, EXECUTE, HALT, NS, PRICE, SIZE
from lob_gym.data.readers import conventions as usual
from lob_gym.data.readers import lobster_layout as layout
from lob_gym.data.readers.conventions import DAY_NS, MAX_INT32
from lob_gym.data.readers.files import File
from lob_gym.data.readers.lobster_pairs import LobsterPair
from lob_gym.data.readers.rows import Block, Column, blocks
from lob_gym.data.readers.table import Table, sniff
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


def read_pair(pair: LobsterPair) -> Tape:
    events, order_ids = _read_messages(pair.messages)
    book = _read_book(pair, events)
    _check_agreement(pair, events, book)
    return Tape.adopt(_describe(pair, events, book), events, order_ids, book)


def _table(file: File) -> Table:
    head = file.head()
    if table := sniff(head):
        return table
    cause = "is not UTF-8 text; save it as CSV in UTF-8" if b"\0" in head else "has no rows of numbers"
    raise DataError(f"{file} {cause if head.strip() else 'is empty'}")


def _read_messages(file: File) -> tuple[NDArray[Any], NDArray[np.int64]]:
    table = _table(file)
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


def _read_book(pair: LobsterPair, events: NDArray[Any]) -> NDArray[np.int32]:
    table = _table(pair.book)
    positions = layout.book_positions(table)
    if positions is None or len(positions) > 4 * layout.MAX_LEVELS:
        raise DataError(
            f"{pair.book}, row {table.skipped_lines + 1}: {table.width} columns are not a book, which has ask "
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
    for block in blocks(pair.book, table, columns):
        start, count = count, count + len(block.rows)
        if count <= len(events):
            frame = block.frame.fill_null(0) if any(map(pl.Series.has_nulls, block.frame)) else block.frame
            row, fault = _fill_book(frame.to_numpy(order="fortran", writable=True).T, book[start:count])
            if row >= 0:
                raise block.error(row, _BOOK_FAULTS[fault])
    if count != len(events):
        raise DataError(
            f"{pair.messages} has {len(events):,} rows but {pair.book} has {count:,}: "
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


def _check_agreement(pair: LobsterPair, events: NDArray[Any], book: NDArray[np.int32]) -> None:
    """A new order within the levels shown is in the book of its own row, if the two files are a pair."""
    rows = np.flatnonzero(events["kind"] == ADD)
    rows = rows[:: max(1, len(rows) // 1000)]
    adds = events[rows]
    shown = book[rows, np.where(adds["side"] == BUY, BIDS, ASKS), :, PRICE]
    in_view = adds["side"] * (adds["price"] - shown[:, -1].astype(np.int64)) >= 0
    absent = (in_view | (shown[:, -1] == 0)) & (shown != adds["price"][:, None]).all(axis=1)
    if len(rows) >= 20 and absent.mean() > 0.2:
        raise DataError(
            f"{pair.book} does not show the orders that {pair.messages} adds, first at event "
            f"{rows[absent][0] + 1}: they are not a pair, or rows, columns or price units were changed in one"
        )


def _describe(pair: LobsterPair, events: NDArray[Any], book: NDArray[np.int32]) -> TapeInfo:
    first_ns, last_ns = int(events[0]["time"]), int(events[-1]["time"])
    open_ns, close_ns = pair.window_ns or (usual.US_OPEN_NS, usual.us_close_ns(pair.date))
    if last_ns < open_ns or first_ns > close_ns:
        raise DataError(
            f"{pair.messages}: times run from {first_ns / NS} to {last_ns / NS}, all outside {open_ns // NS} to "
            f"{close_ns // NS}; they must be seconds after midnight in New York"
        )
    if pair.venue != SYNTHETIC:
        open_ns, close_ns = max(open_ns, usual.US_OPEN_NS), min(close_ns, usual.us_close_ns(pair.date))
    tick = usual.infer_tick(events, book, usual.US_TICK)
    middle = int(book[len(book) // 2, BIDS, 0, PRICE])
    if 2 * tick < usual.US_TICK and middle > 2 * usual.US_PRICE_SCALE:
        raise DataError(
            f"{pair.messages}: prices near {middle} move in steps of {tick}, which NASDAQ does not allow above "
            "one dollar; they may be in cents, and LOBSTER's are dollars times 10,000"
        )
    return TapeInfo(
        pair.ticker,
        pair.date,
        pair.venue,
        usual.US_PRICE_SCALE,
        tick,
        usual.US_LOT,
        usual.NEW_YORK,
        open_ns,
        close_ns,
    )
