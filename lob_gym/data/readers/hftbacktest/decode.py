"""An event can stand in the array once for each clock. Only the exchange's is read."""

import io
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import DAY_NS, midnight_ns
from lob_gym.data.builder.tapes import Builder, Day, EmptyDayError, Instrument, by_date
from lob_gym.data.formats import Found
from lob_gym.data.io.file import File, reading
from lob_gym.data.readers.hftbacktest.names import read_name
from lob_gym.data.seams import SEAM_NS, JoiningReader
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

_EXCHANGE, _BUY, _SELL = 1 << 31, 1 << 29, 1 << 28
_DEPTH, _CLEAR, _SNAPSHOT, _QUOTE, _ADD = 1, 3, 4, 5, 10
_ACTIONS = np.zeros(256, np.int8)
_ACTIONS[1:6] = feed.LEVEL, feed.TRADE, feed.CLEAR, feed.LEVEL, feed.QUOTE
_ACTIONS[10:14] = feed.NEW, feed.REDUCE, feed.MODIFY, feed.FILL
_FIELDS = {"ev", "exch_ts", "px", "qty", "order_id"}
_CONTENT = ["action", "side", "price", "size", "id"]
_NANOSECONDS = 10**18, 4 * 10**18


class _Place(NamedTuple):
    """Where a file comes among those of its ticker, which sort by this."""

    time_ns: int
    is_feed: bool
    """Whether it is more than a snapshot."""
    first_ns: int
    until_ns: int
    """From this time on, a snapshot is too old to start a feed."""
    item: Found


class EventReader(JoiningReader):
    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        places = []
        for item in self.files:
            with reading(item.file):
                places.append(_place(item))
        if not any(place.is_feed for place in places):
            raise EmptyDayError(
                "has only a snapshot, and no file of the same ticker has the events that follow"
            )
        opening = None
        for place in sorted(places):
            if not place.is_feed:
                opening = place
                continue
            snapshot = np.zeros(0, feed.RECORD)
            if opening and place.time_ns < opening.until_ns:
                with reading(opening.item.file):
                    snapshot = np.concatenate([rows for _, rows in _blocks(opening.item, timed=False)])
            opening = None
            with reading(place.item.file):
                yield from self._decode_file(place.item, snapshot)

    def _decode_file(self, item: Found, snapshot: NDArray[Any]) -> Iterator[tuple[Day, NDArray[Any]]]:
        ticker = read_name(item.file).ticker
        instrument = None
        timed = False
        for events, rows in _blocks(item, timed=True):
            instrument = instrument or _instrument(events["ev"] & 0xFF)
            timed = timed or len(rows) > 0
            if not instrument.depth:  # a whole book repeats the quotes
                rows = rows.compress(rows["action"] != feed.QUOTE)
            if len(rows):
                rows = self._joined(ticker, item.file, rows, by_level=bool(instrument.continuous))
            if len(rows) and len(snapshot):
                snapshot["time"] = rows["time"][0]
                rows = np.concatenate([feed.records(rows["time"][:1], feed.CLEAR), snapshot, rows])
                snapshot = snapshot[:0]
            for date, part, midnight in by_date(rows["time"], "UTC"):
                day = self.day("", ticker, date)
                if day:
                    self.instruments[day] = instrument
                    records = rows[part]
                    records["time"] -= midnight
                    yield day, records
        if not timed:
            raise DataError(f"{item.file} has no event of the book or trade with the flag EXCH_EVENT")

    def _joined(self, ticker: str, file: File, rows: NDArray[Any], by_level: bool) -> NDArray[Any]:
        """The records, less the trades and orders that the file before had. A level may be set twice."""
        new = self.follow(ticker, file, rows["time"].copy(), rows[_CONTENT])
        if isinstance(new, slice):
            return rows
        kept = (rows["action"] >= feed.CLEAR) & by_level
        kept[new] = True
        return rows.compress(kept)

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        day_before = day._replace(date=str(np.datetime64(day.date) - 1))
        if self.instruments[day].continuous and day_before not in self.instruments:
            self._builder = Builder()  # the market went on through the missing day, so its last book is stale
        return super().build(day, records)


def _instrument(kinds: NDArray[Any]) -> Instrument:
    """Its converters give price levels for crypto, and orders for futures."""
    if (kinds == _ADD).any():
        return Instrument(by_contract=True)
    return Instrument(
        depth=1 if (kinds == _QUOTE).any() and not (kinds == _DEPTH).any() else None, continuous=True
    )


def _place(item: Found) -> _Place:
    """Find where a file comes. A snapshot may have no time but its name's."""
    runs = _events(item)
    events = next(runs)
    name = read_name(item.file)
    first_ns = int(events["exch_ts"].min())
    midnight = midnight_ns(name.date, "UTC") if name.date else 0
    if not all(
        np.isin(run["ev"] & 0xFF, (_CLEAR, _SNAPSHOT)).all() for run in itertools.chain([events], runs)
    ):
        return _Place(max(first_ns, midnight), True, first_ns, 0, item)
    if not name.date:
        return _Place(first_ns - SEAM_NS, False, first_ns, _NANOSECONDS[1], item)
    time_ns = first_ns - SEAM_NS
    if name.at_start or first_ns < _NANOSECONDS[0]:
        time_ns = midnight + DAY_NS - 1 if name.at_end else midnight
    days = 1 if name.at_start else 2
    return _Place(time_ns, False, first_ns, midnight + days * DAY_NS, item)


def _events(item: Found) -> Iterator[NDArray[Any]]:
    chunks = (File(item.file.path, "data.npy") if item.role == "npz" else item.file).chunks()
    start = io.BytesIO(next(chunks))
    try:
        old = np.lib.format.read_magic(start) == (1, 0)
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        )(start)
    except ValueError as error:
        raise DataError(f"{item.file} is damaged ({error})") from None
    missing = sorted(_FIELDS - set(dtype.names or ()))
    if missing:
        raise DataError(f"{item.file} lacks these fields of hftbacktest's events: {', '.join(missing)}")
    if dtype.hasobject:
        raise DataError(f"{item.file} holds Python objects, where hftbacktest's events have numbers")
    rest, count = b"", 0
    for chunk in itertools.chain([start.read()], chunks):
        rest += chunk
        if whole := len(rest) // dtype.itemsize:
            yield np.frombuffer(rest, dtype, whole)
        rest, count = rest[whole * dtype.itemsize :], count + whole
    if not count or count != math.prod(shape):
        raise DataError(
            f"{item.file} is damaged or cut off: it has {count:,} of its {math.prod(shape):,} events"
        )


def _blocks(item: Found, timed: bool) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """A file's events and their records, a run at a time. Those of an opening book need not be ``timed``."""
    cleared_side = 0
    for events in _events(item):
        wanted = _ACTIONS[events["ev"] & 0xFF] != feed.SKIP
        if timed:
            wanted &= events["ev"] & _EXCHANGE != 0
        picked = events.compress(wanted)
        side, cleared_side = _sides(picked["ev"], cleared_side)
        yield events, _records(item.file, picked, side, timed)


def _sides(flags: NDArray[Any], cleared_side: int) -> tuple[NDArray[np.int8], int]:
    """Each event's side, and that of the last clear, which is ``cleared_side`` until there is one.

    The converter of Bybit's history gives a snapshot's levels no side, and puts a clear with it before them.
    """
    side = (flags & _BUY != 0).view(np.int8) - (flags & _SELL != 0).view(np.int8)
    kinds = flags.astype(np.uint8)
    clears = np.flatnonzero(kinds == _CLEAR)
    cleared_sides = np.append(cleared_side, side[clears])
    sideless = np.flatnonzero((kinds == _SNAPSHOT) & (side == 0))
    side[sideless] = cleared_sides[np.searchsorted(clears, sideless)]
    return side, int(cleared_sides[-1])


def _records(file: File, events: NDArray[Any], side: NDArray[np.int8], timed: bool) -> NDArray[Any]:
    action = _ACTIONS[events["ev"] & 0xFF]
    size = np.where(action == feed.CLEAR, 0, events["qty"])
    needs_no_price = (size == 0) | (action == feed.REDUCE)
    price = np.where(needs_no_price & ~np.isfinite(events["px"]), 0, events["px"])
    faults = {
        "exch_ts is not nanoseconds since 1970": timed
        & ((events["exch_ts"] < _NANOSECONDS[0]) | (events["exch_ts"] > _NANOSECONDS[1])),
        "px or qty is negative or not a number": (action != feed.REDUCE)
        & ~((price >= 0) & (size >= 0) & np.isfinite(price + size)),
        "a level is on neither side": (action >= feed.LEVEL) & (side == 0),
    }
    for fault, wrong in faults.items():
        if wrong.any():
            raise DataError(f"{file}: {fault} in the event {events[wrong][0]}")
    # A cancel's quantity is the part that it removes. Without one, it removes the order.
    size = np.where((action == feed.REDUCE) & ~((size > 0) & np.isfinite(size)), feed.ALL, size)
    rows = feed.records(events["exch_ts"], action, side, price, size)
    rows["id"] = np.where(action == feed.TRADE, 0, events["order_id"])  # an order's id is not a trade's
    return rows
