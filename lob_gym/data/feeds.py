"""Feeds: files that hold many instruments or days, and whose book has to be rebuilt."""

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
from lob_gym.data.builder.tapes import Builder, Day, EmptyDayError, Instrument
from lob_gym.data.formats import VERSION, Found, Group
from lob_gym.data.io.file import File, printable
from lob_gym.data.source import FileSource
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

if TYPE_CHECKING:
    from lob_gym.data.io.rows import Block

MAX_UNPICKED = 200
"""A file with more instruments than this must be told which ones to read."""
_HELD = 30_000_000


class Reader(ABC):
    """One pass over a feed. A format writes :meth:`decode`, and states what it knows in ``instruments``."""

    def __init__(self, feed: "Feed") -> None:
        self.files, self.picks = feed.files, feed.picks
        self.instruments: dict[Day, Instrument] = {}
        self._builder = Builder()
        self._row_ns: dict[Hashable, int] = {}

    @abstractmethod
    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """``RECORD`` rows, a run at a time. Each day's book records keep the feed's order."""

    def survey(self) -> dict[Day, str] | None:
        """The days, each with why it is not worth replaying, if so; ``None`` if only building them would tell."""
        return None

    def build(self, day: Day, records: NDArray[Any]) -> Tape:
        """The tape of all of a day's records. Called after :meth:`decode`, for each day in order."""
        return self._builder.build(day, records, self.instruments[day])

    def day(self, venue: str, ticker: str, date: str) -> Day | None:
        """A day under clean names; ``None`` if its ticker was not picked."""
        day = Day(printable(venue), printable(ticker).upper(), date)
        return day if not self.picks or day.ticker in self.picks else None

    def rising(
        self, series: Hashable, block: "Block", column: str, times: NDArray[np.int64], slack_ns: int = 0
    ) -> None:
        """Refuse rows that are not in time order, within a block or from one to the next."""
        backwards = np.diff(times, prepend=self._row_ns.get(series, 0)) < -slack_ns
        if backwards.any():
            raise block.error(
                int(backwards.argmax()), f"{column} runs backwards: the rows must be in time order"
            )
        self._row_ns[series] = int(times[-1])


@dataclass(frozen=True)
class Feed:
    files: tuple[Found, ...]
    picks: tuple[str, ...]
    """Upper-case symbols, or none for all."""
    reader: "Callable[[Feed], Reader]"

    def __str__(self) -> str:
        return f"{self.files[0].file}" + f" and {len(self.files) - 1} more" * (len(self.files) > 1)

    def key(self, first: int = 0) -> str:
        return cache.key_of(VERSION, [(item.file.fingerprint(), *item[1:]) for item in self.files[first:]])

    def days(self) -> dict[Day, str]:
        """As :meth:`Reader.survey`, and remembered."""

        def survey() -> list[Any]:
            days = self.reader(self).survey()
            return sorted((self._store_all()[0] if days is None else days).items())

        file, format, role = self.files[0]
        topic = format, role, VERSION, file.member, self.picks, self.key(1)
        return {Day(*day): reason for day, reason in cache.remembered(file.path, topic, survey)}

    def store(self, wanted: Day) -> None:
        days, faults = self._store_all({day for day, reason in self.days().items() if not reason})
        if wanted in faults or days.get(wanted, "is gone"):
            cause = faults.get(wanted) or days.get(wanted, "is no longer there")
            raise DataError(f"{self}: {wanted.ticker} {wanted.date}{':' * (wanted in faults)} {cause}")

    def _store_all(self, listed: set[Day] | None = None) -> tuple[dict[Day, str], dict[Day, str]]:
        """Sort the records into a scratch file for each day, then build and store one day at a time."""
        reader, key, days, faults = self.reader(self), self.key(), {}, {}
        tickers = {day.ticker for day in listed or ()}
        with tempfile.TemporaryDirectory(dir=cache.folder(cache.SCRATCH)) as scratch:
            spools: dict[Day, _Spool] = {}
            for day, records in reader.decode():
                if listed is None and day.ticker not in tickers:
                    tickers.add(day.ticker)
                    if not self.picks and len(tickers) > MAX_UNPICKED:
                        raise too_many(self.files[0].file, len(tickers))
                if day.ticker in tickers and len(records):
                    if day not in spools:  # most large feeds hold a single day, which can stay in memory
                        spools[day] = _Spool(
                            Path(scratch, str(len(spools))), records.dtype, _HELD * (not spools)
                        )
                    spools[day].add(records)
            for day in sorted(spools):
                days[day] = ""
                try:
                    tape = reader.build(day, spools.pop(day).take())
                except EmptyDayError as reason:
                    days[day] = str(reason)
                except DataError as error:  # one bad day does not spoil the others
                    faults[day] = str(error)
                else:
                    if (
                        listed is None or day in listed
                    ):  # the others are built only for the book that they hand on
                        cache.store(cache.key_of(key, day), tape)
                    del tape
        return days, faults


class _Spool:
    """A day's records: in memory while they fit its ``room``, and from then on in a file."""

    def __init__(self, path: Path, dtype: Any, room: int) -> None:
        self._path, self._held, self._count = (
            path,
            np.empty(room, dtype),
            0,
        )  # pages never written cost nothing

    def add(self, records: NDArray[Any]) -> None:
        rows = np.ascontiguousarray(records).view(np.uint8)
        if self._count + len(records) <= len(self._held):
            self._held[self._count : self._count + len(records)].view(np.uint8)[:] = rows
            self._count += len(records)
            return
        with self._path.open("ab") as file:
            file.writelines([self._held[: self._count].view(np.uint8).data, rows.data])
        self._held, self._count = np.empty(0, records.dtype), 0

    def take(self) -> NDArray[Any]:
        return self._held[: self._count] if self._count else np.fromfile(self._path, self._held.dtype)


@dataclass(frozen=True)
class FeedDay(FileSource):
    feed: Feed

    def open(self) -> Tape:
        """The tape. A first call stores all the picked days of the feed, as a pass can take minutes."""
        key, day = self.feed.key(), Day(self.venue, self.ticker, self.date)
        return cache.cached_tape(cache.key_of(key, day), lambda: self.feed.store(day), key)


def read_by(reader: Callable[[Feed], Reader]) -> Callable[[Group, tuple[str, ...]], list[FileSource | str]]:
    """A format's ``sources``, from a function at the top of a module that makes its reader."""

    def sources(group: Group, picks: tuple[str, ...]) -> list[FileSource | str]:
        feed, files = Feed(group.files, picks, reader), tuple(item.file for item in group.files)
        found: list[FileSource | str] = []
        idle = defaultdict(list)
        try:
            days = feed.days()
        except EmptyDayError as cause:
            return [f"{feed} {cause}"]
        for day, reason in days.items():
            if reason:
                idle[reason].append(f"{day.ticker} {day.date}")
            else:
                found.append(FeedDay(day.ticker, day.date, day.venue, files, None, feed))
        for reason, names in idle.items():
            others = f", like {', '.join(names[1:4])}" * (len(names) > 1) + f" and {len(names) - 4} more" * (
                len(names) > 4
            )
            found.append(f"{feed}: {names[0]} {reason}{others}")
        if not (found or picks):
            raise DataError(f"{feed} is empty: it has no records to replay")
        return found

    return sources


def too_many(file: File, count: int) -> DataError:
    return DataError(
        f"{file} has {count:,} instruments or more, and at most {MAX_UNPICKED} are read unasked; "
        f"pick yours after a #, as in {file.path.name}#AAPL,MSFT"
    )


def grouped(keys: NDArray[np.integer]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, with the rows that have it in their own order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    yield from zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
