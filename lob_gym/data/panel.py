"""Datasets over which one policy is sought for several instruments."""

from __future__ import annotations

import functools
from collections.abc import Collection

from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.clock import TradingClock
from lob_gym.data.dataset import Data, Dataset, Segment, Split
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError, SettingError

_TRAIN_SHARE = 5 / 7
"""Of the time before the test. It is the usual 50 to 20."""
_LISTED_TICKERS = 20


class Panel(Dataset):
    """A dataset whose tickers count alike in every mean, and share a forecast that is free of their scales."""


class Holdout(Panel):
    """A panel that is tested on some tickers, and trained and validated on the others.

    The test split is the one that the held-out tickers would have alone. Tickers move together, so the others are
    read only until it begins.

    Args:
        data: As for :class:`Dataset`.
        days: How many of the held-out tickers' dates come before their test, as train and validation dates.
        tickers: Those to hold out, in any letter case.

    Attributes:
        tickers: The held-out tickers, as their tapes spell them.

    Raises:
        SettingError: If the data lacks one of ``tickers``, or has no other.
    """

    def __init__(self, data: Data, days: tuple[int, int] | None, tickers: Collection[str]) -> None:
        super().__init__(data)
        present = {source.ticker.upper(): source.ticker for source in self.sources}
        for ticker in tickers:
            if ticker.upper() not in present:
                named = ", ".join(sorted(present.values())[:_LISTED_TICKERS])
                raise SettingError(f"holdout_tickers names {ticker!r:.40}, and the data has {named}")
        self.tickers = tuple(sorted({present[ticker.upper()] for ticker in tickers}))
        if len(self.tickers) == len(present):
            raise SettingError(
                "holdout_tickers names every ticker of the data, which leaves none to search on"
            )
        self.days = days

    @property
    def _arguments(self) -> tuple[object, ...]:
        return self.sources, self.days, self.tickers

    @functools.cached_property
    def _held_out(self) -> Panel:
        sources = [source for source in self.sources if source.ticker in self.tickers]
        return self.share_tapes_with(Panel(sources, self.days))

    def owner_of(self, split: Split) -> Dataset:
        """Give the held-out tickers' own dataset for the test, and this one for any other split."""
        return self._held_out if split == "test" else self

    def segments(self, split: Split) -> list[Segment]:
        """List a split's share of each tape, as :meth:`Dataset.segments` does."""
        if split == "test":
            segments = self._held_out.segments(split)
            self.refuse_copies({segment.tape.info.date for segment in segments})
            return segments
        if split == "validation":
            self.refuse_copies({segment.tape.info.date for segment in self._searched[split]})
        if split in ("train", "validation"):
            return list(self._searched[split])
        return self.part(self.sources).segments(split)

    @functools.cached_property
    def _searched(self) -> dict[str, list[Segment]]:
        """The train and the validation split, which are cut by trading time."""
        before_test = self._list_before_test()
        clock = TradingClock(segment.hours for segment in before_test)
        splits: dict[str, list[Segment]] = {"train": [], "validation": []}
        for segment in before_test:
            tape = segment.tape
            cut_ns = clock.time_ns(tape.info.date, round(clock.total_ns * _TRAIN_SHARE))
            splits["train"] += _cut(tape, segment.from_ns, min(cut_ns - 1, segment.until_ns))
            splits["validation"] += _cut(tape, max(cut_ns, segment.from_ns), segment.until_ns)
        return splits

    def _list_before_test(self) -> list[Segment]:
        """List the other tickers' data until the test begins, by the world's clock."""
        tested = self._held_out.segments("test")
        begins_ns = min(_midnight_ns(segment.tape) + segment.from_ns for segment in tested)
        segments = []
        for number, source in enumerate(self.sources):
            if source.ticker not in self.tickers:
                tape = self[number]
                from_ns, until_ns = tape.span_ns
                segments += _cut(tape, from_ns, min(until_ns, begins_ns - _midnight_ns(tape) - 1))
        if not segments:
            raise DataError(
                f"the test of {', '.join(self.tickers)} begins on {tested[0].tape.info.date}, and no other ticker has "
                "data before then; tickers move together, so the search may read only earlier times"
            )
        return segments


def _midnight_ns(tape: Tape) -> int:
    return midnight_ns(tape.info.date, tape.info.timezone)


def _cut(tape: Tape, from_ns: int, until_ns: int) -> list[Segment]:
    """Make a list of the one segment between two times, or an empty list if they leave no time."""
    return [Segment(tape.until(until_ns), from_ns, until_ns)] if from_ns <= until_ns else []
