"""Rebuilds the book as Binance prescribes: from a snapshot, through updates whose ids leave no gap."""

import functools
import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.tapes import Day, Instrument, by_date
from lob_gym.data.feeds import Reader
from lob_gym.data.io.file import whole_lines
from lob_gym.errors import DataError

_WAITING = 10_000
"""Updates that are kept while a snapshot is awaited."""
_is_partial_book = functools.lru_cache(re.compile(r"@depth\d").search)
_parse = json.JSONDecoder().raw_decode


class _Stream:
    """One symbol's messages, as rows of records."""

    def __init__(self) -> None:
        self.cells: list[float] = [0, feed.GAP, 0, 0, 0]
        """The time, action, side, price and size of each record in turn."""
        self.snapshot: Any = None
        self._update_id: int | None = None
        self._time_ns = 0
        self._waiting: deque[Any] = deque(maxlen=_WAITING)
        self._trade_id, self._trade_kind = -1, ""

    def update(self, message: Any) -> None:
        before, last = message.get("pu", message["U"] - 1), message["u"]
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
        while self._waiting and self._waiting[0]["u"] <= snapshot["lastUpdateId"]:
            self._waiting.popleft()
        if not self._waiting:
            self.snapshot = snapshot
        elif (first := self._waiting[0]).get("pu", first["U"] - 1) <= snapshot["lastUpdateId"]:
            self._update_id, self._time_ns = snapshot["lastUpdateId"], _time_ns(first)
            self.cells += self._time_ns, feed.CLEAR, 0, 0, 0
            self._add(self._time_ns, feed.LEVEL, 1, snapshot["bids"])
            self._add(self._time_ns, feed.LEVEL, -1, snapshot["asks"])
            waiting, self._waiting = self._waiting, deque(maxlen=_WAITING)
            for message in waiting:
                self.update(message)

    def trade(self, message: Any) -> None:
        """Of the two streams that report trades, the first to be seen counts."""
        self._trade_kind = self._trade_kind or message["e"]
        number = message["t" if message["e"] == "trade" else "a"]
        if message["e"] == self._trade_kind and number > self._trade_id:
            self._trade_id = number
            action = (
                feed.TRADE if message.get("X", "MARKET") == "MARKET" else feed.PRINT
            )  # or the insurance fund's
            self._add(_time_ns(message), action, -1 if message["m"] else 1, [(message["p"], message["q"])])

    def _add(self, time_ns: int, action: int, side: int, amounts: Any) -> None:
        for pair in amounts:
            price, size = float(pair[0]), float(pair[1])
            if not (0.0 <= price < 1e18 and 0.0 <= size < 1e18):
                raise ValueError(f"{pair[0]!r} and {pair[1]!r} are no price and size")
            self.cells += time_ns, action, side, price, size


def _time_ns(message: Any) -> int:
    """The exchange's time, of the match where it is given. Spot streams can be asked for microseconds."""
    time = int(message.get("T") or message["E"])
    time_ns = time * (1_000_000 if time < 10**14 else 1000)
    if not 10**18 < time_ns < 4 * 10**18:
        raise ValueError(f"{time} is not milliseconds since 1970")
    return time_ns


class CaptureReader(Reader):
    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        venue, only, _ = self.files[0].role.split(" ")
        streams: defaultdict[str, _Stream] = defaultdict(_Stream)
        for file, *_ in self.files:
            numbers = itertools.count(1)
            for text in whole_lines(file):
                for line, number in zip(text.splitlines(keepends=True), numbers, strict=False):
                    # The depth updates repeat the best quotes, with the exchange's time.
                    if line.find(b"bookTicker") >= 0 or line.isspace():
                        continue
                    try:
                        _take(line.decode(), streams, only)
                    except (
                        ValueError,
                        ArithmeticError,
                        LookupError,
                        TypeError,
                        AttributeError,
                        RecursionError,
                    ) as error:
                        if line.endswith(b"\n"):  # or else the recorder was stopped in the middle of it
                            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                            raise DataError(
                                f"{file}, line {number}: not a message of Binance's ({cause})"
                            ) from None
                for symbol, stream in streams.items():
                    yield from self._days(venue, symbol, stream)

    def _days(self, venue: str, symbol: str, stream: _Stream) -> Iterator[tuple[Day, NDArray[Any]]]:
        times, *columns = (
            np.fromiter(stream.cells[at::5], kind) for at, kind in enumerate((np.int64,) * 3 + (float,) * 2)
        )
        if not times.any():
            return
        rows = feed.records(times, *columns)
        stream.cells.clear()
        rows["time"][0] = rows["time"][0] or rows["time"][1:].min()
        for date, part, midnight_ns in by_date(rows["time"], "UTC"):
            if day := self.day(venue, symbol, date):
                self.instruments[day] = Instrument(continuous=True)
                records = rows[part]
                records["time"] -= midnight_ns
                yield day, records


def _take(line: str, streams: defaultdict[str, _Stream], only: str) -> None:
    start = line.find("{")
    message, end = _parse(line, start if start > 0 else 0)
    if line[end:].strip():
        raise ValueError(f"more follows it, from column {end + 1}")
    if _is_partial_book(message.get("stream", "")):
        return
    message = message.get("data", message)
    if "lastUpdateId" in message:
        if not (symbol := message.get("symbol") or (only if len(streams) <= 1 else "")):
            raise ValueError("a snapshot among the streams of several symbols needs the key 'symbol'")
        streams[symbol.upper()].snapshot = message
        streams[symbol.upper()].resume()
    elif (kind := message.get("e")) == "depthUpdate":
        streams[message["s"].strip().upper()].update(message)
    elif kind in ("trade", "aggTrade"):
        streams[message["s"].strip().upper()].trade(message)
