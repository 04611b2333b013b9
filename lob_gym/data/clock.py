"""Measures trading time, on a clock that stands still during halts and breaks, and between one date and the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data import spans


class Hours(NamedTuple):
    """A stretch of time on one tape.

    Attributes:
        date: The tape's date.
        from_ns: The start of the stretch, in nanoseconds after midnight.
        until_ns: The end of the stretch, which is not part of it.
        halts_ns: The tape's halts, as rows of [from, until).
        breaks_ns: The tape's breaks, as rows of [from, until).
    """

    date: str
    from_ns: int
    until_ns: int
    halts_ns: NDArray[np.int64]
    breaks_ns: NDArray[np.int64]

    @classmethod
    def of(cls, tape: Any, from_ns: int, until_ns: int) -> Hours:
        """Take a stretch of a ``Tape``, which cannot be named here as it imports this module."""
        return cls(tape.info.date, from_ns, until_ns, tape.halts_ns, tape.breaks_ns)

    def pauses_ns(self) -> NDArray[np.int64]:
        """Give rows of [from, until) for the halts and breaks within the stretch, in order and with no overlap."""
        rows = np.clip(spans.union(self.halts_ns, self.breaks_ns), self.from_ns, self.until_ns)
        return rows[rows[:, 0] < rows[:, 1]]

    def trading_ns(self) -> int:
        """Measure the stretch, without its halts and breaks."""
        return max(0, self.until_ns - self.from_ns) - int(np.diff(self.pauses_ns()).sum())


class TradingClock:
    """Counts the trading time of some tapes, with their dates laid end to end.

    A date runs from the first of its stretches to the end of the last. Its tapes share the clock, which stops only
    while one of them is in a halt or a break and no other is trading.

    Args:
        stretches: The part of each tape that the clock covers.

    Attributes:
        total_ns: The trading time of all the dates.
    """

    def __init__(self, stretches: Iterable[Hours]) -> None:
        by_date = defaultdict(list)
        for stretch in stretches:
            by_date[stretch.date].append(stretch)
        # An offset is a place among the dates laid end to end, with their pauses still in them.
        self._origins_ns: dict[str, int] = {}
        offset_ns = 0
        pauses = [np.zeros((1, 2), np.int64)]  # an empty one, so that every offset has a pause to go by
        for date, day in sorted(by_date.items()):
            first_ns = min(stretch.from_ns for stretch in day)
            last_ns = max(stretch.until_ns for stretch in day)
            self._origins_ns[date] = first_ns - offset_ns
            pauses.append(_find_shared_pauses(day) - self._origins_ns[date])
            offset_ns += max(0, last_ns - first_ns)
        self._pauses_ns = np.concatenate(pauses)
        self._paused_ns = np.cumsum(np.diff(self._pauses_ns).ravel())
        """The length of each pause and of all before it."""
        self.total_ns = offset_ns - int(self._paused_ns[-1])

    def elapsed_ns(self, dates: Sequence[str], numbers: ArrayLike, times_ns: ArrayLike) -> NDArray[np.int64]:
        """Measure the trading time that has passed by each of some moments.

        Args:
            dates: The date of each tape. One that the clock does not cover must have no moments.
            numbers: Each moment's tape, as an index into ``dates``.
            times_ns: Each moment's time on its tape.
        """
        origins_ns = np.array([self._origins_ns.get(date, 0) for date in dates], np.int64)
        offsets_ns = np.asarray(times_ns) - origins_ns[np.asarray(numbers)]
        latest_pauses = np.searchsorted(self._pauses_ns[1:, 0], offsets_ns, "right")
        # A moment within a pause counts as the end of that pause.
        offsets_ns = np.maximum(offsets_ns, self._pauses_ns[latest_pauses, 1])
        return np.asarray(offsets_ns - self._paused_ns[latest_pauses])

    def time_ns(self, date: str, elapsed_ns: int) -> int:
        """Find the first time at which so much trading time has passed, as a time on one date's tapes.

        It lies before that date's hours, or after them, if the moment falls on another date.
        """
        elapsed_at_pauses_ns = self._pauses_ns[1:, 1] - self._paused_ns[1:]
        pauses_passed = np.searchsorted(elapsed_at_pauses_ns, elapsed_ns)
        return self._origins_ns[date] + elapsed_ns + int(self._paused_ns[pauses_passed])


def _find_shared_pauses(day: Sequence[Hours]) -> NDArray[np.int64]:
    """Give rows of [from, until) in which some tape is paused, and so is every other that covers that time."""
    pauses = [stretch.pauses_ns() for stretch in day]
    trading = []
    for stretch, pauses_ns in zip(day, pauses, strict=True):
        whole_ns = np.array([[stretch.from_ns, max(stretch.from_ns, stretch.until_ns)]])
        trading.append(spans.without(whole_ns, pauses_ns))
    return spans.without(spans.union(*pauses), spans.union(*trading))
