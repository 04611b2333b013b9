"""Feeds whose files continue one another.

Recorders cut their files by their own clock, and events carry the exchange's. Each file can therefore reach a
moment into the one before it, and into a day that is not its own.
"""

import datetime
from collections import Counter, deque
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.builder.tapes import Day, EmptyDayError
from lob_gym.data.feeds import Feed, Reader
from lob_gym.data.layout import NS
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

SEAM_NS = 10 * NS
"""How far a file may reach into the one before it, or into another day."""


class _Series:
    """What has been read of one instrument's files of one kind."""

    def __init__(self, file: object, first_ns: int) -> None:
        self.file = file
        self.first_ns = first_ns
        self.latest_ns = first_ns
        self.recent: deque[tuple[NDArray[np.int64], Any]] = deque()
        """The times and rows of the blocks that reach into the last ``SEAM_NS``."""
        self.seam_ns = 0
        """When the file before this one ended."""
        self.shared: Counter[object] = Counter()
        """The rows of the file before, which this one may repeat."""

    def turn_to(self, file: object, first_ns: int) -> None:
        """Go on in another file, which starts at this time."""
        overlap_ns = self.latest_ns - first_ns
        if overlap_ns > SEAM_NS or (overlap_ns > 0 and first_ns <= self.first_ns):
            raise DataError(
                f"{self.file} and {file} overlap in time under one name, by {overlap_ns / NS:,g} s; keep one of "
                "them, or put each one's own ticker in its name"
            )
        self.file = file
        self.first_ns = first_ns
        self.seam_ns = self.latest_ns
        self.shared.clear()
        for times, rows in self.recent:
            self.shared.update(_contents(times, rows, np.flatnonzero(times >= first_ns)))

    def new_rows(self, times: NDArray[np.int64], rows: Any) -> Any:
        """An index of the rows that do not repeat one of the file before."""
        self.latest_ns = max(self.latest_ns, int(times[-1]))
        self.recent.append((times, rows))
        while len(self.recent) > 1 and self.recent[0][0][-1] < self.latest_ns - SEAM_NS:
            self.recent.popleft()
        if times[0] > self.seam_ns:
            return slice(None)
        early = np.flatnonzero(times <= self.seam_ns)
        new = np.ones(len(times), np.bool_)
        for row, content in zip(early, _contents(times, rows, early), strict=True):
            new[row] = self.shared[content] <= 0
            self.shared[content] -= 1
        return np.flatnonzero(new)


def _contents(times: NDArray[np.int64], rows: Any, index: NDArray[np.intp]) -> list[object]:
    """Some rows of an array or a frame with their times, as values that can be compared."""
    picked = rows[index]
    cells = picked.tolist() if isinstance(picked, np.ndarray) else picked.rows()
    return list(zip(times[index].tolist(), cells, strict=True))


class JoiningReader(Reader):
    """A reader that joins files into one feed."""

    def __init__(self, source: Feed) -> None:
        super().__init__(source)
        self._series: dict[Hashable, _Series] = {}
        self._overlapped = False

    def follow(self, name: Hashable, file: object, times: NDArray[np.int64], rows: Any) -> Any:
        """Join a block of rows to those before it.

        Args:
            name: says which instrument and kind of file the block is of.
            file: where it was read.
            times: of the rows, in nanoseconds since 1970.
            rows: an array or a frame.

        Returns:
            An index of the rows that the file before did not have.

        Raises:
            DataError: if the file goes back over more than the last moment of the one before.
        """
        series = self._series.setdefault(name, _Series(file, int(times[0])))
        if series.file != file:
            self._overlapped |= bool(times[0] < series.latest_ns)
            series.turn_to(file, int(times[0]))
        return series.new_rows(times, rows)

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """The day's tape, unless it is only the moment by which another day's file passes midnight."""
        if self._overlapped and (records["action"] == feed.NEW).any():  # orders apply in the files' order
            records["time"] = np.maximum.accumulate(records["time"])
        neighbour = self._owner(day, records["time"])
        tape = super().build(day, records)  # in any case, as it hands its book on
        if neighbour:
            raise EmptyDayError(f"has only the seconds by which the data of {neighbour} passes midnight")
        return tape

    def _owner(self, day: Day, times: NDArray[np.int64]) -> str:
        """The date before or after, if the feed has it and all these times lie next to it; or else nothing."""
        zone = self.instruments[day].timezone
        date = datetime.date.fromisoformat(day.date)
        before = str(date - datetime.timedelta(1))
        after = str(date + datetime.timedelta(1))
        late_ns = midnight_ns(after, zone) - midnight_ns(day.date, zone) - SEAM_NS
        if day._replace(date=before) in self.instruments and times[-1] < SEAM_NS and times.max() < SEAM_NS:
            return before
        if day._replace(date=after) in self.instruments and times[0] > late_ns and times.min() > late_ns:
            return after
        return ""
