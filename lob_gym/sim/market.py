"""The tapes of one split, and the times at which an episode may start on them."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Segment, Split, Tape, as_dataset
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import NS
from lob_gym.errors import DataError
from lob_gym.sim.kernels.layout import MARKOUT_NS, STRETCH
from lob_gym.tasks.task import Task

Records: TypeAlias = NDArray[Any]
"""A structured array, such as of episodes or of their outcomes."""


class Market:
    """One split of a dataset. Its tapes end where the split does, so nothing later can be read.

    Args:
        data: as for :class:`lob_gym.Dataset`.
        split: ``train``, ``validation``, ``test`` or ``all``.
    """

    def __init__(self, data: Data = None, split: Split = "train") -> None:
        self.dataset = as_dataset(data)
        self.split = split
        self.segments: Sequence[Segment] = self.dataset.segments(split)
        self.tapes = [segment.tape for segment in self.segments]
        self.labels = [tape.info.label for tape in self.tapes]

    def __reduce__(self) -> tuple[Any, ...]:
        return Market, (self.dataset, self.split)

    def sealed(self) -> Market:
        """The same split, from which the dataset's later splits cannot be reached."""
        return _Sealed(self.segments, self.split, self.train_segments)

    @functools.cached_property
    def train_segments(self) -> Sequence[Segment]:
        """The dataset's train split, on which the simulator's own models are fitted. No split is earlier."""
        return self.segments if self.split == "train" else self.dataset.segments("train")

    def train_segments_of(self, tape: Tape) -> list[Segment]:
        """Those of :attr:`train_segments` that are of a tape's instrument."""
        instrument = tape.info.venue, tape.info.ticker
        return [
            one for one in self.train_segments if (one.tape.info.venue, one.tape.info.ticker) == instrument
        ]

    def of_ticker(self, ticker: str) -> Market:
        """One ticker's tapes, sealed."""
        own = (
            [one for one in some if one.tape.info.ticker == ticker]
            for some in (self.segments, self.train_segments)
        )
        return _Sealed(next(own), self.split, next(own))

    def followed_by(self, later: Market) -> Market:
        """This split and the next as one, sealed. A tape that they share is whole again."""
        segments = list(self.segments)
        for segment in later.segments:
            halves = (k for k, one in enumerate(segments) if one.tape.info == segment.tape.info)
            if (k := next((k for k in halves if segments[k].until_ns + 1 == segment.from_ns), None)) is None:
                segments.append(segment)
            else:
                segments[k] = Segment(segment.tape, segments[k].from_ns, segment.until_ns)
        return _Sealed(segments, later.split, self.train_segments)

    @functools.cached_property
    def _clock(self) -> TradingClock:
        return TradingClock(
            Hours.of(segment.tape, segment.from_ns, segment.until_ns + 1) for segment in self.segments
        )

    def progress(self, episodes: Records) -> NDArray[np.float64]:
        """How far through this market's trading time each episode starts, from 0 to 1."""
        dates = [tape.info.date for tape in self.tapes]
        elapsed_ns = self._clock.elapsed_ns(dates, episodes["tape"], episodes["start_ns"])
        return np.asarray(elapsed_ns / max(1, self._clock.total_ns))

    def between(self, low: float, high: float) -> Market:
        """The part from one :meth:`progress` to another, sealed."""
        clock = self._clock
        segments = []
        for segment in self.segments:
            date = segment.tape.info.date
            from_ns = segment.from_ns
            until_ns = segment.until_ns
            if low > 0:
                from_ns = max(from_ns, clock.time_ns(date, round(low * clock.total_ns)))
            if high < 1:
                until_ns = min(until_ns, clock.time_ns(date, round(high * clock.total_ns)) - 1)
            if from_ns <= until_ns:
                segments.append(Segment(segment.tape.until(until_ns), from_ns, until_ns))
        return _Sealed(segments, self.split, segments if high < 1 else self.train_segments)

    @functools.cached_property
    def utc_offsets_ns(self) -> NDArray[np.int64]:
        """How far each tape's clock is ahead of UTC."""
        noons = (
            datetime.datetime.fromisoformat(f"{tape.info.date or '2000-01-03'}T12") for tape in self.tapes
        )
        offsets = (
            ZoneInfo(tape.info.timezone).utcoffset(noon) for tape, noon in zip(self.tapes, noons, strict=True)
        )
        return np.array([offset.total_seconds() if offset else 0 for offset in offsets], np.int64) * NS

    @property
    def label(self) -> str:
        """The data, in a few words. It says so if any of it is synthetic."""
        labels = self.labels
        if len(labels) <= 3:
            return ", ".join(labels) or ", ".join(source.ticker for source in self.dataset.sources[:3])
        note = " (synthetic)" if any(label.endswith("(synthetic)") for label in labels) else ""
        return f"{len(labels)} tapes, {self.tapes[0].info.date} to {self.tapes[-1].info.date}{note}"

    def starts(self, task: Task) -> Records:
        """The ``STRETCH`` rows of times at which an episode may start; there may be none.

        The book must be two-sided and not crossed, and the episode and its markout must end before the
        split does and before any halt or break.
        """
        parts = [np.zeros(0, STRETCH)]
        for number, segment in enumerate(self.segments):
            spans = start_times(segment, task.span_ns)
            parts.append(rows := np.zeros(len(spans), STRETCH))
            rows["tape"], rows["from_ns"], rows["until_ns"] = number, *spans.T
        stretches = np.concatenate(parts, dtype=STRETCH)
        lengths = stretches["until_ns"] - stretches["from_ns"]
        stretches["position"] = np.cumsum(lengths) - lengths
        return stretches

    def too_short(self, task: Task) -> DataError:
        longest = max((segment.hours.trading_ns() for segment in self.segments), default=0)
        return DataError(
            f"{self.label} is too short for an episode in the {self.split!r} split: one needs "
            f"{task.horizon:g} s and a {MARKOUT_NS / NS:g} s markout, from a two-sided book and with no halt or break, "
            f"and the split covers {longest / NS:,.1f} s"
        )


class _Sealed(Market):
    """Its dataset is its own tapes, which end where the split does."""

    def __init__(self, segments: Sequence[Segment], split: Split, train: Sequence[Segment]) -> None:
        self.split, self.segments, self.train_segments = split, segments, train
        self.tapes = [segment.tape for segment in segments]
        self.labels = [tape.info.label for tape in self.tapes]
        self.dataset = as_dataset(self.tapes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sealed, (self.segments, self.split, self.train_segments)


def start_times(segment: Segment, span_ns: int) -> NDArray[np.int64]:
    """Rows of [from, until) with a valid book, and ``span_ns`` to go before any halt, break or the segment's end."""
    tape, quoted = segment.tape, segment.tape.quoted_ns
    stops = np.sort(np.append(tape.halts_ns[:, 0], tape.breaks_ns[:, 0]))
    end = np.append(stops - 1, segment.until_ns)[np.searchsorted(stops, quoted[:, 0], "right")]
    from_ns, until_ns = np.maximum(quoted[:, 0], segment.from_ns), np.minimum(quoted[:, 1], end - span_ns + 1)
    return np.asarray(np.column_stack([from_ns, until_ns])[from_ns < until_ns])
