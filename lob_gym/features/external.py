"""A table of timed values as a feature, joined as of the time at which each value was known."""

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
from lob_gym.features.registry import Feature, feature
from lob_gym.tasks.slots import SLOT_BOUND

_MOST_SECONDS = 10**8


class Pin(NamedTuple):
    """The hash of a table's rows that were known before a time. Later rows may be added."""

    until_ns: int
    hash: str


@dataclass(frozen=True, eq=False)
class TimedValues:
    """A feature's ``compute``."""

    name: str
    rows: Mapping[str, tuple[NDArray[np.int64], NDArray[np.float64]]]
    """By ticker, or under the empty name for all: rising nanoseconds since 1970, and the values known then."""
    directional: bool
    max_age_ns: int
    default: float

    def __call__(self, tape: Tape, lookback: int) -> NDArray[np.float64]:
        if (rows := self.rows.get("") or self.rows.get(tape.info.ticker.upper())) is None:
            raise DataError(f"the table of {self.name} has no row for the ticker {tape.info.ticker}")
        (times, values), midnight = rows, _midnight_ns(tape, self.name)
        today = np.searchsorted(times, midnight + DAY_NS)
        if not today or midnight - int(times[today - 1]) > self.max_age_ns:
            message = f"the table of {self.name} has no value for {tape.info.label}, so it is {self.default:g} there"
            warnings.warn(message, DataWarning, stacklevel=1)
        now = midnight + tape.events["time"]
        latest = np.searchsorted(times, now, "right") - 1
        return np.where(
            (latest >= 0) & (now - times[latest] <= self.max_age_ns), values[latest], self.default
        )

    def pin(self, until_ns: int) -> Pin:
        digest = hashlib.sha256(repr((self.directional, self.max_age_ns, self.default)).encode())
        for ticker, (times, values) in sorted(self.rows.items()):
            if count := np.searchsorted(times, until_ns):
                digest.update(f"{ticker} {count}".encode())
                digest.update(times[:count].astype("<i8").tobytes() + values[:count].astype("<f4").tobytes())
        return Pin(until_ns, digest.hexdigest()[:16])


def _midnight_ns(tape: Tape, name: str) -> int:
    if not tape.info.date:
        raise DataError(f"{tape.info.label} has no date, so the table of {name} cannot be joined to it")
    return midnight_ns(tape.info.date, tape.info.timezone)


def pins_of(features: Iterable[Feature], tapes: Sequence[Tape]) -> dict[str, Pin]:
    """For each feature that is a table: the hash of all that these tapes can show of it."""
    return {
        one.name: one.compute.pin(
            max(_midnight_ns(tape, one.name) + int(tape.events["time"][-1]) + 1 for tape in tapes)
        )
        for one in features
        if isinstance(one.compute, TimedValues)
    }


def changed_tables(pins: Mapping[str, Pin], features: Mapping[str, Feature]) -> Iterator[str]:
    """Each pinned table that these features hold in another form."""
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
        name: in capitals. The slot has the same name in lower case.
        table: a polars or pandas frame, a pandas series, or a Parquet or CSV file. With a ``ticker`` or ``symbol``
            column, each ticker gets its own rows. A row with no value is left out.
        meaning: for prompts and the reference.
        known_at: the column of the times at which you could first have had each value.
        value: the column of values, if there are several.
        timezone: that of times which have none of their own, such as ``America/New_York``.
        delay: seconds to add to each time, such as the length of a bar that is stamped with its start.
        max_age: seconds after which a value lapses.
        default: before the first value, and after one has lapsed.
        directional: whether it is positive when prices tend to rise; a seller then sees it negated.

    Raises:
        DataError: that names the row and the column at fault.
    """
    from lob_gym.data.timed import read_timed  # polars imports slowly

    limits = {
        "delay": (delay, 0, _MOST_SECONDS),
        "max_age": (max_age or 0, 0, _MOST_SECONDS),
        "default": (default, -SLOT_BOUND, SLOT_BOUND),
    }
    for setting, (given, low, high) in limits.items():
        if not (isinstance(given, int | float | np.integer | np.floating) and low <= given <= high):
            raise SettingError(f"{setting} is {given!r}; it must be a number from {low:,g} to {high:,.0f}")
    rows = read_timed(table, known_at, value, timezone, math.ceil(float(delay) * NS), SLOT_BOUND)
    max_age_ns = 2**62 if max_age is None else round(float(max_age) * NS)
    values = TimedValues(name, rows, bool(directional), max_age_ns, float(default))
    feature(name, meaning or "a value from outside the book", directional=directional, outside=True)(values)
