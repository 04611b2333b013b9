"""Reads feeds: files that may hold many instruments or days, and whose book has to be rebuilt.

A format's :class:`FeedReader` decodes the files into records. The :class:`Feed` sorts these by day, has each day built
into a tape, and stores the tapes in the cache.
"""

import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import cache
from lob_gym.data.builder.days import Day, EmptyDayError, Instrument
from lob_gym.data.builder.tape_builder import TapeBuilder
from lob_gym.data.formats import VERSION, FileGroup, FoundFile
from lob_gym.data.io.file import File, make_printable
from lob_gym.data.source import FileSource
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

if TYPE_CHECKING:
    from lob_gym.data.io.blocks import Block

MAX_UNPICKED = 200
"""A file with more instruments than this must be told which ones to read."""
_RECORDS_IN_MEMORY = 30_000_000
_NAMED_DAYS = 4
"""A note on days that have nothing to replay names so many of them."""


class FeedReader(ABC):
    """Makes one pass over a feed. A format's subclass writes :meth:`decode`, which also fills ``instruments``.

    Attributes:
        files: The feed's files.
        picks: The symbols to read, in upper case, or none for all.
        instruments: What the files state about each day that has been decoded.
    """

    def __init__(self, feed: "Feed") -> None:
        self.files = feed.files
        self.picks = feed.picks
        self.instruments: dict[Day, Instrument] = {}
        self._builder = TapeBuilder()
        self._last_row_ns: dict[Hashable, int] = {}

    @abstractmethod
    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield runs of ``RECORD`` rows, each with its day. A day's book records keep the feed's order."""

    def survey(self) -> dict[Day, str] | None:
        """List the days without building them, or return ``None`` if only building them would tell.

        Each day maps to the reason why it has nothing to replay, or to an empty string.
        """
        return None

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """Make the tape of all of a day's records. This is called after :meth:`decode`, for each day in order."""
        return self._builder.build(day, records, self.instruments[day])

    def pick_day(self, venue: str, ticker: str, date: str) -> Day | None:
        """Name a day in printable text, or return ``None`` if its ticker was not picked."""
        day = Day(make_printable(venue), make_printable(ticker).upper(), date)
        return day if not self.picks or day.ticker in self.picks else None

    def check_time_order(
        self, series: Hashable, block: "Block", column: str, times_ns: NDArray[np.int64], slack_ns: int = 0
    ) -> None:
        """Refuse rows that go back in time by over ``slack_ns``, within a block or from the last of its ``series``."""
        is_backwards = np.diff(times_ns, prepend=self._last_row_ns.get(series, 0)) < -slack_ns
        if is_backwards.any():
            row = int(is_backwards.argmax())
            raise block.error(row, f"{column} runs backwards: the rows must be in time order")
        self._last_row_ns[series] = int(times_ns[-1])


@dataclass(frozen=True)
class Feed:
    """Files that one reader decodes in a single pass.

    Attributes:
        files: The files.
        picks: The symbols to read, in upper case, or none for all.
        make_reader: Makes the reader for a pass.
    """

    files: tuple[FoundFile, ...]
    picks: tuple[str, ...]
    make_reader: "Callable[[Feed], FeedReader]"

    def __str__(self) -> str:
        if len(self.files) > 1:
            return f"{self.files[0].file} and {len(self.files) - 1} more"
        return str(self.files[0].file)

    def make_key(self, first_file: int = 0) -> str:
        """Make a cache key of the content and the roles of the files, from ``first_file`` on."""
        files = [(item.file.fingerprint(), item.format, item.role) for item in self.files[first_file:]]
        return cache.make_key(VERSION, files)

    def list_days(self) -> dict[Day, str]:
        """List the days as :meth:`FeedReader.survey` does. The cache remembers the answer."""

        def survey() -> list[Any]:
            days = self.make_reader(self).survey()
            if days is None:
                days, _ = self._store_days()
            return sorted(days.items())

        # The note is tied to the first file, which therefore need not be hashed.
        first = self.files[0]
        topic = first.format, first.role, VERSION, first.file.member, self.picks, self.make_key(first_file=1)
        return {Day(*day): reason for day, reason in cache.remember(first.file.path, topic, survey)}

    def store(self, wanted: Day) -> None:
        """Store every day that can be replayed, and raise a ``DataError`` if the ``wanted`` one is not among them."""
        listed = {day for day, reason in self.list_days().items() if not reason}
        days, faults = self._store_days(listed)
        name = f"{self}: {wanted.ticker} {wanted.date}"
        if wanted in faults:
            raise DataError(f"{name}: {faults[wanted]}")
        reason = days.get(wanted, "is no longer there")
        if reason:
            raise DataError(f"{name} {reason}")

    def _store_days(self, listed: set[Day] | None = None) -> tuple[dict[Day, str], dict[Day, str]]:
        """Decode the feed, and then build and store one day at a time: those ``listed``, or else all.

        Returns:
            Each day with the reason, if any, why it has nothing to replay; and each bad day with its error.
        """
        reader = self.make_reader(self)
        key = self.make_key()
        days = {}
        faults = {}
        with tempfile.TemporaryDirectory(dir=cache.ensure_folder(cache.SCRATCH)) as scratch:
            spools = self._sort_by_day(reader, listed, Path(scratch))
            for day in sorted(spools):
                days[day] = ""
                try:
                    tape = reader.build(day, spools.pop(day).read_all())
                except EmptyDayError as reason:
                    days[day] = str(reason)
                except DataError as error:  # one bad day does not spoil the others
                    faults[day] = str(error)
                else:
                    # A day that is not listed is built only for the book that it hands on.
                    if listed is None or day in listed:
                        cache.store(cache.make_key(key, day), tape)
                    del tape
        return days, faults

    def _sort_by_day(self, reader: FeedReader, listed: set[Day] | None, scratch: Path) -> dict[Day, "_Spool"]:
        """Collect the records of each day of the ``listed`` tickers, or else of all."""
        tickers = {day.ticker for day in listed or ()}
        spools: dict[Day, _Spool] = {}
        for day, records in reader.decode():
            if listed is None and day.ticker not in tickers:
                tickers.add(day.ticker)
                if not self.picks and len(tickers) > MAX_UNPICKED:
                    raise too_many_instruments_error(self.files[0].file, len(tickers))
            if day.ticker not in tickers or not len(records):
                continue
            if day not in spools:
                # Most large feeds hold a single day, which can stay in memory.
                capacity = 0 if spools else _RECORDS_IN_MEMORY
                spools[day] = _Spool(scratch / str(len(spools)), records.dtype, capacity)
            spools[day].add(records)
        return spools


class _Spool:
    """Collects a day's records: in memory up to its ``capacity``, and from then on in a file."""

    def __init__(self, path: Path, dtype: Any, capacity: int) -> None:
        self._path = path
        self._buffer = np.empty(capacity, dtype)  # pages that are never written cost nothing
        self._count = 0

    def add(self, records: NDArray[Any]) -> None:
        new_bytes = np.ascontiguousarray(records).view(np.uint8)
        end = self._count + len(records)
        if end <= len(self._buffer):
            self._buffer[self._count : end].view(np.uint8)[:] = new_bytes
            self._count = end
            return
        with self._path.open("ab") as file:
            file.writelines([self._buffer[: self._count].view(np.uint8).data, new_bytes.data])
        self._buffer = np.empty(0, records.dtype)
        self._count = 0

    def read_all(self) -> NDArray[Any]:
        if self._count:
            return self._buffer[: self._count]
        return np.fromfile(self._path, self._buffer.dtype)


@dataclass(frozen=True)
class FeedDay(FileSource):
    """The source of one ticker-day of a feed."""

    feed: Feed

    def open(self) -> Tape:
        """Return the tape. A first call stores all the picked days of the feed, as a pass can take minutes."""
        feed_key = self.feed.make_key()
        day = Day(self.venue, self.ticker, self.date)
        return cache.cached_tape(cache.make_key(feed_key, day), lambda: self.feed.store(day), batch=feed_key)


def list_feed_days(
    make_reader: Callable[[Feed], FeedReader], group: FileGroup, picks: tuple[str, ...]
) -> list[FileSource | str]:
    """List a group's days, with a note in place of those that have nothing to replay.

    With ``make_reader`` bound, this is a format's ``list_sources``. That function is pickled with each day, so it must
    stand at the top level of a module.
    """
    feed = Feed(group.files, picks, make_reader)
    try:
        days = feed.list_days()
    except EmptyDayError as cause:
        return [f"{feed} {cause}"]
    files = tuple(item.file for item in group.files)
    listed: list[FileSource | str] = []
    empty_days = defaultdict(list)
    for day, reason in days.items():
        if reason:
            empty_days[reason].append(f"{day.ticker} {day.date}")
        else:
            listed.append(FeedDay(day.ticker, day.date, day.venue, files, None, feed))
    for reason, names in empty_days.items():
        note = f"{feed}: {names[0]} {reason}"
        if len(names) > 1:
            note += f", like {', '.join(names[1:_NAMED_DAYS])}"
        if len(names) > _NAMED_DAYS:
            note += f" and {len(names) - _NAMED_DAYS} more"
        listed.append(note)
    if not listed and not picks:
        raise DataError(f"{feed} is empty: it has no records to replay")
    return listed


def too_many_instruments_error(file: File, count: int) -> DataError:
    """Make the error that asks the user to pick symbols."""
    return DataError(
        f"{file} has {count:,} instruments or more, and at most {MAX_UNPICKED} are read unasked; "
        f"pick yours after a #, as in {file.path.name}#AAPL,MSFT"
    )


def group_rows(keys: NDArray[np.integer]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each distinct key, with the rows that have it in their own order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    yield from zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
