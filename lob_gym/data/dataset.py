"""Holds many ticker-days as one dataset, which opens them lazily and splits them in time order."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym import display
from lob_gym.data import duplicates, plotting
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.source import FileSource, InMemory, TapeSource
from lob_gym.data.synthetic import Synthetic
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError, DataWarning, SettingError
from lob_gym.files import allow_open_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Split: TypeAlias = Literal["train", "validation", "test", "all"]
_DataItem: TypeAlias = "str | os.PathLike[str] | Tape | TapeSource"
Data: TypeAlias = "_DataItem | Sequence[_DataItem] | Dataset | None"
_AnyDataset = TypeVar("_AnyDataset", bound="Dataset")

WHOLE_DAYS_FROM = 4
"""With this many dates or more, no day is shared between splits."""
_SPLIT_PERCENTS = {"train": (0, 50), "validation": (50, 70), "test": (70, 100), "all": (0, 100)}
_UNBOUNDED_NS = 2**62
_LISTED_NAMES = 5


@dataclass(frozen=True)
class Segment:
    """The part of one tape that belongs to a split.

    Attributes:
        tape: The tape, which is cut off where the segment ends.
        from_ns: The segment's first time, in nanoseconds after midnight.
        until_ns: The segment's last time.
    """

    tape: Tape
    from_ns: int
    until_ns: int

    @property
    def hours(self) -> Hours:
        """The segment as a stretch of time, which can be measured without its halts and breaks."""
        return Hours.of(self.tape, self.from_ns, self.until_ns)


class Dataset:
    """Tapes in date order, split into train, validation and test. ``dataset[n]`` is the n-th tape.

    A tape is parsed, or mapped from the cache, only when it is first needed. Four dates or more are split by whole
    days. Fewer are laid end to end, and their trading time is cut 50/20/30.

    Args:
        data: A file, an archive, a folder, a :class:`Tape`, a :class:`Synthetic` day, or a list of these.
            ``None`` is the built-in synthetic tape.
        days: How many dates go to train and to validation. The rest are test. By default they get 50% and 20%.

    Attributes:
        sources: What each tape is opened from, in order of date and then ticker.
        dates: The distinct dates, in order.
        days: The numbers of train and validation dates, or ``None`` if the split is by time.

    Raises:
        DataError: If the data is missing or malformed, or one of several tapes has no date.
        SettingError: If ``days`` leaves a split without a date.

    Example:
        >>> from lob_gym import Dataset, Synthetic
        >>> dataset = Dataset([Synthetic(seed=day, seconds=60, date=f"2000-01-0{day}") for day in range(3, 8)])
        >>> dataset
        Dataset(tapes 5; tickers SYNTH; dates 2000-01-03 to 2000-01-07; split by dates, 2/2/1)
        >>> [segment.tape.info.date for segment in dataset.segments("train")]
        ['2000-01-03', '2000-01-04']
    """

    def __init__(self, data: Data = None, days: tuple[int, int] | None = None) -> None:
        sources = sorted(_find_sources(data), key=lambda source: (source.date, source.ticker))
        self.sources: tuple[TapeSource, ...] = tuple(sources)
        if not self.sources:
            raise DataError("data is an empty list; leave it out to use the synthetic tape")
        self.dates = sorted({source.date for source in self.sources})
        if len(self.sources) > 1 and "" in self.dates:
            undated = self.sources[0].ticker
            raise DataError(f"{undated} has no date, so it cannot be put in time order with the other tapes")
        self.days = _choose_days(len(self.dates), days)
        self._open_tapes: dict[TapeSource, Tape] = {}
        self._pinned_digests: dict[TapeSource, str] = {}
        self._quote_hashes: dict[TapeSource, NDArray[np.uint64]] = {}

    def __reduce__(self) -> tuple[Callable[..., Dataset], tuple[object, ...]]:
        digests = tuple(self._get_known_digest(source) for source in self.sources)
        return _unpickled, (type(self), self._arguments, digests)

    @property
    def _arguments(self) -> tuple[object, ...]:
        return self.sources, self.days

    def _get_known_digest(self, source: TapeSource) -> str | None:
        if source in self._open_tapes:
            return self._open_tapes[source].digest
        return self._pinned_digests.get(source)

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, number: int) -> Tape:
        source = self.sources[number]
        if source not in self._open_tapes:
            allow_open_files(2 * len(self._open_tapes))  # each mapped tape keeps its file open
            tape = source.open()
            if source in self._pinned_digests and tape.digest != self._pinned_digests[source]:
                raise DataError(
                    f"{_describe_source(source)} has changed since this was pickled, so it cannot go on from there"
                )
            self._open_tapes[source] = tape
        return self._open_tapes[source]

    def __repr__(self) -> str:
        facts = "; ".join(f"{name} {value}" for name, value in self._list_facts().items())
        return f"Dataset({facts})"

    def _repr_html_(self) -> str:
        return display.card("Dataset", display.facts(self._list_facts()))

    def _list_facts(self) -> dict[str, str]:
        tickers = sorted({source.ticker for source in self.sources})
        ticker_text = " ".join(tickers[:_LISTED_NAMES])
        if len(tickers) > _LISTED_NAMES:
            ticker_text += f" and {len(tickers) - _LISTED_NAMES:,} more"
        date_text = self.dates[0] or "unknown"
        if len(self.dates) > 1:
            date_text += f" to {self.dates[-1]}"
        split_text = "by time, 50/20/30"
        if self.days:
            split_text = f"by dates, {self.days[0]}/{self.days[1]}/{len(self.dates) - sum(self.days)}"
        return {"tapes": f"{len(self):,}", "tickers": ticker_text, "dates": date_text, "split": split_text}

    def plot(self) -> Figure:
        """Draw the first six tapes, each as :meth:`Tape.plot` does.

        Returns:
            A matplotlib figure with a row for each tape.
        """
        count = min(len(self), plotting.MOST_TAPES)
        return plotting.plot_tapes([self[number] for number in range(count)])

    def part(self, sources: Sequence[TapeSource], days: tuple[int, int] | None = None) -> Dataset:
        """Make a dataset of some of this one's tapes.

        Args:
            sources: Some of ``self.sources``.
            days: How many of their dates go to train and to validation.

        Returns:
            A dataset with splits of its own, which shares the tapes that are already open.
        """
        return self.share_tapes_with(Dataset(sources, days))

    def share_tapes_with(self, other: _AnyDataset) -> _AnyDataset:
        """Let another dataset of the same sources use the tapes that this one opens.

        Args:
            other: One that has opened none.

        Returns:
            That dataset.
        """
        other._open_tapes = self._open_tapes
        other._pinned_digests = self._pinned_digests
        other._quote_hashes = self._quote_hashes
        return other

    def owner_of(self, split: Split) -> Dataset:
        """Find the dataset on whose earlier splits the simulator's models and the static policy are fitted.

        Args:
            split: The split that is to be played.

        Returns:
            This one, unless it holds tickers out.
        """
        return self

    def segments(self, split: Split) -> list[Segment]:
        """List a split's share of each tape. Splits go by date across tickers, so test always comes last.

        Args:
            split: ``"train"``, ``"validation"``, ``"test"`` or ``"all"``.

        Returns:
            A segment for each tape that reaches into the split.

        Raises:
            SettingError: If there is no such split.
            DataError: If a validation or test tape repeats one of an earlier date.
        """
        if split not in get_args(Split):
            raise SettingError(f"split is {split!r}; it must be one of {', '.join(get_args(Split))}")
        bounds_ns = (
            self._split_by_time(split) if self.days is None else self._split_by_dates(split, self.days)
        )
        segments = []
        for number, source in enumerate(self.sources):
            if source.date not in bounds_ns:
                continue
            tape = self[number]
            from_ns = max(bounds_ns[source.date][0], tape.span_ns[0])
            until_ns = min(bounds_ns[source.date][1], tape.span_ns[1])
            if from_ns <= until_ns:
                segments.append(Segment(tape.until(until_ns), from_ns, until_ns))
        if split in ("validation", "test"):
            self.refuse_copies({segment.tape.info.date for segment in segments})
        return segments

    def _split_by_dates(self, split: Split, days: tuple[int, int]) -> dict[str, tuple[int, int]]:
        """Return the first and last time of each date in a split of whole days."""
        validation_start = days[0]
        test_start = sum(days)
        dates = {
            "train": self.dates[:validation_start],
            "validation": self.dates[validation_start:test_start],
            "test": self.dates[test_start:],
            "all": self.dates,
        }
        return dict.fromkeys(dates[split], (-_UNBOUNDED_NS, _UNBOUNDED_NS))

    def _split_by_time(self, split: Split) -> dict[str, tuple[int, int]]:
        """Return the split's first and last time on each date, with the dates laid end to end and cut by percent."""
        from_percent, until_percent = _SPLIT_PERCENTS[split]
        stretches = []
        for number, source in enumerate(self.sources):
            tape = self[number]
            stretches.append(Hours(source.date, *tape.span_ns, tape.halts_ns, tape.breaks_ns))
        clock = TradingClock(stretches)
        bounds_ns = {}
        for date in self.dates:
            from_ns = -_UNBOUNDED_NS
            until_ns = _UNBOUNDED_NS
            if from_percent > 0:
                from_ns = clock.time_ns(date, clock.total_ns * from_percent // 100)
            if until_percent < 100:
                until_ns = clock.time_ns(date, clock.total_ns * until_percent // 100) - 1
            bounds_ns[date] = from_ns, until_ns
        return bounds_ns

    def refuse_copies(self, dates: Collection[str] | None = None) -> None:
        """Refuse a tape that repeats one of an earlier date, whole or in part, at any depth and under any name.

        Args:
            dates: The dates to check, each against all before it. By default, all that are not for training alone.

        Raises:
            DataError: If there is such a copy. The message names both tapes.
        """
        if dates is None:
            first_checked = self.days[0] if self.days else 1
            dates = self.dates[first_checked:]
        last_date = max(dates, default="")
        if last_date <= self.dates[0]:
            return
        all_hashes = {}
        checked_hashes = {}
        for number, source in enumerate(self.sources):
            if source.date < last_date or source.date in dates:
                all_hashes[number] = self._hash_quotes(source)
            if source.date in dates:
                checked_hashes[number] = all_hashes[number]
        for first, second in duplicates.find_shared_hashes(all_hashes, checked_hashes):
            original = self.sources[first]
            copy = self.sources[second]
            if original.date < copy.date and duplicates.show_same_market(self[first], self[second]):
                raise DataError(
                    f"{_describe_source(copy)} shows the same market as {_describe_source(original)}, so what is "
                    "learnt on one would be judged on the other; remove the copy"
                )

    def _hash_quotes(self, source: TapeSource) -> NDArray[np.uint64]:
        """Hash a tape's quotes once. A tape that is opened only for this is not kept open."""
        if source not in self._quote_hashes:
            tape = self._open_tapes.get(source) or source.open()
            self._quote_hashes[source] = duplicates.hash_quotes(tape)
        return self._quote_hashes[source]


def as_dataset(data: Data) -> Dataset:
    """Return a dataset as it is, or make one of any other data."""
    return data if isinstance(data, Dataset) else Dataset(data)


def load_tape(data: Data = None) -> Tape:
    """Load data that holds one instrument on one day.

    Args:
        data: Anything that :class:`Dataset` takes. ``None`` is the built-in synthetic tape.

    Returns:
        The tape.

    Raises:
        DataError: If the data is missing or malformed, or holds several tapes.

    Example:
        >>> from lob_gym import Synthetic, load_tape
        >>> load_tape(Synthetic(seconds=60, levels=5)).levels
        5
    """
    dataset = as_dataset(data)
    if len(dataset) > 1:
        names = ", ".join(f"{source.ticker} {source.date}" for source in dataset.sources[:_LISTED_NAMES])
        raise DataError(f"expected one tape but found {len(dataset)} ({names}); Dataset opens many")
    return dataset[0]


def _choose_days(date_count: int, days: tuple[int, int] | None) -> tuple[int, int] | None:
    """Check the numbers of train and validation dates, or choose them. ``None`` means a split by time."""
    if days is None:
        if date_count < WHOLE_DAYS_FROM:
            return None
        train = date_count // 2
        before_test = (date_count * 7 + 5) // 10  # 70%, rounded half up
        days = train, max(1, before_test - train)
    if min(days) < 1 or sum(days) >= date_count:
        raise SettingError(f"{date_count} dates cannot give {days} to train and validation, and a test")
    return days


@functools.lru_cache(maxsize=1)
def _unpickled(
    kind: Callable[..., Dataset], arguments: tuple[object, ...], digests: tuple[str | None, ...]
) -> Dataset:
    """Rebuild a pickled dataset. The last is kept, or a worker would open every tape again for each of its jobs."""
    dataset = kind(*arguments)
    dataset._pinned_digests = {
        source: digest for source, digest in zip(dataset.sources, digests, strict=True) if digest
    }
    return dataset


def _describe_source(source: TapeSource) -> str:
    if isinstance(source, FileSource):
        return f"{source.ticker} {source.date} ({source.files[0]})"
    return f"{source.ticker} {source.date}"


def _find_sources(data: Data) -> list[TapeSource]:
    """Turn any accepted form of data into a source for each tape."""
    if data is None:
        return [Synthetic()]
    if isinstance(data, Dataset):
        return list(data.sources)
    items = data if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    sources: list[TapeSource] = []
    paths = []
    for item in items:
        if isinstance(item, Tape):
            sources.append(InMemory(item))
        elif isinstance(item, str | os.PathLike):
            paths.append(Path(item))
        elif hasattr(item, "ticker"):
            sources.append(item)
        else:
            raise DataError(f"data must be a path, a Tape or a list of these, not {type(item).__name__}")
    if paths:
        sources += _find_file_sources(paths)
    return sources


def _find_file_sources(paths: list[Path]) -> list[FileSource]:
    """Find the tapes in some paths. Damaged data is an error, and data that is left out is a warning."""
    from lob_gym.data.discover import discover  # readers import slowly, and most runs need one at most

    listing = discover(paths)
    if listing.faults:
        message = listing.faults[0]
        if len(listing.faults) > 1:
            message += f" (and {len(listing.faults) - 1} more: `lob-gym data import` lists them)"
        raise DataError(message)
    if listing.left_out:
        warnings.warn("\n  ".join(["left out:", *listing.left_out]), DataWarning, stacklevel=4)
    return listing.sources
