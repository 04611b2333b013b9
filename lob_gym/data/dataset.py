"""Many ticker-days as one dataset, opened lazily and split in time order."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym import display
from lob_gym.data import copies, drawing
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.source import FileSource, InMemory, Source
from lob_gym.data.synthetic import Synthetic
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError, DataWarning, SettingError
from lob_gym.files import allow_open_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Split: TypeAlias = Literal["train", "validation", "test", "all"]
_One: TypeAlias = "str | os.PathLike[str] | Tape | Source"
Data: TypeAlias = "_One | Sequence[_One] | Dataset | None"

WHOLE_DAYS_FROM = 4
"""With this many dates or more, no day is shared between splits."""
_PERCENT = {"train": (0, 50), "validation": (50, 70), "test": (70, 100), "all": (0, 100)}
_NEVER_NS = 2**62


@dataclass(frozen=True)
class Segment:
    """The part of one tape that belongs to a split. Its tape ends where the segment does."""

    tape: Tape
    from_ns: int
    until_ns: int

    @property
    def hours(self) -> Hours:
        """The segment as a stretch of time, which can be measured without its halts and breaks."""
        return Hours.of(self.tape, self.from_ns, self.until_ns)


class Dataset:
    """Ticker-days in date order. A tape is parsed or mapped only when a split that holds it is asked for.

    Args:
        data: an archive, a file, a folder, a :class:`Tape`, a source, or a list of these.
            ``None`` is the built-in synthetic tape.
        days: how many dates go to train and to validation; the rest are test. By default 50% and 20%.
    """

    def __init__(self, data: Data = None, days: tuple[int, int] | None = None) -> None:
        self.sources: tuple[Source, ...] = tuple(sorted(_sources(data), key=lambda s: (s.date, s.ticker)))
        if not self.sources:
            raise DataError("data is an empty list; leave it out to use the synthetic tape")
        self.dates = sorted({source.date for source in self.sources})
        if len(self.sources) > 1 and "" in self.dates:
            undated = self.sources[0].ticker
            raise DataError(f"{undated} has no date, so it cannot be put in time order with the other tapes")
        if days is None and len(self.dates) >= WHOLE_DAYS_FROM:
            train = len(self.dates) // 2
            days = train, max(1, (len(self.dates) * 7 + 5) // 10 - train)
        if days is not None and (min(days) < 1 or sum(days) >= len(self.dates)):
            raise SettingError(
                f"{len(self.dates)} dates cannot give {days} to train and validation, and a test"
            )
        self.days = days
        self._opened: dict[Source, Tape] = {}
        self._pinned: dict[Source, str] = {}
        self._marks: dict[Source, NDArray[np.uint64]] = {}

    def __reduce__(self) -> tuple[Callable[..., Dataset], tuple[object, ...]]:
        digests = self._pinned | {s: self._opened[s].digest for s in self.sources if s in self._opened}
        return _unpickled, (self.sources, self.days, tuple(map(digests.get, self.sources)))

    def __len__(self) -> int:
        return len(self.sources)

    def _facts(self) -> dict[str, str]:
        tickers, dates = sorted({source.ticker for source in self.sources}), self.dates
        split = "by time, 50/20/30"
        if self.days:
            split = "by dates, {}/{}/{}".format(*self.days, len(dates) - sum(self.days))
        return {
            "tapes": f"{len(self):,}",
            "tickers": " ".join(tickers[:5]) + f" and {len(tickers) - 5:,} more" * (len(tickers) > 5),
            "dates": " to ".join(dict.fromkeys((dates[0], dates[-1]))) or "unknown",
            "split": split,
        }

    def __repr__(self) -> str:
        return f"Dataset({'; '.join(f'{name} {value}' for name, value in self._facts().items())})"

    def _repr_html_(self) -> str:
        return display.card("Dataset", display.facts(self._facts()))

    def plot(self) -> Figure:
        """A matplotlib figure of the first six tapes, each as :meth:`Tape.plot` draws it."""
        return drawing.figure_of([self[number] for number in range(min(len(self), drawing.MOST_DRAWN))])

    def __getitem__(self, number: int) -> Tape:
        if (source := self.sources[number]) not in self._opened:
            allow_open_files(2 * len(self._opened))  # each mapped tape keeps its file open
            tape = source.open()
            if source in self._pinned and tape.digest != self._pinned[source]:
                raise DataError(
                    f"{_where(source)} has changed since this was pickled, so it cannot go on from there"
                )
            self._opened[source] = tape
        return self._opened[source]

    def part(self, sources: Sequence[Source], days: tuple[int, int] | None = None) -> Dataset:
        """Some of these sources as a dataset of their own, which shares the tapes that are open."""
        part = Dataset(sources, days)
        part._opened, part._pinned, part._marks = self._opened, self._pinned, self._marks
        return part

    def segments(self, split: Split) -> list[Segment]:
        """The split's share of each tape. Splits go by date across tickers, so test always comes last."""
        if split not in get_args(Split):
            raise SettingError(f"split is {split!r}; it must be one of {', '.join(get_args(Split))}")
        if self.days is None:
            bounds = self._shared_days(*_PERCENT[split])
        else:
            train, search = self.days[0], sum(self.days)
            part = {"train": slice(train), "validation": slice(train, search), "test": slice(search, None)}
            bounds = dict.fromkeys(self.dates[part.get(split, slice(None))], (-_NEVER_NS, _NEVER_NS))
        segments = []
        for number, source in enumerate(self.sources):
            if source.date in bounds:
                tape = self[number]
                from_ns = max(bounds[source.date][0], tape.span_ns[0])
                until_ns = min(bounds[source.date][1], tape.span_ns[1])
                if from_ns <= until_ns:
                    segments.append(Segment(tape.until(until_ns), from_ns, until_ns))
        if split in ("validation", "test"):
            self.refuse_copies({segment.tape.info.date for segment in segments})
        return segments

    def refuse_copies(self, dates: Collection[str] | None = None) -> None:
        """Refuse a tape that repeats one of an earlier date, whole or in part, at any depth and under any name.

        Args:
            dates: those to check, against all before them. By default, all that are not for training alone.

        Raises:
            DataError: that names both.
        """
        dates = self.dates[self.days[0] if self.days else 1 :] if dates is None else dates
        last = max(dates, default="")
        if last <= self.dates[0]:
            return
        marks = {}
        for number, source in enumerate(self.sources):
            if source.date < last or source.date in dates:
                if source not in self._marks:
                    self._marks[source] = copies.marks(self._opened.get(source) or source.open())
                marks[number] = self._marks[source]
        later = {number: part for number, part in marks.items() if self.sources[number].date in dates}
        for first, second in copies.suspects(marks, later):
            one, other = self.sources[first], self.sources[second]
            if one.date < other.date and copies.same_market(self[first], self[second]):
                raise DataError(
                    f"{_where(other)} shows the same market as {_where(one)}, so what is learnt on one would be "
                    "judged on the other; remove the copy"
                )

    def _shared_days(self, from_percent: int, until_percent: int) -> dict[str, tuple[int, int]]:
        """Lay too few days end to end, and cut their trading time by percent."""
        stretches = []
        for number, source in enumerate(self.sources):
            tape = self[number]
            stretches.append(Hours(source.date, *tape.span_ns, tape.halts_ns, tape.breaks_ns))
        clock = TradingClock(stretches)
        bounds = {}
        for date in self.dates:
            from_ns = -_NEVER_NS
            until_ns = _NEVER_NS
            if from_percent > 0:
                from_ns = clock.time_ns(date, clock.total_ns * from_percent // 100)
            if until_percent < 100:
                until_ns = clock.time_ns(date, clock.total_ns * until_percent // 100) - 1
            bounds[date] = from_ns, until_ns
        return bounds


@functools.lru_cache(maxsize=1)
def _unpickled(
    sources: tuple[Source, ...], days: tuple[int, int] | None, digests: tuple[str | None, ...]
) -> Dataset:
    """A worker that is sent one job for each tape would otherwise open every tape for each job."""
    dataset = Dataset(sources, days)
    dataset._pinned = {source: digest for source, digest in zip(sources, digests, strict=True) if digest}
    return dataset


def _where(source: Source) -> str:
    return f"{source.ticker} {source.date}" + (
        f" ({source.files[0]})" if isinstance(source, FileSource) else ""
    )


def as_dataset(data: Data) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def load_tape(data: Data = None) -> Tape:
    """Load data that holds one instrument on one day.

    Args:
        data: as for :class:`Dataset`.

    Returns:
        Its tape.

    Raises:
        DataError: if it holds several.
    """
    dataset = as_dataset(data)
    if len(dataset) > 1:
        names = ", ".join(f"{source.ticker} {source.date}" for source in dataset.sources[:5])
        raise DataError(f"expected one tape but found {len(dataset)} ({names}); Dataset opens many")
    return dataset[0]


def _sources(data: Data) -> list[Source]:
    if data is None:
        return [Synthetic()]
    if isinstance(data, Dataset):
        return list(data.sources)
    items = data if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    sources: list[Source] = []
    for item in items:
        if isinstance(item, Tape):
            sources.append(InMemory(item))
        elif not isinstance(item, str | os.PathLike):
            if not hasattr(item, "ticker"):
                raise DataError(f"data must be a path, a Tape or a list of these, not {type(item).__name__}")
            sources.append(item)
    if paths:
        from lob_gym.data.discover import discover  # readers import slowly, and most runs need one at most

        listing = discover(paths)
        if listing.faults:
            more = len(listing.faults) - 1
            raise DataError(
                listing.faults[0] + f" (and {more} more: `lob-gym data import` lists them)" * bool(more)
            )
        if listing.left_out:
            warnings.warn("\n  ".join(["left out:", *listing.left_out]), DataWarning, stacklevel=3)
        sources += listing.sources
    return sources
