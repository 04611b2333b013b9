"""Decodes Binance captures. The book is rebuilt as Binance prescribes: from a snapshot, through updates with no gap.

Binance's keys are single letters: ``e`` is the kind of message, ``s`` its symbol, ``E`` its time and ``T`` that of the
match. An update has the ids from ``U`` to ``u``, and its bids and asks in ``b`` and ``a``. A trade has a price ``p``, a
quantity ``q``, an id ``t`` or ``a``, and ``m`` for whether the buyer was the maker.
"""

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

from lob_gym.data.builder import actions
from lob_gym.data.builder.days import Day, EmptyDayError, Instrument, split_by_date
from lob_gym.data.builder.records import make_records
from lob_gym.data.feeds import Feed
from lob_gym.data.io.file import File, blame_errors_on, read_whole_lines
from lob_gym.data.joining import JoiningReader
from lob_gym.data.layout import BUY, NS, SELL
from lob_gym.data.readers.binance import OTHER_BOOK_STREAMS
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

_MOST_WAITING_UPDATES = 10_000
"""So many updates are kept while a snapshot is awaited."""
_VENUES = {1: "binance-futures", 2: "binance-delivery"}
"""The venue by a message's ``st``, which says whether its contract is margined in dollars or in coins."""
_CELL_TYPES = (np.int64, np.int64, np.int64, float, float)
"""The types of a record's time, action, side, price and size."""
_MALFORMED_ERRORS = ValueError, ArithmeticError, LookupError, TypeError, AttributeError, RecursionError
_is_other_book = functools.lru_cache(re.compile(OTHER_BOOK_STREAMS).search)
_parse_json = json.JSONDecoder().raw_decode


class _SymbolStream:
    """Turns one symbol's messages into records.

    Attributes:
        venue: The venue, where the messages state it.
        snapshot_fault: Why the latest snapshot could not start the book, or an empty string.
    """

    def __init__(self) -> None:
        self.venue = ""
        self.snapshot_fault = ""
        # The fields of each record in turn, as one flat list is the quickest to fill. The book starts as unknown.
        self._cells: list[float] = [0, actions.GAP, 0, 0, 0]
        self._trade_ids: list[int] = []  # one for each TRADE among the cells
        self._line_starts = [0]  # the number of cells before each line
        self._lines_received_ns = [0]
        self._snapshot: Any = None
        self._update_id: int | None = None  # of the last update applied, or None while the book is unknown
        self._update_ns = 0
        self._waiting_updates: deque[Any] = deque(maxlen=_MOST_WAITING_UPDATES)
        self._trade_kind = ""
        self._last_trade_ns = 0
        self._last_trade_ids = {"trade": -1, "aggTrade": -1}

    def start_line(self, received_ns: int) -> None:
        """Note when the next message was received. The updates that have waited for it count as received with it."""
        self._line_starts.append(len(self._cells))
        self._lines_received_ns.append(received_ns)

    def add_snapshot(self, message: Any) -> None:
        """Keep a snapshot, from which the book starts if it is unknown."""
        self._snapshot = message
        self._try_to_start_book()

    def add_update(self, message: Any) -> None:
        """Apply a depth update. After a gap in the ids, updates wait for a snapshot."""
        if "st" in message:
            self.venue = _VENUES.get(message["st"], "")
        previous_id, last_id = _read_update_ids(message)
        if self._update_id is None or previous_id > self._update_id:
            if self._update_id is not None:
                self._cells += self._update_ns, actions.GAP, 0, 0, 0
            self._update_id = None
            self._waiting_updates.append(message)
            self._try_to_start_book()
        elif last_id > self._update_id:
            self._update_id = last_id
            self._update_ns = _read_time_ns(message)
            self._add_records(self._update_ns, actions.LEVEL, BUY, message["b"])
            self._add_records(self._update_ns, actions.LEVEL, SELL, message["a"])

    def _try_to_start_book(self) -> None:
        """Start from the latest snapshot, once the update that follows it has come."""
        if self._update_id is not None or not self._snapshot:
            return
        snapshot = self._snapshot
        self._snapshot = None
        snapshot_id = _read_id(snapshot, "lastUpdateId")
        while self._waiting_updates and self._waiting_updates[0]["u"] <= snapshot_id:
            self._waiting_updates.popleft()
        if not self._waiting_updates:
            self._snapshot = snapshot
            self.snapshot_fault = f"its snapshot (id {snapshot_id}) is newer than all its updates"
            return
        first_update = self._waiting_updates[0]
        previous_id, _ = _read_update_ids(first_update)
        if previous_id > snapshot_id:
            self.snapshot_fault = (
                f"its snapshot (id {snapshot_id}) is older than its updates, which follow id {previous_id}; "
                "fetch the snapshot after the stream has opened"
            )
            return
        self.snapshot_fault = ""
        self._update_ns = _read_time_ns(first_update)
        self._update_id = snapshot_id
        self._cells += self._update_ns, actions.CLEAR, 0, 0, 0
        self._add_records(self._update_ns, actions.LEVEL, BUY, snapshot["bids"])
        self._add_records(self._update_ns, actions.LEVEL, SELL, snapshot["asks"])
        updates = self._waiting_updates
        self._waiting_updates = deque(maxlen=_MOST_WAITING_UPDATES)
        for message in updates:
            self.add_update(message)

    def add_trade(self, message: Any) -> None:
        """Add a trade. Of the two streams that report trades only one counts, until it misses one by over a second."""
        kind = message["e"]
        time_ns = _read_time_ns(message)
        trade_id = _read_id(message, "t" if kind == "trade" else "a")
        if trade_id <= self._last_trade_ids[kind]:
            return
        if kind != self._trade_kind and time_ns <= self._last_trade_ns + NS:
            return
        self._trade_kind = kind
        self._last_trade_ns = time_ns
        self._last_trade_ids[kind] = trade_id
        aggressor = SELL if message["m"] else BUY
        price = message["p"]
        size = message["q"]
        # Trades with retail price improvement orders, or the insurance fund's, met nothing that the book shows.
        displayed = message.get("nq", size) if message.get("X", "MARKET") == "MARKET" else "0"
        if displayed != size:
            hidden = Decimal(str(size)) - Decimal(str(displayed))
            self._add_records(time_ns, actions.PRINT, aggressor, [(price, hidden)])
        if float(displayed):
            self._add_records(time_ns, actions.TRADE, aggressor, [(price, displayed)])
            # The ids of the two streams are kept apart by sign, and 0 would mean no id.
            self._trade_ids.append(trade_id + 1 if kind == "trade" else -trade_id - 1)

    def _add_records(self, time_ns: int, action: int, side: int, prices_and_sizes: Any) -> None:
        for pair in prices_and_sizes:
            price = float(pair[0])
            size = float(pair[1])
            if not (0.0 <= price < 1e18 and 0.0 <= size < 1e18):
                raise ValueError(f"{pair[0]!r} and {pair[1]!r} are no price and size")
            self._cells += time_ns, action, side, price, size

    def take_records(self) -> NDArray[Any] | None:
        """Hand over the records so far, with times since 1970, or return ``None`` if none of them has a time."""
        width = len(_CELL_TYPES)
        columns = [np.fromiter(self._cells[field::width], dtype) for field, dtype in enumerate(_CELL_TYPES)]
        if not columns[0].any():
            return None
        records = make_records(*columns)
        records["id"][records["action"] == actions.TRADE] = self._trade_ids
        line_lengths = np.diff(self._line_starts, append=len(self._cells)) // width
        records["received"] = np.repeat(self._lines_received_ns, line_lengths)
        self._line_starts = [0]
        self._lines_received_ns = [0]
        self._cells.clear()
        self._trade_ids.clear()
        if not records["time"][0]:  # the opening GAP
            records["time"][0] = records["time"][1:].min()
        return records


def _read_id(message: Any, key: str) -> int:
    number = message[key]
    if not (isinstance(number, int) and abs(number) < 2**62):
        raise ValueError(f"{key!r} is {number!r}, not a whole number of up to 18 digits")
    return number


def _read_update_ids(update: Any) -> tuple[int, int]:
    """Read the last id of the update before this one, and its own. Futures state both, as their ids have gaps."""
    first_id = update["U"]
    last_id = update["u"]
    stated_id = update.get("pu", first_id)
    if type(first_id) is type(last_id) is type(stated_id) is int:
        return (stated_id if "pu" in update else first_id - 1), last_id
    key = next(key for key in ("U", "u", "pu") if type(update[key]) is not int)
    raise ValueError(f"{key!r} is {update[key]!r}, not a whole number")


def _read_time_ns(message: Any) -> int:
    """Read the exchange's time, of the match where it is given. Spot streams can be asked for microseconds."""
    stamp = int(message.get("T") or message["E"])
    time_ns = stamp * (1_000_000 if stamp < 10**14 else 1000)
    if not 10**18 < time_ns < 4 * 10**18:
        raise ValueError(f"{stamp} is not milliseconds since 1970")
    return time_ns


def _read_local_time_ns(text: str) -> int:
    """Read the time before a message, in seconds to nanoseconds since 1970. Anything else gives 0."""
    whole, _, fraction = text.strip().partition(".")
    digits = whole + fraction
    if len(whole) not in (10, 13, 16, 19) or not digits.isdecimal() or digits[0] not in "123":
        return 0
    return int(digits.ljust(19, "0")[:19])


class CaptureReader(JoiningReader):
    """Reads the files of one Binance capture."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._streams: defaultdict[str, _SymbolStream] = defaultdict(_SymbolStream)
        self._snapshot_faults: dict[Day, str] = {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of each file in turn."""
        for item in self.files:
            with blame_errors_on(item.file):
                yield from self._decode_file(item.file)

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """Make the day's tape, or say why its snapshot gave it no book."""
        if self._snapshot_faults[day] and not (records["action"] == actions.LEVEL).any():
            with contextlib.suppress(EmptyDayError):
                super().build(day, records)  # which tells the next day that the book is lost
            raise EmptyDayError(f"has no book, because {self._snapshot_faults[day]}")
        return super().build(day, records)

    def _decode_file(self, file: File) -> Iterator[tuple[Day, NDArray[Any]]]:
        venue, only_symbol, _ = self.files[0].role.split(" ")
        line_numbers = itertools.count(1)
        for text in read_whole_lines(file):
            for line, number in zip(text.splitlines(keepends=True), line_numbers, strict=False):
                # The best quotes are skipped, as the depth updates repeat them with the exchange's time.
                if line.find(b"bookTicker") >= 0 or line.isspace():
                    continue
                try:
                    self._route_message(line.decode(), only_symbol)
                except DataError as error:
                    raise DataError(f"{file}, line {number}: {error}") from None
                except _MALFORMED_ERRORS as error:
                    if line.endswith(b"\n"):  # or else the recorder was stopped in the middle of it
                        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                        raise DataError(
                            f"{file}, line {number}: not a message of Binance's ({cause})"
                        ) from None
            for symbol, stream in self._streams.items():
                yield from self._split_into_days(stream.venue or venue, symbol, stream)

    def _route_message(self, line: str, only_symbol: str) -> None:
        """Parse a line, and hand its message to its symbol's stream."""
        start = line.find("{")
        message, end = _parse_json(line, start if start > 0 else 0)
        if line[end:].strip():
            raise ValueError(f"more follows it, from column {end + 1}")
        if _is_other_book(message.get("stream", "")):
            return
        message = message.get("data", message)
        if isinstance(message, list):  # a stream of the whole market, such as its mark prices
            return
        if "lastUpdateId" in message:
            symbol = message.get("symbol") or (only_symbol if len(self._streams) <= 1 else "")
            if not symbol:
                raise DataError("a snapshot among the streams of several symbols needs the key 'symbol'")
            self._start_line(symbol, line[:start]).add_snapshot(message)
            return
        kind = message.get("e")
        if kind == "depthUpdate":
            self._start_line(message["s"].strip(), line[:start]).add_update(message)
        elif kind in ("trade", "aggTrade"):
            self._start_line(message["s"].strip(), line[:start]).add_trade(message)

    def _start_line(self, symbol: str, local_time: str) -> _SymbolStream:
        """Return a symbol's stream, once it has been told when its next message was received."""
        stream = self._streams[symbol.upper()]
        stream.start_line(_read_local_time_ns(local_time))
        return stream

    def _split_into_days(
        self, venue: str, symbol: str, stream: _SymbolStream
    ) -> Iterator[tuple[Day, NDArray[Any]]]:
        records = stream.take_records()
        if records is None:
            return
        for date, rows, midnight_ns in split_by_date(records["time"], "UTC"):
            day = self.pick_day(venue, symbol, date)
            if day:
                self.instruments[day] = Instrument(continuous=True)
                self._snapshot_faults[day] = stream.snapshot_fault
                day_records = records[rows]
                day_records["time"] -= midnight_ns
                yield day, day_records
