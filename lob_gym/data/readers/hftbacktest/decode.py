"""Decodes hftbacktest's event arrays. An event can stand there once for each clock, and only the exchange's is read."""

import io
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import DAY_NS, midnight_ns
from lob_gym.data.builder.days import Day, EmptyDayError, Instrument, split_by_date
from lob_gym.data.builder.records import RECORD, WHOLE_ORDER, make_records
from lob_gym.data.builder.tape_builder import TapeBuilder
from lob_gym.data.formats import FoundFile
from lob_gym.data.io.file import File, blame_errors_on
from lob_gym.data.joining import MAX_OVERLAP_NS, JoiningReader
from lob_gym.data.readers.hftbacktest.names import read_name
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

# The field ``ev`` holds flags in its high bits, and the kind of event in its lowest byte.
_EXCHANGE_FLAG = 1 << 31
_BUY_FLAG = 1 << 29
_SELL_FLAG = 1 << 28
_KIND_MASK = 0xFF

_DEPTH = 1
_TRADE = 2
_CLEAR = 3
_SNAPSHOT = 4
_QUOTE = 5
_ADD = 10
_CANCEL = 11
_MODIFY = 12
_FILL = 13
_ACTION_BY_KIND = {
    _DEPTH: actions.LEVEL,
    _TRADE: actions.TRADE,
    _CLEAR: actions.CLEAR,
    _SNAPSHOT: actions.LEVEL,
    _QUOTE: actions.QUOTE,
    _ADD: actions.NEW,
    _CANCEL: actions.REDUCE,
    _MODIFY: actions.MODIFY,
    _FILL: actions.FILL,
}
_ACTIONS = np.array([_ACTION_BY_KIND.get(kind, actions.SKIP) for kind in range(256)], np.int8)

_NEEDED_FIELDS = {"ev", "exch_ts", "px", "qty", "order_id"}
_COMPARED_FIELDS = ["action", "side", "price", "size", "id"]
_EARLIEST_NS = 10**18
_LATEST_NS = 4 * 10**18


class _OrderedFile(NamedTuple):
    """A file with its place among those of its ticker, which sort by these fields.

    Attributes:
        time_ns: When the file comes.
        has_updates: Whether it is more than a snapshot.
        first_event_ns: The time of its first event, which breaks ties.
        expiry_ns: The time from which a snapshot is too old to start a file of updates.
        item: The file.
    """

    time_ns: int
    has_updates: bool
    first_event_ns: int
    expiry_ns: int
    item: FoundFile


class EventArrayReader(JoiningReader):
    """Reads all the arrays of one ticker."""

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of each file in time order, each after the snapshot that comes just before it."""
        files = []
        for item in self.files:
            with blame_errors_on(item.file):
                files.append(_place_in_time(item))
        if not any(file.has_updates for file in files):
            raise EmptyDayError(
                "has only a snapshot, and no file of the same ticker has the events that follow"
            )
        snapshot_file = None
        for file in sorted(files):
            if not file.has_updates:
                snapshot_file = file
                continue
            snapshot = np.zeros(0, RECORD)
            if snapshot_file and file.time_ns < snapshot_file.expiry_ns:
                snapshot = _read_snapshot(snapshot_file.item)
            snapshot_file = None
            with blame_errors_on(file.item.file):
                yield from self._decode_file(file.item, snapshot)

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """Make the day's tape. A market that never closes keeps no book over a day that is missing."""
        day_before = day._replace(date=str(np.datetime64(day.date) - 1))
        if self.instruments[day].continuous and day_before not in self.instruments:
            self._builder = TapeBuilder()
        return super().build(day, records)

    def _decode_file(self, item: FoundFile, snapshot: NDArray[Any]) -> Iterator[tuple[Day, NDArray[Any]]]:
        ticker = read_name(item.file).ticker
        instrument = None
        has_records = False
        for events, records in _read_records(item, needs_times=True):
            instrument = instrument or _describe_instrument(events["ev"] & _KIND_MASK)
            has_records = has_records or len(records) > 0
            if not instrument.depth:  # a whole book repeats the quotes
                records = records.compress(records["action"] != actions.QUOTE)
            if len(records):
                records = self._drop_overlap(
                    ticker, item.file, records, has_levels=bool(instrument.continuous)
                )
            if len(records) and len(snapshot):
                snapshot["time"] = records["time"][0]
                snapshot["received"] = records["received"][0]
                records = np.concatenate(
                    [make_records(records["time"][:1], actions.CLEAR), snapshot, records]
                )
                snapshot = snapshot[:0]
            for date, rows, day_start_ns in split_by_date(records["time"], "UTC"):
                day = self.pick_day("", ticker, date)
                if day:
                    self.instruments[day] = instrument
                    day_records = records[rows]
                    day_records["time"] -= day_start_ns
                    yield day, day_records
        if not has_records:
            raise DataError(f"{item.file} has no event of the book or trade with the flag EXCH_EVENT")

    def _drop_overlap(self, ticker: str, file: File, records: NDArray[Any], has_levels: bool) -> NDArray[Any]:
        """Drop the trades and orders that the file before had. A price level may safely be set twice."""
        new_rows = self.join_block(ticker, file, records["time"].copy(), records[_COMPARED_FIELDS])
        if isinstance(new_rows, slice):
            return records
        is_kept = (records["action"] >= actions.CLEAR) & has_levels
        is_kept[new_rows] = True
        return records.compress(is_kept)


def _describe_instrument(kinds: NDArray[Any]) -> Instrument:
    """Infer the market from the kinds of event. The converters give orders for futures, and levels for crypto."""
    if (kinds == _ADD).any():
        return Instrument(by_contract=True)
    has_only_quotes = (kinds == _QUOTE).any() and not (kinds == _DEPTH).any()
    return Instrument(depth=1 if has_only_quotes else None, continuous=True)


def _place_in_time(item: FoundFile) -> _OrderedFile:
    """Find where a file comes among those of its ticker. A snapshot may have no time but the date in its name."""
    runs = _read_events(item)
    first_run = next(runs)
    first_ns = int(first_run["exch_ts"].min())
    name = read_name(item.file)
    day_start_ns = midnight_ns(name.date, "UTC") if name.date else 0
    if not all(map(_is_only_snapshot, itertools.chain([first_run], runs))):
        return _OrderedFile(max(first_ns, day_start_ns), True, first_ns, 0, item)

    time_ns = first_ns - MAX_OVERLAP_NS  # the updates that follow a snapshot may start a moment before it
    if not name.date:
        return _OrderedFile(time_ns, False, first_ns, _LATEST_NS, item)
    if name.is_start_of_day or first_ns < _EARLIEST_NS:
        time_ns = day_start_ns + DAY_NS - 1 if name.is_end_of_day else day_start_ns
    valid_days = 1 if name.is_start_of_day else 2
    return _OrderedFile(time_ns, False, first_ns, day_start_ns + valid_days * DAY_NS, item)


def _is_only_snapshot(events: NDArray[Any]) -> bool:
    return bool(np.isin(events["ev"] & _KIND_MASK, (_CLEAR, _SNAPSHOT)).all())


def _read_snapshot(item: FoundFile) -> NDArray[Any]:
    with blame_errors_on(item.file):
        return np.concatenate([records for _, records in _read_records(item, needs_times=False)])


def _read_events(item: FoundFile) -> Iterator[NDArray[Any]]:
    """Yield a file's events, a run at a time."""
    array_file = File(item.file.path, "data.npy") if item.role == "npz" else item.file
    chunks = array_file.chunks()
    first_chunk = io.BytesIO(next(chunks))
    expected_count, dtype = _read_array_header(item.file, first_chunk)
    unread = b""
    count = 0
    for chunk in itertools.chain([first_chunk.read()], chunks):
        unread += chunk
        whole_events = len(unread) // dtype.itemsize
        if whole_events:
            yield np.frombuffer(unread, dtype, whole_events)
        unread = unread[whole_events * dtype.itemsize :]
        count += whole_events
    if not count or count != expected_count:
        raise DataError(
            f"{item.file} is damaged or cut off: it has {count:,} of its {expected_count:,} events"
        )


def _read_array_header(file: File, stream: io.BytesIO) -> tuple[int, np.dtype[Any]]:
    """Read and check the header of an ``.npy`` file. Return its number of events and their dtype."""
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    except ValueError as error:
        raise DataError(f"{file} is damaged ({error})") from None
    missing = sorted(_NEEDED_FIELDS - set(dtype.names or ()))
    if missing:
        raise DataError(f"{file} lacks these fields of hftbacktest's events: {', '.join(missing)}")
    if dtype.hasobject:
        raise DataError(f"{file} holds Python objects, where hftbacktest's events have numbers")
    return math.prod(shape), dtype


def _read_records(item: FoundFile, needs_times: bool) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield each run of a file's events, with the records that it gives. A snapshot's events need no times."""
    cleared_side = 0
    for events in _read_events(item):
        is_wanted = _ACTIONS[events["ev"] & _KIND_MASK] != actions.SKIP
        if needs_times:
            is_wanted &= events["ev"] & _EXCHANGE_FLAG != 0
        wanted = events.compress(is_wanted)
        sides, cleared_side = _read_sides(wanted["ev"], cleared_side)
        yield events, _translate(item.file, wanted, sides, needs_times)


def _read_sides(flags: NDArray[Any], cleared_side: int) -> tuple[NDArray[np.int8], int]:
    """Read each event's side, and that of the last clear, which is ``cleared_side`` until there is one.

    The converter of Bybit's history gives a snapshot's levels no side, and puts a clear with it before them.
    """
    sides = (flags & _BUY_FLAG != 0).view(np.int8) - (flags & _SELL_FLAG != 0).view(np.int8)
    kinds = flags.astype(np.uint8)
    clears = np.flatnonzero(kinds == _CLEAR)
    cleared_sides = np.append(cleared_side, sides[clears])
    sideless = np.flatnonzero((kinds == _SNAPSHOT) & (sides == 0))
    sides[sideless] = cleared_sides[np.searchsorted(clears, sideless)]
    return sides, int(cleared_sides[-1])


def _translate(file: File, events: NDArray[Any], sides: NDArray[np.int8], needs_times: bool) -> NDArray[Any]:
    """Check some events, and turn them into records with times since 1970."""

    def refuse(is_wrong: NDArray[np.bool_], fault: str) -> None:
        if is_wrong.any():
            raise DataError(f"{file}: {fault} in the event {events[is_wrong][0]}")

    action = _ACTIONS[events["ev"] & _KIND_MASK]
    is_cancel = action == actions.REDUCE
    sizes = np.where(action == actions.CLEAR, 0, events["qty"])
    needs_no_price = (sizes == 0) | is_cancel
    prices = np.where(needs_no_price & ~np.isfinite(events["px"]), 0, events["px"])
    if needs_times:
        is_out_of_range = (events["exch_ts"] < _EARLIEST_NS) | (events["exch_ts"] > _LATEST_NS)
        refuse(is_out_of_range, "exch_ts is not nanoseconds since 1970")
    has_amounts = (prices >= 0) & (sizes >= 0) & np.isfinite(prices + sizes)
    refuse(~is_cancel & ~has_amounts, "px or qty is negative or not a number")
    refuse((action >= actions.LEVEL) & (sides == 0), "a level is on neither side")

    # A cancel's quantity is the part that it removes. Without one, it removes the order.
    has_size = (sizes > 0) & np.isfinite(sizes)
    sizes = np.where(is_cancel & ~has_size, WHOLE_ORDER, sizes)
    records = make_records(events["exch_ts"], action, sides, prices, sizes, _read_receive_times(events))
    records["id"] = np.where(action == actions.TRADE, 0, events["order_id"])  # an order's id is not a trade's
    return records


def _read_receive_times(events: NDArray[Any]) -> NDArray[np.int64]:
    """Read ``local_ts``, with 0 where it is missing or is no time."""
    if "local_ts" not in (events.dtype.names or ()):
        return np.zeros(len(events), np.int64)
    local_ns = events["local_ts"].astype(np.int64)
    return np.where((local_ns >= _EARLIEST_NS) & (local_ns <= _LATEST_NS), local_ns, 0)
