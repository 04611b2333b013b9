"""A latency as a task states it: a constant, a range, a table of measured values, or a file's own receive times."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import NS

Latency: TypeAlias = float | tuple[float, ...]
"""Seconds: one number, a least and a most, or three or more measured values in rising order."""
RECORDED: Final = "recorded"
FeedLatency: TypeAlias = Latency | Literal["recorded"]

LONGEST_SECONDS = 86_400
MOST_VALUES = 1000
"""A longer table is kept as this many of its quantiles, so that a task stays small enough to store."""
_FORMS = "Input should be seconds: a number, a least and a most, or a table of measured values"


def check_latency(value: Any) -> Latency:
    """Give a user's latency its one form. Text is the path of a table of measured values.

    Raises:
        ValueError: If it is none of the forms, or is out of range.
    """
    if isinstance(value, str | os.PathLike):
        value = _read_table(value, is_feed=False)
    if isinstance(value, bool | bytes):
        raise ValueError(_FORMS)
    seconds = np.asarray(value)
    if seconds.ndim == 2 and seconds.shape[1] == 1:  # a frame of one column
        seconds = seconds[:, 0]
    if seconds.dtype.kind not in "iuf" or seconds.ndim > 1 or not seconds.size:
        raise ValueError(_FORMS)
    seconds = np.atleast_1d(seconds).astype(np.float64)
    if not ((seconds >= 0) & (seconds <= LONGEST_SECONDS)).all():
        raise ValueError(f"Input should be from 0 to {LONGEST_SECONDS} seconds")
    if seconds.min() == seconds.max():
        return float(seconds[0])
    if len(seconds) == 2 and seconds[0] > seconds[1]:
        raise ValueError("Input should have the least first")
    if len(seconds) > MOST_VALUES:
        seconds = np.quantile(seconds, (np.arange(MOST_VALUES) + 0.5) / MOST_VALUES, method="higher")
    return tuple(sorted(seconds.tolist()))


def check_feed_latency(value: Any) -> FeedLatency:
    """Do as :func:`check_latency` does, but allow ``recorded`` too."""
    if isinstance(value, str) and value.strip().lower() == RECORDED:
        return RECORDED
    if isinstance(value, str | os.PathLike):
        value = _read_table(value, is_feed=True)
    return check_latency(value)


def _read_table(name: str | os.PathLike[str], is_feed: bool) -> NDArray[np.float64]:
    """Read a file of measured values, in seconds."""
    path = Path(name).expanduser()
    if not path.is_file():
        if str(name).strip().lower() == RECORDED:
            raise ValueError("Input cannot be recorded: a file's receive times give only feed_latency")
        others = f", the word {RECORDED}," if is_feed else ""
        raise ValueError(
            f"Input should be seconds as a number{others} or the path of a table of measured values, and there is "
            "no such file"
        )
    from lob_gym.data.readers.latencies import read_latencies  # polars imports slowly

    seconds = read_latencies(path, is_feed)
    # Two values alone would stand for a range. Twice each, they are a table with the same odds.
    return np.repeat(seconds, 2) if len(seconds) == 2 else seconds


@dataclass(frozen=True)
class Delays:
    """The distribution of a latency, from which the simulator draws.

    Attributes:
        seconds: One constant; or two, between which draws are uniform; or more, which are equally likely.
    """

    seconds: tuple[float, ...]

    @classmethod
    def of(cls, latency: Latency) -> Delays:
        """Give the distribution of a checked latency."""
        return cls(tuple(latency) if isinstance(latency, Iterable) else (latency,))

    @property
    def least(self) -> float:
        """The shortest that can be drawn, in seconds."""
        return self.seconds[0]

    @property
    def most(self) -> float:
        """The longest that can be drawn, in seconds."""
        return self.seconds[-1]

    @property
    def mean(self) -> float:
        """The mean, in seconds."""
        return float(np.mean(self.seconds))

    @property
    def values_ns(self) -> NDArray[np.int64]:
        """The same as :attr:`seconds`, in whole nanoseconds."""
        return np.array([round(seconds * NS) for seconds in self.seconds], np.int64)

    def __str__(self) -> str:
        if len(self.seconds) == 1:
            return f"{self.least * 1000:g} ms"
        if len(self.seconds) == 2:
            return f"{self.least * 1000:g} to {self.most * 1000:g} ms"
        return f"{self.mean * 1000:.3g} ms on average, as measured"


def format_latency(latency: FeedLatency) -> str:
    """Write a latency for a reader, as in ``10 to 50 ms``."""
    return "as recorded" if isinstance(latency, str) else str(Delays.of(latency))
