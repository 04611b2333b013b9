"""Order-by-order feeds, where one file holds many instruments or days and the book has to be rebuilt."""

import importlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import cache, readers
from lob_gym.data.readers.files import File
from lob_gym.data.readers.layout import ORDER
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError

ITCH, DBN, MBO_CSV = "itch", "dbn", "databento_csv"
"""Each is the name of the module that decodes it."""
MAX_UNPICKED = 200
"""A file with more instruments than this must be told which ones to read."""


class Day(NamedTuple):
    """One instrument on one day at one venue. Days sort in time order for each instrument."""

    venue: str
    ticker: str
    date: str


class Decoder(Protocol):
    """One pass over one file. ``picks`` are upper-case symbols, or empty for all."""

    def survey(self) -> dict[Day, tuple[int, int]]:
        """The days worth replaying, each with the times that it covers. Reads no more than it must."""

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """``ORDER`` records, a run at a time."""

    def build(self, day: Day, spool: Path) -> Tape:
        """The tape of a day's spooled records. Called after :meth:`decode`, for each day in order."""


@dataclass(frozen=True)
class FeedDay:
    venue: str
    ticker: str
    date: str
    covers_ns: tuple[int, int]
    file: File
    format: str
    picks: tuple[str, ...]
    levels: int = 10

    def open(self) -> Tape:
        """The tape. A first call stores all the picked days of the file, as a pass can take minutes."""
        batch = cache.key_of(self.format, readers.VERSION, self.file.fingerprint())
        return cache.cached_among(cache.key_of(batch, self.day), batch, lambda: self._store_all(batch))

    @property
    def day(self) -> Day:
        return Day(self.venue, self.ticker, self.date)

    def _store_all(self, batch: str) -> None:
        """Sort the file's records into a scratch file for each day, then build one day at a time."""
        decoder = _decoder(self.format, self.file, self.picks)
        listed = {source.day for source in find(self.file, self.format, self.picks)}
        if self.day not in listed:
            raise DataError(f"{self.file} no longer holds {self.ticker} {self.date}")
        tickers = {day.ticker for day in listed}
        with tempfile.TemporaryDirectory(dir=cache.folder(cache.SCRATCH)) as scratch:
            spools: dict[Day, Path] = {}
            for day, records in decoder.decode():
                if day.ticker in tickers:
                    with spools.setdefault(day, Path(scratch, str(len(spools)))).open("ab") as spool:
                        spool.write(records.view(np.uint8).data)
            failures = {}
            for day in sorted(spools):
                try:
                    tape = decoder.build(day, spools[day])
                except DataError as error:  # one bad day does not spoil the others
                    failures[day] = str(error)
                    continue
                if day in listed:  # the others are built only for the book that they hand on
                    cache.store(cache.key_of(batch, day), tape)
                del tape
        if self.day in failures:
            raise DataError(failures[self.day])


def find(file: File, format: str, picks: tuple[str, ...]) -> list[FeedDay]:
    def survey() -> list[Any]:
        return sorted(_decoder(format, file, picks).survey().items())

    days = cache.remembered(file.path, (format, readers.VERSION, file.member, picks), survey)
    return [FeedDay(day[0], day[1], day[2], (start, end), file, format, picks) for day, (start, end) in days]


def too_many(file: File, count: int) -> DataError:
    return DataError(
        f"{file} has {count:,} instruments or more, and at most {MAX_UNPICKED} are read unasked; "
        f"pick yours after a #, as in {file.path.name}#AAPL,MSFT"
    )


def mapped(spool: Path) -> NDArray[Any]:
    return np.asarray(np.memmap(spool, ORDER, "r+"))


def grouped(keys: NDArray[np.integer]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, with the rows that have it in their own order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    yield from zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def _decoder(format: str, file: File, picks: tuple[str, ...]) -> Decoder:
    return cast(Decoder, importlib.import_module(f"{readers.__name__}.{format}").Reader(file, picks))
