"""An event can stand in the array once for each clock. Only the exchange's is read."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import date_in, midnight_ns, name_and_date
from lob_gym.data.builder.tapes import Day, Instrument, by_date
from lob_gym.data.feeds import Reader
from lob_gym.data.formats import Found
from lob_gym.data.io.file import File
from lob_gym.errors import DataError

_EXCHANGE, _BUY, _SELL = 1 << 31, 1 << 29, 1 << 28
_DEPTH, _CLEAR, _SNAPSHOT, _QUOTE, _ADD = 1, 3, 4, 5, 10
_ACTIONS = np.zeros(256, np.int8)
_ACTIONS[1:6] = feed.LEVEL, feed.TRADE, feed.CLEAR, feed.LEVEL, feed.QUOTE
_ACTIONS[10:14] = feed.NEW, feed.REDUCE, feed.MODIFY, feed.FILL
_FIELDS = {"ev", "exch_ts", "px", "qty", "order_id"}
_NANOSECONDS = 10**18, 4 * 10**18


class EventReader(Reader):
    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        ticker, _ = name_and_date(self.files[0].file.location.stem, self.files[0].file.location)
        opening = None
        for (_, is_feed), item in sorted((_place(item), item) for item in self.files):
            if not is_feed:
                opening = np.concatenate(
                    [_records(item.file, events, timed=False) for events in _events(item)]
                )
                continue
            instrument = None
            for events in _events(item):
                instrument = instrument or _instrument(events["ev"] & 0xFF)
                rows = _records(item.file, events, timed=True)
                if not instrument.depth:  # a whole book repeats the quotes
                    rows = rows.compress(rows["action"] != feed.QUOTE)
                if not len(rows):
                    continue
                self.follow(ticker, item.file, rows["time"])
                if opening is not None:
                    opening["time"] = rows["time"][0]
                    rows, opening = (
                        np.concatenate([feed.records(rows["time"][:1], feed.CLEAR), opening, rows]),
                        None,
                    )
                for date, part, midnight in by_date(rows["time"], "UTC"):
                    if day := self.day("", ticker, date):
                        self.instruments[day], records = instrument, rows[part]
                        records["time"] -= midnight
                        yield day, records


def _instrument(kinds: NDArray[Any]) -> Instrument:
    """Its converters give price levels for crypto, and orders for futures."""
    if (kinds == _ADD).any():
        return Instrument(by_contract=True)
    return Instrument(
        depth=1 if (kinds == _QUOTE).any() and not (kinds == _DEPTH).any() else None, continuous=True
    )


def _place(item: Found) -> tuple[int, bool]:
    """When a file starts, and whether it is more than a snapshot. A snapshot may have no time but its name's."""
    events = next(_events(item))
    time_ns = int(events["exch_ts"].min())
    is_feed = not np.isin(events["ev"] & 0xFF, (_CLEAR, _SNAPSHOT)).all()
    if not is_feed and time_ns < _NANOSECONDS[0] and (date := date_in(item.file.name)):
        at_end = re.search("eod|end|last|close", item.file.name.lower())
        time_ns = midnight_ns(date, "UTC") + (86_399 * 10**9 if at_end else -(10**9))
    return time_ns, is_feed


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
    if missing := _FIELDS - set(dtype.names or ()) or dtype.hasobject:
        raise DataError(f"{item.file} lacks these numeric fields of hftbacktest's events: {missing}")
    rest, count = b"", 0
    for chunk in itertools.chain([start.read()], chunks):
        rest += chunk
        if whole := len(rest) // dtype.itemsize:
            yield np.frombuffer(rest, dtype, whole)
        rest, count = rest[whole * dtype.itemsize :], count + whole
    if not count or count != shape[0]:
        raise DataError(f"{item.file} is {'cut off' if shape[0] else 'empty'}")


def _records(file: File, events: NDArray[Any], timed: bool) -> NDArray[Any]:
    events = events.compress(
        (_ACTIONS[events["ev"] & 0xFF] != feed.SKIP) & ((events["ev"] & _EXCHANGE != 0) | (not timed))
    )
    action, side = _ACTIONS[events["ev"] & 0xFF], (events["ev"] & _BUY != 0) * 1 - (events["ev"] & _SELL != 0)
    price = np.where((action == feed.CLEAR) & ~np.isfinite(events["px"]), 0, events["px"])
    size = np.where(action == feed.REDUCE, feed.ALL, np.where(action == feed.CLEAR, 0, events["qty"]))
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
    rows = feed.records(events["exch_ts"], action, side, np.nan_to_num(price), size)
    rows["id"] = events["order_id"]
    return rows
