"""Joins the files of a feed that continue one another.

Recorders cut their files by their own clock, and events carry the exchange's. Each file can therefore reach a
moment into the one before it, and into a day that is not its own.
"""

import datetime
from collections import Counter, deque
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.builder.days import Day, EmptyDayError
from lob_gym.data.feeds import Feed, FeedReader
from lob_gym.data.layout import NS
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

MAX_OVERLAP_NS = 10 * NS
"""How far a file may reach into the one before it, or into another day."""


class _FileSeries:
    """Tracks what has been read of one instrument's files of one kind."""

    def __init__(self, file: object, first_ns: int) -> None:
        self.file = file
        self.latest_ns = first_ns
        self._file_start_ns = first_ns
        self._recent_blocks: deque[tuple[NDArray[np.int64], Any]] = deque()
        """The times and rows of the blocks that reach into the last ``MAX_OVERLAP_NS``."""
        self._previous_end_ns = 0
        """When the file before this one ended."""
        self._previous_rows: Counter[object] = Counter()
        """The rows of the file before, which this one may repeat."""

    def start_file(self, file: object, first_ns: int) -> None:
        """Go on in another file, which starts at this time."""
        overlap_ns = self.latest_ns - first_ns
        if overlap_ns > MAX_OVERLAP_NS or (overlap_ns > 0 and first_ns <= self._file_start_ns):
            raise DataError(
                f"{self.file} and {file} overlap in time under one name, by {overlap_ns / NS:,g} s; keep one of "
                "them, or put each one's own ticker in its name"
            )
        self.file = file
        self._file_start_ns = first_ns
        self._previous_end_ns = self.latest_ns
        self._previous_rows.clear()
        for times_ns, rows in self._recent_blocks:
            self._previous_rows.update(_make_hashable(times_ns, rows, np.flatnonzero(times_ns >= first_ns)))

    def add_block(self, times_ns: NDArray[np.int64], rows: Any) -> Any:
        """Note a block of rows, and return an index of those that do not repeat one of the file before."""
        self.latest_ns = max(self.latest_ns, int(times_ns[-1]))
        self._recent_blocks.append((times_ns, rows))
        while len(self._recent_blocks) > 1:
            oldest_times_ns, _ = self._recent_blocks[0]
            if oldest_times_ns[-1] >= self.latest_ns - MAX_OVERLAP_NS:
                break
            self._recent_blocks.popleft()
        if times_ns[0] > self._previous_end_ns:
            return slice(None)
        overlapping = np.flatnonzero(times_ns <= self._previous_end_ns)
        is_new = np.ones(len(times_ns), np.bool_)
        for row, content in zip(overlapping, _make_hashable(times_ns, rows, overlapping), strict=True):
            is_new[row] = self._previous_rows[content] <= 0
            self._previous_rows[content] -= 1
        return np.flatnonzero(is_new)


def _make_hashable(times_ns: NDArray[np.int64], rows: Any, index: NDArray[np.intp]) -> list[object]:
    """Turn some rows of an array or a frame, with their times, into tuples."""
    picked = rows[index]
    cells = picked.tolist() if isinstance(picked, np.ndarray) else picked.rows()
    return list(zip(times_ns[index].tolist(), cells, strict=True))


class JoiningReader(FeedReader):
    """A reader whose files continue one another, and may overlap by a moment."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._series: dict[Hashable, _FileSeries] = {}
        self._has_overlap = False

    def join_block(self, series_name: Hashable, file: object, times_ns: NDArray[np.int64], rows: Any) -> Any:
        """Join a block of rows to those before it.

        Args:
            series_name: Says which instrument and kind of file the block is of.
            file: Where the block was read.
            times_ns: The time of each row, in nanoseconds since 1970.
            rows: An array or a frame.

        Returns:
            An index of the rows that the file before did not have. It is a slice if there is no overlap.

        Raises:
            DataError: If the file goes back over more than the last moment of the one before.
        """
        series = self._series.setdefault(series_name, _FileSeries(file, int(times_ns[0])))
        if series.file != file:
            self._has_overlap |= bool(times_ns[0] < series.latest_ns)
            series.start_file(file, int(times_ns[0]))
        return series.add_block(times_ns, rows)

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """Make the day's tape, unless it is only the moment by which another day's file passes midnight."""
        if self._has_overlap and (records["action"] == actions.NEW).any():  # orders apply in the files' order
            records["time"] = np.maximum.accumulate(records["time"])
        true_date = self._find_overrunning_date(day, records["time"])
        tape = super().build(day, records)  # in any case, as it hands its book on
        if true_date:
            raise EmptyDayError(f"has only the seconds by which the data of {true_date} passes midnight")
        return tape

    def _find_overrunning_date(self, day: Day, times_ns: NDArray[np.int64]) -> str:
        """Return the date before or after, if the feed has it and all these times lie next to it, or else ``""``."""
        zone = self.instruments[day].timezone
        date = datetime.date.fromisoformat(day.date)
        before = str(date - datetime.timedelta(1))
        after = str(date + datetime.timedelta(1))
        late_ns = midnight_ns(after, zone) - midnight_ns(day.date, zone) - MAX_OVERLAP_NS
        # One end is checked first, which usually spares a scan of the day.
        is_all_early = times_ns[-1] < MAX_OVERLAP_NS and times_ns.max() < MAX_OVERLAP_NS
        if is_all_early and day._replace(date=before) in self.instruments:
            return before
        is_all_late = times_ns[0] > late_ns and times_ns.min() > late_ns
        if is_all_late and day._replace(date=after) in self.instruments:
            return after
        return ""
