"""The tapes of one split, and the times at which an episode may start on them."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Segment, Split, Tape, as_dataset, spans
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import NS
from lob_gym.data.panel import Panel
from lob_gym.errors import DataError
from lob_gym.sim.kernels.layout import STRETCH
from lob_gym.tasks.task import MARKOUT_NS, Task

Records: TypeAlias = NDArray[Any]
"""A structured array, such as of episodes or of their outcomes."""
Instrument: TypeAlias = tuple[str, str]
"""A venue and a ticker."""

_MOST_LABELS = 3


class Market:
    """One split of a dataset. Its tapes end where the split does, so nothing later can be read.

    Args:
        data: As for :class:`lob_gym.Dataset`.
        split: ``train``, ``validation``, ``test`` or ``all``.

    Attributes:
        dataset: The dataset that it is a split of.
        split: As given.
        segments: For each tape, the part of its time that belongs to the split.
        tapes: The tapes, which an episode names by their place in this list.
        labels: Each tape's ticker and date.

    Example:
        >>> from lob_gym import Market, Synthetic
        >>> Market(Synthetic(seconds=600), "validation").labels
        ['SYNTH 2000-01-03 (synthetic)']
    """

    def __init__(self, data: Data = None, split: Split = "train") -> None:
        whole = as_dataset(data)
        self.dataset = whole.owner_of(split)
        self._hold(whole.segments(split), split)

    def _hold(self, segments: Sequence[Segment], split: Split) -> None:
        self.split = split
        self.segments = segments
        self.tapes = [segment.tape for segment in segments]
        self.labels = [tape.info.label for tape in self.tapes]

    def __reduce__(self) -> tuple[Any, ...]:
        return Market, (self.dataset, self.split)

    @property
    def is_panel(self) -> bool:
        """Whether its tickers count alike in a mean, and share a forecast that is free of their scales."""
        return isinstance(self.dataset, Panel)

    @property
    def label(self) -> str:
        """The data, in a few words. It says so if any of it is synthetic."""
        if not self.labels:
            return ", ".join(source.ticker for source in self.dataset.sources[:_MOST_LABELS])
        if len(self.labels) <= _MOST_LABELS:
            return ", ".join(self.labels)
        note = " (synthetic)" if any(label.endswith("(synthetic)") for label in self.labels) else ""
        return f"{len(self.labels)} tapes, {self.tapes[0].info.date} to {self.tapes[-1].info.date}{note}"

    @functools.cached_property
    def utc_offsets_ns(self) -> NDArray[np.int64]:
        """How far each tape's clock is ahead of UTC."""
        return np.array([_utc_offset_seconds(tape) for tape in self.tapes], np.int64) * NS

    @functools.cached_property
    def train_segments(self) -> Sequence[Segment]:
        """The dataset's train split, on which the simulator's own models are fitted. No split is earlier."""
        return self.segments if self.split == "train" else self.dataset.segments("train")

    def train_segments_of(self, tape: Tape) -> list[Segment]:
        """Pick one instrument's part of the train split.

        Args:
            tape: Any tape of the instrument.

        Returns:
            Those of :attr:`train_segments` that have its venue and its ticker.
        """
        instrument = instrument_of(tape)
        return [segment for segment in self.train_segments if instrument_of(segment.tape) == instrument]

    def sealed(self) -> Market:
        """Cut the market off from its dataset.

        Returns:
            The same split, from which the dataset's later splits cannot be reached.
        """
        return _SealedMarket(self.segments, self.split, self.train_segments, self.is_panel)

    def of_ticker(self, ticker: str) -> Market:
        """Narrow the market to one ticker.

        Args:
            ticker: As its tapes spell it.

        Returns:
            A sealed market of that ticker's tapes.
        """
        segments = [segment for segment in self.segments if segment.tape.info.ticker == ticker]
        train_segments = [segment for segment in self.train_segments if segment.tape.info.ticker == ticker]
        return _SealedMarket(segments, self.split, train_segments, self.is_panel)

    def followed_by(self, later: Market) -> Market:
        """Join this split and the next.

        Args:
            later: The split that comes after this one.

        Returns:
            A sealed market of both, under the later one's name. A tape that they share is whole again.
        """
        segments = list(self.segments)
        for segment in later.segments:
            for place, earlier in enumerate(segments):
                if earlier.tape.info == segment.tape.info and earlier.until_ns + 1 == segment.from_ns:
                    segments[place] = Segment(segment.tape, earlier.from_ns, segment.until_ns)
                    break
            else:
                segments.append(segment)
        return _SealedMarket(segments, later.split, self.train_segments, self.is_panel)

    @functools.cached_property
    def _clock(self) -> TradingClock:
        return TradingClock(
            Hours.of(segment.tape, segment.from_ns, segment.until_ns + 1) for segment in self.segments
        )

    def progress(self, episodes: Records) -> NDArray[np.float64]:
        """Place episodes in the market's trading time.

        Args:
            episodes: Some of this market's.

        Returns:
            How far through that time each starts, from 0 to 1.
        """
        dates = [tape.info.date for tape in self.tapes]
        elapsed_ns = self._clock.elapsed_ns(dates, episodes["tape"], episodes["start_ns"])
        return np.asarray(elapsed_ns / max(1, self._clock.total_ns))

    def between(self, low: float, high: float) -> Market:
        """Cut out a part of the market's trading time.

        Args:
            low: Where the part begins, as a :meth:`progress`.
            high: Where it ends.

        Returns:
            A sealed market of that part. If it ends early, the simulator's models are fitted on the part alone.
        """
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
        return _SealedMarket(
            segments, self.split, segments if high < 1 else self.train_segments, self.is_panel
        )

    def starts(self, task: Task) -> Records:
        """Find the times at which an episode may start.

        The book must be two-sided and not crossed, and the episode and its markout must end before the
        split does and before any halt or break.

        Args:
            task: Its horizon decides how much time an episode needs.

        Returns:
            A record for each stretch of such times, of which there may be none. It has the ``tape``, ``from_ns``,
            ``until_ns``, and as ``position`` the nanoseconds in all earlier stretches.
        """
        by_tape = [np.zeros(0, STRETCH)]
        for number, segment in enumerate(self.segments):
            spans_ns = start_times(segment, task.span_ns)
            rows = np.zeros(len(spans_ns), STRETCH)
            rows["tape"] = number
            rows["from_ns"] = spans_ns[:, 0]
            rows["until_ns"] = spans_ns[:, 1]
            by_tape.append(rows)
        stretches = np.concatenate(by_tape, dtype=STRETCH)
        lengths_ns = stretches["until_ns"] - stretches["from_ns"]
        stretches["position"] = np.cumsum(lengths_ns) - lengths_ns
        return stretches

    def too_short(self, task: Task) -> DataError:
        """Explain why :meth:`starts` found nothing.

        Args:
            task: The task that does not fit.

        Returns:
            The error, for the caller to raise.
        """
        longest_ns = max((segment.hours.trading_ns() for segment in self.segments), default=0)
        return DataError(
            f"{self.label} is too short for an episode in the {self.split!r} split: one needs "
            f"{task.horizon:g} s and a {MARKOUT_NS / NS:g} s markout, from a two-sided book and with no halt or break, "
            f"and the split covers {longest_ns / NS:,.1f} s"
        )


class _SealedMarket(Market):
    """A market whose dataset is only its own tapes, which end where the split does."""

    def __init__(
        self, segments: Sequence[Segment], split: Split, train_segments: Sequence[Segment], is_panel: bool
    ) -> None:
        self._hold(segments, split)
        self.train_segments = train_segments
        self.dataset = Panel(self.tapes) if is_panel else as_dataset(self.tapes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _SealedMarket, (self.segments, self.split, self.train_segments, self.is_panel)


def instrument_of(tape: Tape) -> Instrument:
    """Give the key by which the simulator's models tell instruments apart."""
    return tape.info.venue, tape.info.ticker


def _utc_offset_seconds(tape: Tape) -> float:
    date = tape.info.date or "2000-01-03"  # an undated tape is taken to be of a day in winter
    noon = datetime.datetime.fromisoformat(f"{date}T12")
    offset = ZoneInfo(tape.info.timezone).utcoffset(noon)
    return offset.total_seconds() if offset else 0


def start_times(segment: Segment, span_ns: int) -> NDArray[np.int64]:
    """Give rows of [from, until) with a valid book and ``span_ns`` to go before a halt, a break or the end."""
    tape = segment.tape
    quoted_from_ns, quoted_until_ns = tape.quoted_ns.T
    pauses_ns = np.sort(np.append(tape.halts_ns[:, 0], tape.breaks_ns[:, 0]))
    next_pause = np.searchsorted(pauses_ns, quoted_from_ns, "right")
    last_usable_ns = np.append(pauses_ns - 1, segment.until_ns)[next_pause]
    from_ns = np.maximum(quoted_from_ns, segment.from_ns)
    until_ns = np.minimum(quoted_until_ns, last_usable_ns - span_ns + 1)
    return np.asarray(np.column_stack([from_ns, until_ns])[from_ns < until_ns])


def can_start(segment: Segment, times_ns: NDArray[np.int64], span_ns: int) -> NDArray[np.bool_]:
    """Tell which of these times are among the :func:`start_times`."""
    return spans.holds(start_times(segment, span_ns), times_ns)
