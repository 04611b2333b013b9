"""Decodes NASDAQ TotalView-ITCH 5.0 as a stream. Only the messages of the picked symbols become records.

Offsets follow NASDAQ's specification: every message starts with its type, a two-byte *stock locate* that stands for
its symbol, a two-byte tracking number and six bytes of nanoseconds since midnight, all big-endian.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import feeds
from lob_gym.data.builder import actions, order_book
from lob_gym.data.builder.conventions import NASDAQ, NEW_YORK, US_PRICE_SCALE, US_TICK, find_us_hours_ns
from lob_gym.data.builder.days import Day
from lob_gym.data.builder.records import ENDS_STEP, EXACT, WHOLE_ORDER
from lob_gym.data.builder.ticks import infer_tick
from lob_gym.data.file_names import find_date, format_date
from lob_gym.data.io.file import make_printable
from lob_gym.data.layout import BUY, SELL
from lob_gym.data.readers.itch import framing
from lob_gym.data.tape import Tape, TapeInfo
from lob_gym.errors import DataError
from lob_gym.jit import Array, Record, inline, kernel, routine

# Types of message.
_SYSTEM_EVENT = ord("S")
_DIRECTORY = ord("R")
_TRADING_ACTION = ord("H")
_OPERATIONAL_HALT = ord("h")
_ADD = ord("A")
_ATTRIBUTED_ADD = ord("F")
_EXECUTED = ord("E")
_EXECUTED_WITH_PRICE = ord("C")
_CANCEL = ord("X")
_DELETE = ord("D")
_REPLACE = ord("U")
_HIDDEN_TRADE = ord("P")
_CROSS = ord("Q")
_FIRST_TYPE = ord("A")
_LAST_TYPE = ord("z")

# Codes within messages.
_MARKET_OPENS = ord("Q")
_MARKET_CLOSES = ord("M")
_BUY_ORDER = ord("B")
_PRINTABLE = ord("Y")
_TRADING = ord("T")
_QUOTING = ord("Q")
_SEQUENCED_PACKET = ord("S")

LENGTHS = np.array([framing.MESSAGE_BYTES.get(chr(kind), 0) for kind in range(256)])
"""The length of each type of message, or 0 for a type that is not known."""
_SYMBOL_OFFSET_BY_TYPE = {"R": 11, "H": 11, "h": 11, "A": 24, "F": 24, "P": 24, "Q": 19}
_SYMBOL_OFFSETS = np.array([_SYMBOL_OFFSET_BY_TYPE.get(chr(kind), 0) for kind in range(256)], np.int64)
_SYMBOL_BYTES = 8
_SOUP_PREFIX_BYTES = framing.PREFIX_BYTES["soup"]
_SOUP_ENDINGS = (b"\1H", b"\1Z")  # a heartbeat, or the end of the session
_CHUNK_BYTES = 1 << 20
_FEWEST_BYTES_PER_RECORD = 17  # a replace gives two records from 35 bytes
_MARKET_CODES = {"BX": "B", "PSX": "X"}
_MONTH_FIRST_DATE = re.compile(r"(?<!\d)([01]\d)([0-3]\d)(20\d\d)(?!\d)|^S([01]\d)([0-3]\d)(\d\d)-v50")

_STOCK = np.dtype(
    [
        ("symbol", np.int64),  # its eight bytes as a number, or 0 until it is known
        ("lot", np.int64),
        ("is_picked", np.int64),
    ]
)
_SESSION = np.dtype(
    [
        ("open_ns", np.int64),
        ("close_ns", np.int64),
        ("has_opened", np.int64),
        ("market_code", np.int64),  # the letter by which an operational halt names this exchange
        ("prefix_bytes", np.int64),
        ("stock_count", np.int64),
        ("record_count", np.int64),  # in this chunk
    ]
)


class _Decoding(NamedTuple):
    """Everything that the kernels read and write for one chunk.

    Attributes:
        session: One ``_SESSION`` row.
        stocks: A ``_STOCK`` row for each stock locate.
        picks: The picked symbols, as numbers.
        records: The chunk's records.
        locates: The stock locate of each record.
    """

    session: Array
    stocks: Array
    picks: Array
    records: Array
    locates: Array


class ItchReader(feeds.FeedReader):
    """Reads one ITCH file, which holds one day. Its date and its exchange are known only from its name."""

    def __init__(self, feed: feeds.Feed) -> None:
        super().__init__(feed)
        self._file = feed.files[0].file
        self._date = _find_session_date(self._file.name)
        sister_market = re.search(r"(?<![A-Z])(BX|PSX)(?![A-Z])", self._file.name.upper())
        self._venue = f"{NASDAQ} {sister_market[1]}" if sister_market else NASDAQ
        self._session = np.zeros(1, _SESSION)
        self._session["market_code"] = ord(_MARKET_CODES[sister_market[1]] if sister_market else "Q")
        self._session["open_ns"], self._session["close_ns"] = find_us_hours_ns(self._date)
        self._session["prefix_bytes"] = framing.PREFIX_BYTES[feed.files[0].role]
        self._stocks = np.zeros(1 << 16, _STOCK)
        self._lots: dict[Day, int] = {}

    def survey(self) -> dict[Day, str]:
        """List the picked stocks that have orders, and stop reading once all have been found."""
        days: dict[Day, str] = {}
        for runs in self._decode_chunks():
            for day, records in runs:
                if (records["action"] == actions.NEW).any():
                    days[day] = ""
            if self.picks and len(days) == self._count_findable_picks():
                break
        return days

    def _count_findable_picks(self) -> int:
        # A full day lists its stocks before the open, so a mistyped pick need not cost the whole file.
        session = self._session[0]
        has_listed_all = session["has_opened"] and session["stock_count"] > feeds.MAX_UNPICKED
        return int(self._stocks["is_picked"].sum()) if has_listed_all else len(self.picks)

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield runs of records. ITCH's units are whole already, so they are ``EXACT`` rows."""
        return itertools.chain.from_iterable(self._decode_chunks())

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """Make the day's tape. The feed states its own units, lot and hours, so only the tick is inferred."""
        events, order_ids, book, _ = order_book.replay(records).arrays
        del records  # before the tape is indexed, which takes the most memory
        if not len(events):
            raise DataError("it has no orders")
        info = TapeInfo(
            ticker=day.ticker,
            date=day.date,
            venue=day.venue,
            price_scale=US_PRICE_SCALE,
            tick=infer_tick(events, book, US_TICK),
            lot=self._lots[day],
            timezone=NEW_YORK,
            open_ns=int(self._session[0]["open_ns"]),
            close_ns=int(self._session[0]["close_ns"]),
        )
        return Tape(info, events, order_ids, book)

    def _decode_chunks(self) -> Iterator[list[tuple[Day, NDArray[Any]]]]:
        """Yield for each chunk of the file the records of each picked stock."""
        picks = np.array([_encode_symbol(pick) for pick in self.picks], np.int64)
        unread = b""
        offset = 0
        for chunk in self._file.chunks(_CHUNK_BYTES):
            data = unread + chunk
            capacity = len(data) // _FEWEST_BYTES_PER_RECORD + 2
            decoding = _Decoding(
                self._session, self._stocks, picks, np.zeros(capacity, EXACT), np.zeros(capacity, np.uint16)
            )
            used_bytes, is_intact = _decode_messages(decoding, np.frombuffer(data, np.uint8))
            unread = data[used_bytes:]
            offset += used_bytes
            if not is_intact:
                raise DataError(f"{self._file}, byte {offset}: not an ITCH 5.0 message; the file is damaged")
            stock_count = int(self._session[0]["stock_count"])
            if not self.picks and stock_count > feeds.MAX_UNPICKED:
                raise feeds.too_many_instruments_error(self._file, stock_count)
            yield self._split_by_stock(decoding)
        if unread.strip(b"\0") not in (b"", *_SOUP_ENDINGS):
            raise DataError(f"{self._file}, byte {offset}: the file is cut off in the middle of a message")

    def _split_by_stock(self, decoding: _Decoding) -> list[tuple[Day, NDArray[Any]]]:
        runs = []
        for locate, rows in feeds.group_rows(decoding.locates[: self._session[0]["record_count"]]):
            stock = self._stocks[locate]
            day = Day(self._venue, _decode_symbol(int(stock["symbol"])), self._date)
            self._lots[day] = int(stock["lot"])
            runs.append((day, decoding.records.take(rows)))
        return runs


def _encode_symbol(symbol: str) -> int:
    """Turn a symbol into the number that its padded bytes make, or into 0 if it is too long."""
    padded = symbol.encode().ljust(_SYMBOL_BYTES)
    return int.from_bytes(padded, "big", signed=True) if len(padded) == _SYMBOL_BYTES else 0


def _decode_symbol(number: int) -> str:
    padded = number.to_bytes(_SYMBOL_BYTES, "big", signed=True)
    return make_printable(padded.decode("ascii", "replace").strip())


def _find_session_date(name: str) -> str:
    """Find the date in a name such as ``12302019.NASDAQ_ITCH50`` or ``S123019-v50``."""
    match = _MONTH_FIRST_DATE.search(name)
    if not match:
        return find_date(name)
    month, day, year = (int(part) for part in match.groups() if part)
    return format_date(2000 + year % 100, month, day)


@inline
def _read_number(data: Array, offset: int, length: int) -> int:
    """Read a big-endian integer of so many bytes."""
    value = 0
    for byte in range(length):
        value = (value << 8) | data[offset + byte]
    return value


@routine
def _write_record(
    decoding: _Decoding, data: Array, start: int, action: int, offsets: tuple[int, int, int, int]
) -> None:
    """Write a record of the message at ``start``, given the offsets of its id, side, size and price, or 0 for none."""
    id_offset, side_offset, size_offset, price_offset = offsets
    row = decoding.session[0].record_count
    decoding.session[0].record_count += 1
    decoding.locates[row] = _read_number(data, start + 1, 2)
    record = decoding.records[row]
    record.time = _read_number(data, start + 5, 6)
    record.action = action
    record.flags = ENDS_STEP
    record.id = _read_number(data, start + id_offset, 8) if id_offset else 0
    record.side = 0
    if side_offset:
        record.side = BUY if data[start + side_offset] == _BUY_ORDER else SELL
    record.size = _read_number(data, start + size_offset, 4) if size_offset else WHOLE_ORDER
    record.price = _read_number(data, start + price_offset, 4) if price_offset else 0


@inline
def _write_status(decoding: _Decoding, data: Array, start: int, state_offset: int) -> None:
    """Write a ``STATUS`` record, with the trading state in its price."""
    _write_record(decoding, data, start, actions.STATUS, (0, 0, 0, 0))
    record = decoding.records[decoding.session[0].record_count - 1]
    state = data[start + state_offset]
    if state == _TRADING:
        record.price = 1
    elif state == _QUOTING:
        record.price = 0
    else:
        record.price = -1


@routine
def _translate(decoding: _Decoding, data: Array, start: int) -> None:
    """Write the records, if any, that the message at ``start`` stands for."""
    kind = data[start]
    if kind in (_ADD, _ATTRIBUTED_ADD):
        _write_record(decoding, data, start, actions.NEW, (11, 19, 20, 32))
    elif kind == _EXECUTED:
        _write_record(decoding, data, start, actions.EXECUTION, (11, 0, 19, 0))
    elif kind == _EXECUTED_WITH_PRICE and data[start + 31] == _PRINTABLE:
        _write_record(decoding, data, start, actions.EXECUTION, (11, 0, 19, 32))
    elif kind in (
        _CANCEL,
        _EXECUTED_WITH_PRICE,
    ):  # an execution that does not print is part of a cross, which does
        _write_record(decoding, data, start, actions.REDUCE, (11, 0, 19, 0))
    elif kind in (_DELETE, _REPLACE):
        _write_record(decoding, data, start, actions.REDUCE, (11, 0, 0, 0))
        if kind == _REPLACE:
            _write_record(decoding, data, start, actions.REPLACEMENT, (19, 0, 27, 31))
    elif kind == _HIDDEN_TRADE:
        _write_record(decoding, data, start, actions.PRINT, (0, 0, 20, 32))
    elif kind == _CROSS:
        _write_record(decoding, data, start, actions.CROSS, (0, 0, 15, 27))
    elif kind == _TRADING_ACTION:
        _write_status(decoding, data, start, 19)
    elif kind == _OPERATIONAL_HALT and data[start + 19] == decoding.session[0].market_code:
        _write_status(decoding, data, start, 20)


@inline
def _learn_symbol(decoding: _Decoding, stock: Record, symbol: int) -> None:
    """Note a stock's symbol, and whether it was picked."""
    stock.symbol = symbol
    stock.is_picked = len(decoding.picks) == 0
    decoding.session[0].stock_count += 1
    for pick in decoding.picks:
        stock.is_picked |= pick == symbol


@inline
def _apply_message(decoding: _Decoding, data: Array, start: int) -> None:
    """Learn from the whole message at ``start``, and translate it if its stock was picked."""
    session = decoding.session[0]
    kind = data[start]
    stock = decoding.stocks[_read_number(data, start + 1, 2)]
    if stock.symbol == 0 and _SYMBOL_OFFSETS[kind]:
        _learn_symbol(decoding, stock, _read_number(data, start + _SYMBOL_OFFSETS[kind], _SYMBOL_BYTES))
    if kind == _DIRECTORY:
        stock.lot = _read_number(data, start + 21, 4)
    elif kind == _SYSTEM_EVENT:
        if data[start + 11] == _MARKET_OPENS:
            session.open_ns = _read_number(data, start + 5, 6)
            session.has_opened = 1
        elif data[start + 11] == _MARKET_CLOSES:
            session.close_ns = _read_number(data, start + 5, 6)
    elif stock.is_picked:
        _translate(decoding, data, start)


@inline
def _is_plausible(kind: int, length: int) -> bool:
    """Say whether a message has its type's length. A type newer than this reader passes, to be skipped."""
    if LENGTHS[kind]:
        return bool(length == LENGTHS[kind])
    return 11 <= length <= 255 and _FIRST_TYPE <= kind <= _LAST_TYPE


@kernel
def _decode_messages(decoding: _Decoding, data: Array) -> tuple[int, bool]:
    """Decode the whole messages in ``data``. Return the number of bytes used, and whether they made sense."""
    decoding.session[0].record_count = 0
    prefix_bytes = decoding.session[0].prefix_bytes
    frame = 0
    while frame + max(3, prefix_bytes + 1) <= len(data):
        declared = _read_number(data, frame, 2) if prefix_bytes else 0
        if (
            prefix_bytes == _SOUP_PREFIX_BYTES and data[frame + 2] != _SEQUENCED_PACKET
        ):  # a login or a heartbeat
            if frame + 2 + declared > len(data):
                break
            frame += 2 + declared
            continue
        start = frame + prefix_bytes
        kind = data[start]
        length = (
            declared + 2 - prefix_bytes if declared else LENGTHS[kind]
        )  # some writers leave the length zero
        if not _is_plausible(kind, length):
            return frame, False
        if start + length > len(data):
            break
        _apply_message(decoding, data, start)
        frame = start + length
    return frame, True
