"""Rebuilds the book as Binance prescribes: from a snapshot, through updates whose ids leave no gap."""

import contextlib
import functools
import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.tapes import Day, EmptyDayError, Instrument, by_date
from lob_gym.data.feeds import Feed
from lob_gym.data.io.file import File, reading, whole_lines
from lob_gym.data.layout import NS
from lob_gym.data.readers.binance import OTHER_BOOKS
from lob_gym.data.seams import JoiningReader
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

_WAITING = 10_000
"""Updates that are kept while a snapshot is awaited."""
_VENUES = {1: "binance-futures", 2: "binance-delivery"}
"""By a message's ``st``: whether its contract is margined in dollars or in coins."""
_is_other_book = functools.lru_cache(re.compile(OTHER_BOOKS).search)
_MALFORMED = ValueError, ArithmeticError, LookupError, TypeError, AttributeError, RecursionError
_parse = json.JSONDecoder().raw_decode


class _Stream:
    """One symbol's messages, as rows of records."""

    def __init__(self) -> None:
        self.cells: list[float] = [0, feed.GAP, 0, 0, 0]
        """The time, action, side, price and size of each record in turn."""
        self.trade_ids: list[int] = []
        """The id of each ``TRADE`` among the cells."""
        self.venue = ""
        """The venue, where the messages state it."""
        self.snapshot: Any = None
        self.misfit = ""
        """Why the latest snapshot could not start the book."""
        self._update_id: int | None = None
        self._time_ns = 0
        self._waiting: deque[Any] = deque(maxlen=_WAITING)
        self._trade_kind = ""
        self._traded_ns = 0
        self._latest_trades = {"trade": -1, "aggTrade": -1}

    def update(self, message: Any) -> None:
        if "st" in message:
            self.venue = _VENUES.get(message["st"], "")
        before, last = _ids(message)
        if self._update_id is None or before > self._update_id:
            if self._update_id is not None:
                self.cells += self._time_ns, feed.GAP, 0, 0, 0
            self._update_id = None
            self._waiting.append(message)
            self.resume()
        elif last > self._update_id:
            self._update_id, self._time_ns = last, _time_ns(message)
            self._add(self._time_ns, feed.LEVEL, 1, message["b"])
            self._add(self._time_ns, feed.LEVEL, -1, message["a"])

    def resume(self) -> None:
        """Start from the latest snapshot, once the update that follows it has come."""
        if self._update_id is not None or not self.snapshot:
            return
        snapshot, self.snapshot = self.snapshot, None
        snapshot_id = _id(snapshot, "lastUpdateId")
        while self._waiting and self._waiting[0]["u"] <= snapshot_id:
            self._waiting.popleft()
        if not self._waiting:
            self.snapshot = snapshot
            self.misfit = f"its snapshot (id {snapshot_id}) is newer than all its updates"
            return
        first = self._waiting[0]
        before, _ = _ids(first)
        if before > snapshot_id:
            self.misfit = (
                f"its snapshot (id {snapshot_id}) is older than its updates, which follow id {before}; "
                "fetch the snapshot after the stream has opened"
            )
        else:
            self.misfit = ""
            self._update_id, self._time_ns = snapshot["lastUpdateId"], _time_ns(first)
            self.cells += self._time_ns, feed.CLEAR, 0, 0, 0
            self._add(self._time_ns, feed.LEVEL, 1, snapshot["bids"])
            self._add(self._time_ns, feed.LEVEL, -1, snapshot["asks"])
            waiting, self._waiting = self._waiting, deque(maxlen=_WAITING)
            for message in waiting:
                self.update(message)

    def trade(self, message: Any) -> None:
        """Of the two streams that report trades only one counts, until it misses a trade by over a second."""
        kind = message["e"]
        time_ns = _time_ns(message)
        number = _id(message, "t" if kind == "trade" else "a")
        if number <= self._latest_trades[kind] or (
            kind != self._trade_kind and time_ns <= self._traded_ns + NS
        ):
            return
        self._trade_kind = kind
        self._traded_ns = time_ns
        self._latest_trades[kind] = number
        side = -1 if message["m"] else 1
        price = message["p"]
        size = message["q"]
        # Trades with retail price improvement orders, or the insurance fund's, met nothing that the book shows.
        displayed = message.get("nq", size) if message.get("X", "MARKET") == "MARKET" else "0"
        if displayed != size:
            self._add(time_ns, feed.PRINT, side, [(price, Decimal(str(size)) - Decimal(str(displayed)))])
        if float(displayed):
            self._add(time_ns, feed.TRADE, side, [(price, displayed)])
            self.trade_ids.append(number + 1 if kind == "trade" else -number - 1)

    def _add(self, time_ns: int, action: int, side: int, amounts: Any) -> None:
        for pair in amounts:
            price, size = float(pair[0]), float(pair[1])
            if not (0.0 <= price < 1e18 and 0.0 <= size < 1e18):
                raise ValueError(f"{pair[0]!r} and {pair[1]!r} are no price and size")
            self.cells += time_ns, action, side, price, size


def _id(message: Any, key: str) -> int:
    number = message[key]
    if not (isinstance(number, int) and abs(number) < 2**62):
        raise ValueError(f"{key!r} is {number!r}, not a whole number of up to 18 digits")
    return number


def _ids(update: Any) -> tuple[int, int]:
    """The last id of the update before this one, and its own. Futures state both, as their ids have gaps."""
    first = update["U"]
    last = update["u"]
    before = update.get("pu", first)
    if type(first) is type(last) is type(before) is int:
        return before - ("pu" not in update), last
    key = next(key for key in ("U", "u", "pu") if type(update[key]) is not int)
    raise ValueError(f"{key!r} is {update[key]!r}, not a whole number")


def _time_ns(message: Any) -> int:
    """The exchange's time, of the match where it is given. Spot streams can be asked for microseconds."""
    time = int(message.get("T") or message["E"])
    time_ns = time * (1_000_000 if time < 10**14 else 1000)
    if not 10**18 < time_ns < 4 * 10**18:
        raise ValueError(f"{time} is not milliseconds since 1970")
    return time_ns


class CaptureReader(JoiningReader):
    def __init__(self, source: Feed) -> None:
        super().__init__(source)
        self._streams: defaultdict[str, _Stream] = defaultdict(_Stream)
        self._misfits: dict[Day, str] = {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        for item in self.files:
            with reading(item.file):
                yield from self._decode_file(item.file)

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        if self._misfits[day] and not (records["action"] == feed.LEVEL).any():
            cause = f"has no book, because {self._misfits[day]}"
            with contextlib.suppress(EmptyDayError):
                super().build(day, records)  # which tells the next day that the book is lost
            raise EmptyDayError(cause)
        return super().build(day, records)

    def _decode_file(self, file: File) -> Iterator[tuple[Day, NDArray[Any]]]:
        venue, only, _ = self.files[0].role.split(" ")
        numbers = itertools.count(1)
        for text in whole_lines(file):
            for line, number in zip(text.splitlines(keepends=True), numbers, strict=False):
                # The depth updates repeat the best quotes, with the exchange's time.
                if line.find(b"bookTicker") >= 0 or line.isspace():
                    continue
                try:
                    _take(line.decode(), self._streams, only)
                except DataError as error:
                    raise DataError(f"{file}, line {number}: {error}") from None
                except _MALFORMED as error:
                    if line.endswith(b"\n"):  # or else the recorder was stopped in the middle of it
                        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                        raise DataError(
                            f"{file}, line {number}: not a message of Binance's ({cause})"
                        ) from None
            for symbol, stream in self._streams.items():
                yield from self._days(stream.venue or venue, symbol, stream)

    def _days(self, venue: str, symbol: str, stream: _Stream) -> Iterator[tuple[Day, NDArray[Any]]]:
        times, *columns = (
            np.fromiter(stream.cells[at::5], kind) for at, kind in enumerate((np.int64,) * 3 + (float,) * 2)
        )
        if not times.any():
            return
        rows = feed.records(times, *columns)
        rows["id"][rows["action"] == feed.TRADE] = stream.trade_ids
        stream.cells.clear()
        stream.trade_ids.clear()
        rows["time"][0] = rows["time"][0] or rows["time"][1:].min()
        for date, part, midnight_ns in by_date(rows["time"], "UTC"):
            if day := self.day(venue, symbol, date):
                self.instruments[day] = Instrument(continuous=True)
                self._misfits[day] = stream.misfit
                records = rows[part]
                records["time"] -= midnight_ns
                yield day, records


def _take(line: str, streams: defaultdict[str, _Stream], only: str) -> None:
    start = line.find("{")
    message, end = _parse(line, start if start > 0 else 0)
    if line[end:].strip():
        raise ValueError(f"more follows it, from column {end + 1}")
    if _is_other_book(message.get("stream", "")):
        return
    message = message.get("data", message)
    if isinstance(message, list):  # a stream of the whole market, such as its mark prices
        return
    if "lastUpdateId" in message:
        if not (symbol := message.get("symbol") or (only if len(streams) <= 1 else "")):
            raise DataError("a snapshot among the streams of several symbols needs the key 'symbol'")
        streams[symbol.upper()].snapshot = message
        streams[symbol.upper()].resume()
    elif (kind := message.get("e")) == "depthUpdate":
        streams[message["s"].strip().upper()].update(message)
    elif kind in ("trade", "aggTrade"):
        streams[message["s"].strip().upper()].trade(message)
