"""Makes a feature from a table of timed values, which are joined to a tape as of the time when each was known."""

from __future__ import annotations

import hashlib
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.builder.conventions import DAY_NS, midnight_ns
from lob_gym.data.layout import NS
from lob_gym.errors import DataError, DataWarning, SettingError
from lob_gym.features.feature import Feature
from lob_gym.features.registry import feature
from lob_gym.tasks.slots import SLOT_BOUND

_MOST_SECONDS = 10**8
_FOREVER_NS = 2**62


class Pin(NamedTuple):
    """The hash of the rows of a table that were known before a time. Later rows may be added without changing it."""

    until_ns: int
    hash: str


@dataclass(frozen=True, eq=False)
class TimedValues:
    """A table, as the ``compute`` of its feature.

    Attributes:
        name: The feature's.
        rows: Rising nanoseconds since 1970, and the value that became known at each. They go by ticker, or stand under
            the empty name if they serve all tickers.
        directional: Whether a seller sees the values negated.
        max_age_ns: The time after which a value lapses.
        default: The value before the first row, and after one has lapsed.
    """

    name: str
    rows: Mapping[str, tuple[NDArray[np.int64], NDArray[np.float64]]]
    directional: bool
    max_age_ns: int
    default: float

    def __call__(self, tape: Tape, lookback: int) -> NDArray[np.float64]:
        """Give the latest value that was known at each of a tape's events."""
        rows = self.rows.get("") or self.rows.get(tape.info.ticker.upper())
        if rows is None:
            raise DataError(f"the table of {self.name} has no row for the ticker {tape.info.ticker}")
        known_ns, values = rows
        day_start_ns = _day_start_ns(tape, self.name)

        rows_by_day_end = np.searchsorted(known_ns, day_start_ns + DAY_NS)
        if not rows_by_day_end or day_start_ns - int(known_ns[rows_by_day_end - 1]) > self.max_age_ns:
            message = f"the table of {self.name} has no value for {tape.info.label}, so it is {self.default:g} there"
            warnings.warn(message, DataWarning, stacklevel=1)

        events_ns = day_start_ns + tape.events["time"]
        latest = np.searchsorted(known_ns, events_ns, "right") - 1
        is_current = (latest >= 0) & (events_ns - known_ns[latest] <= self.max_age_ns)
        return np.where(is_current, values[latest], self.default)

    def pin(self, until_ns: int) -> Pin:
        """Hash the settings, and the rows that were known before a time."""
        digest = hashlib.sha256(repr((self.directional, self.max_age_ns, self.default)).encode())
        for ticker, (known_ns, values) in sorted(self.rows.items()):
            count = np.searchsorted(known_ns, until_ns)
            if count:
                digest.update(f"{ticker} {count}".encode())
                digest.update(known_ns[:count].astype("<i8").tobytes())
                digest.update(values[:count].astype("<f4").tobytes())
        return Pin(until_ns, digest.hexdigest()[:16])


def _day_start_ns(tape: Tape, feature_name: str) -> int:
    """Give a tape's time zero, in nanoseconds since 1970."""
    if not tape.info.date:
        raise DataError(
            f"{tape.info.label} has no date, so the table of {feature_name} cannot be joined to it"
        )
    return midnight_ns(tape.info.date, tape.info.timezone)


def pins_of(features: Iterable[Feature], tapes: Sequence[Tape]) -> dict[str, Pin]:
    """Pin each feature that is a table, as far as these tapes can show it."""
    pins = {}
    for candidate in features:
        if isinstance(candidate.compute, TimedValues):
            last_ns = max(
                _day_start_ns(tape, candidate.name) + int(tape.events["time"][-1]) for tape in tapes
            )
            pins[candidate.name] = candidate.compute.pin(last_ns + 1)
    return pins


def changed_tables(pins: Mapping[str, Pin], features: Mapping[str, Feature]) -> Iterator[str]:
    """Yield a message for each pinned table that these features lack, or hold in another form."""
    for name, pinned in pins.items():
        table = features[name].compute if name in features else None
        if not isinstance(table, TimedValues) or table.pin(pinned.until_ns) != pinned:
            yield f"the table of {name} has changed"


def feature_from_table(
    name: str,
    table: Any,
    meaning: str = "",
    *,
    known_at: str = "known_at",
    value: str | None = None,
    timezone: str | None = None,
    delay: float = 0.0,
    max_age: float | None = None,
    default: float = 0.0,
    directional: bool = False,
) -> None:
    """Register a table of timed values as a feature. At each event it is the latest value that was known by then.

    Args:
        name: In capitals. The slot has the same name in lower case.
        table: A polars or pandas frame, a pandas series, or a Parquet or CSV file. With a ``ticker`` or ``symbol``
            column, each ticker gets its own rows. A row with no value is left out.
        meaning: What prompts and the reference say of the slot.
        known_at: The column of the times at which you could first have had each value.
        value: The column of values, if there are several.
        timezone: The zone of times that have none of their own, such as ``America/New_York``.
        delay: Seconds to add to each time, such as the length of a bar that is stamped with its start.
        max_age: Seconds after which a value lapses. By default none does.
        default: The feature's value before the first row, and after one has lapsed.
        directional: Whether it is positive when prices tend to rise. A seller then sees it negated.

    Raises:
        DataError: If the table is wrong or ambiguous. The message names the row and the column.
        SettingError: If the name is malformed or taken, or a number is out of range.

    Example:
        >>> import lob_gym
        >>> import polars as pl
        >>> news = pl.DataFrame({"known_at": ["2000-01-03 14:30:20Z"], "mood": [0.5]})
        >>> lob_gym.feature_from_table("NEWS_MOOD", news, "the mood of the latest headline")
        >>> tape = lob_gym.Synthetic(seconds=60).generate()
        >>> lob_gym.registered_features()["NEWS_MOOD"].column(tape, 10)[[0, -1], 0].tolist()
        [0.0, 0.5]
    """
    from lob_gym.data.timed import read_timed  # polars imports slowly

    _check_range("delay", delay, 0, _MOST_SECONDS)
    _check_range("max_age", max_age or 0, 0, _MOST_SECONDS)
    _check_range("default", default, -SLOT_BOUND, SLOT_BOUND)
    delay_ns = math.ceil(float(delay) * NS)
    max_age_ns = _FOREVER_NS if max_age is None else round(float(max_age) * NS)
    rows = read_timed(table, known_at, value, timezone, delay_ns, SLOT_BOUND)
    register = feature(
        name, meaning or "a value from outside the book", directional=directional, outside=True
    )
    register(TimedValues(name, rows, bool(directional), max_age_ns, float(default)))


def _check_range(setting: str, given: object, low: float, high: float) -> None:
    if not (isinstance(given, int | float | np.integer | np.floating) and low <= given <= high):
        raise SettingError(f"{setting} is {given!r}; it must be a number from {low:,g} to {high:,.0f}")
