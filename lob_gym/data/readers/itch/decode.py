"""NASDAQ TotalView-ITCH 5.0, streamed. Only the picked symbols' messages are decoded.

Offsets follow NASDAQ's specification: every message starts with its type, a two-byte stock locate, a
two-byte tracking number and six bytes of nanoseconds since midnight, all big-endian.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import feeds
from lob_gym.data.builder import conventions as usual
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.orders import replay
from lob_gym.data.builder.tapes import Day
from lob_gym.data.builder.ticks import infer_tick
from lob_gym.data.io.file import printable
from lob_gym.data.readers.itch import framing
from lob_gym.data.tape import Tape, TapeInfo
from lob_gym.errors import DataError
from lob_gym.jit import Array, inline, kernel, routine

LENGTHS = np.array([framing.LENGTHS.get(kind, 0) for kind in range(256)])
_STOCK_AT = np.zeros(256, np.int64)
_STOCK_AT[list(b"RHhAFPQ")] = 11, 11, 11, 24, 24, 24, 19
_SYSTEM, _DIRECTORY, _ACTION, _OPERATIONAL, _ADD, _ATTRIBUTED = b"SRHhAF"
_EXECUTED, _PRICED, _CANCEL, _DELETE, _REPLACE, _TRADE, _CROSS = b"ECXDUPQ"
_OPENS, _CLOSES, _BUY, _PRINTABLE, _TRADING, _QUOTING = b"QMBYTQ"
_CHUNK_BYTES = 1 << 20
_SMALLEST_FRAME = 17  # a replace gives two records from 35 bytes
_SEQUENCED = ord("S")

_STOCK = np.dtype([("name", np.int64), ("lot", np.int64), ("picked", np.int64)])
_SESSION = np.dtype(
    [(name, np.int64) for name in ("open_ns", "close_ns", "opened", "market", "prefix", "stocks", "records")]
)


class _Stream(NamedTuple):
    session: Array
    stocks: Array
    """By stock locate. A name is its eight bytes as a number."""
    picks: Array
    records: Array
    locates: Array


class ItchReader(feeds.Reader):
    def __init__(self, source: feeds.Feed) -> None:
        super().__init__(source)
        self._file = source.files[0].file
        self._date = session_date(self._file.name)
        sister = re.search(r"(?<![A-Z])(BX|PSX)(?![A-Z])", self._file.name.upper())
        self._venue = f"{usual.NASDAQ} {sister[1]}" if sister else usual.NASDAQ
        self._session, self._stocks = np.zeros(1, _SESSION), np.zeros(1 << 16, _STOCK)
        self._session["market"] = ord({"BX": "B", "PSX": "X"}[sister[1]] if sister else "Q")
        self._session["open_ns"], self._session["close_ns"] = usual.US_OPEN_NS, usual.us_close_ns(self._date)
        self._session["prefix"] = framing.PREFIX_BYTES[source.files[0].role]
        self._lots: dict[Day, int] = {}

    def survey(self) -> dict[Day, str]:
        days: dict[Day, str] = {}
        for runs in self._chunks():
            days |= {day: "" for day, records in runs if (records["action"] == feed.NEW).any()}
            # A full day lists its stocks before the open, so a mistyped pick need not cost the whole file.
            session = self._session[0]
            listed = session["opened"] and session["stocks"] > feeds.MAX_UNPICKED
            if self.picks and len(days) == (self._stocks["picked"].sum() if listed else len(self.picks)):
                break
        return days

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        return itertools.chain.from_iterable(self._chunks())

    def _chunks(self) -> Iterator[list[tuple[Day, NDArray[Any]]]]:
        names = [pick.encode().ljust(8) for pick in self.picks]
        picks = np.array(
            [int.from_bytes(n, "big", signed=True) if len(n) == 8 else 0 for n in names], np.int64
        )
        rest, offset = b"", 0
        for chunk in self._file.chunks(_CHUNK_BYTES):
            data = rest + chunk
            most = len(data) // _SMALLEST_FRAME + 2
            stream = _Stream(
                self._session, self._stocks, picks, np.zeros(most, feed.EXACT), np.zeros(most, np.uint16)
            )
            used, intact = _decode(stream, np.frombuffer(data, np.uint8))
            rest, offset = data[used:], offset + used
            if not intact:
                raise DataError(f"{self._file}, byte {offset}: not an ITCH 5.0 message; the file is damaged")
            if not self.picks and (count := int(self._session[0]["stocks"])) > feeds.MAX_UNPICKED:
                raise feeds.too_many(self._file, count)
            runs = []
            for locate, rows in feeds.grouped(stream.locates[: self._session[0]["records"]]):
                name = int(self._stocks[locate]["name"]).to_bytes(8, "big", signed=True)
                day = Day(self._venue, printable(name.decode("ascii", "replace").strip()), self._date)
                self._lots[day] = int(self._stocks[locate]["lot"])
                runs.append((day, stream.records.take(rows)))
            yield runs
        if rest.strip(b"\0") not in (b"", b"\1H", b"\1Z"):  # SoupBinTCP ends with a heartbeat or a farewell
            raise DataError(f"{self._file}, byte {offset}: the file is cut off in the middle of a message")

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        events, order_ids, book = replay(records).output
        del records
        if not len(events):
            raise DataError("it has no orders")
        tick, lot = infer_tick(events, book, usual.US_TICK), self._lots[day]
        hours = int(self._session[0]["open_ns"]), int(self._session[0]["close_ns"])
        info = TapeInfo(
            day.ticker, day.date, day.venue, usual.US_PRICE_SCALE, tick, lot, usual.NEW_YORK, *hours
        )
        return Tape.adopt(info, events, order_ids, book)


def session_date(name: str) -> str:
    """The date in a name such as ``12302019.NASDAQ_ITCH50`` or ``S123019-v50``. The messages carry none."""
    if match := re.search(r"(?<!\d)([01]\d)([0-3]\d)(20\d\d)(?!\d)|^S([01]\d)([0-3]\d)(\d\d)-v50", name):
        month, day, year = (int(part) for part in match.groups() if part)
        return usual.iso_date(2000 + year % 100, month, day)
    return usual.date_in(name)


@inline
def _number(data: Array, at: int, length: int) -> int:
    value = 0
    for offset in range(length):
        value = value << 8 | data[at + offset]
    return value


@routine
def _put(stream: _Stream, data: Array, at: int, action: int, fields: tuple[int, int, int, int]) -> None:
    """Write a record, given the offsets in the message of its id, side, size and price; 0 for none."""
    id_at, side_at, size_at, price_at = fields
    row = stream.session[0].records
    stream.session[0].records += 1
    stream.locates[row] = _number(data, at + 1, 2)
    record = stream.records[row]
    record.time, record.action, record.flags = _number(data, at + 5, 6), action, feed.LAST
    record.id = _number(data, at + id_at, 8) if id_at else 0
    record.side = (1 if data[at + side_at] == _BUY else -1) if side_at else 0
    record.size = _number(data, at + size_at, 4) if size_at else feed.ALL
    record.price = _number(data, at + price_at, 4) if price_at else 0


@routine
def _translate(stream: _Stream, data: Array, at: int) -> None:
    kind = data[at]
    if kind in (_ADD, _ATTRIBUTED):
        _put(stream, data, at, feed.NEW, (11, 19, 20, 32))
    elif kind == _EXECUTED or (kind == _PRICED and data[at + 31] == _PRINTABLE):
        _put(stream, data, at, feed.TAKE, (11, 0, 19, 32 * (kind == _PRICED)))
    elif kind in (_CANCEL, _PRICED):  # an execution that does not print is part of a cross, which does
        _put(stream, data, at, feed.REDUCE, (11, 0, 19, 0))
    elif kind in (_DELETE, _REPLACE):
        _put(stream, data, at, feed.REDUCE, (11, 0, 0, 0))
        if kind == _REPLACE:
            _put(stream, data, at, feed.SUCCEED, (19, 0, 27, 31))
    elif kind == _TRADE:
        _put(stream, data, at, feed.PRINT, (0, 0, 20, 32))
    elif kind == _CROSS:
        _put(stream, data, at, feed.CROSS, (0, 0, 15, 27))
    elif kind == _ACTION or (kind == _OPERATIONAL and data[at + 19] == stream.session[0].market):
        status = data[at + 19 + (kind == _OPERATIONAL)]
        _put(stream, data, at, feed.STATUS, (0, 0, 0, 0))
        stream.records[stream.session[0].records - 1].price = (
            1 if status == _TRADING else 0 if status == _QUOTING else -1
        )


@kernel
def _decode(stream: _Stream, data: Array) -> tuple[int, bool]:
    """Decode the whole messages in ``data``. Gives the bytes used, and whether they made sense."""
    session = stream.session[0]
    session.records = 0
    start = 0
    while start + max(3, session.prefix + 1) <= len(data):
        at, declared = start + session.prefix, _number(data, start, 2) if session.prefix else 0
        if session.prefix == 3 and data[start + 2] != _SEQUENCED:  # a login or a heartbeat
            if start + 2 + declared > len(data):
                break
            start += 2 + declared
            continue
        kind = data[at]
        expected = LENGTHS[kind]
        length = declared + 2 - session.prefix if declared else expected  # some writers leave the length zero
        # A type newer than this reader is skipped by its length.
        if (length != expected) if expected else not (11 <= length <= 255 and 65 <= kind <= 122):
            return start, False
        if at + length > len(data):
            break
        start = at + length
        stock = stream.stocks[_number(data, at + 1, 2)]
        if stock.name == 0 and _STOCK_AT[kind]:
            stock.name, stock.picked = _number(data, at + _STOCK_AT[kind], 8), len(stream.picks) == 0
            session.stocks += 1
            for pick in stream.picks:
                stock.picked |= pick == stock.name
        if kind == _DIRECTORY:
            stock.lot = _number(data, at + 21, 4)
        elif kind == _SYSTEM:
            if data[at + 11] == _OPENS:
                session.open_ns, session.opened = _number(data, at + 5, 6), 1
            elif data[at + 11] == _CLOSES:
                session.close_ns = _number(data, at + 5, 6)
        elif stock.picked:
            _translate(stream, data, at)
    return start, True
