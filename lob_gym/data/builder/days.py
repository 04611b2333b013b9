"""Defines how a reader names a day of an instrument and what it states about it, and splits times into dates."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import NS
from lob_gym.errors import DataError


class Day(NamedTuple):
    """One instrument on one day at one venue. Days sort in time order for each instrument.

    A day's ``repr`` is part of its tape's cache key, so renaming the class or a field would orphan stored tapes.
    """

    venue: str
    ticker: str
    date: str


class EmptyDayError(DataError):
    """A day is sound, but has nothing to replay."""


@dataclass(frozen=True)
class Instrument:
    """What a source states about its records. Whatever it leaves at ``None`` is inferred, except for ``depth``.

    Attributes:
        timezone: The zone whose midnight the times are counted from.
        depth: How many levels its snapshots or quotes show, or ``None`` for a whole book.
        continuous: Whether the market never closes.
        consolidated: Whether the quotes are of several venues.
        own_trades: Whether, on consolidated quotes, each ``TRADE`` is known to be of the venue that made the quote.
        tick: The step of prices, in the instrument's own units.
        size_step: The step of sizes, in the instrument's own units.
        multiplier: The currency value of one point of price on one unit.
        by_contract: Whether sizes count contracts, so that without a ``multiplier`` their value is unknown.
        inverse: Whether a contract is worth ``multiplier`` in currency at any price.
        hours_ns: The open and the close, in nanoseconds after midnight.
        sample_ns: The time between the book's samples, or 0 if it shows every change.
        max_unknown_share: The share of records that may name an order which was never added, in a feed with no
            snapshot.
    """

    timezone: str = "UTC"
    depth: int | None = None
    continuous: bool | None = None
    consolidated: bool = False
    own_trades: bool = False
    tick: float | None = None
    size_step: float | None = None
    multiplier: float | None = None
    by_contract: bool = False
    inverse: bool = False
    hours_ns: tuple[int, int] | None = None
    sample_ns: int | None = None
    max_unknown_share: float = 0.25


def split_by_date(utc_ns: NDArray[np.int64], timezone: str) -> Iterator[tuple[str, Any, int]]:
    """Yield each local date among some times since 1970, with an index of its rows and the time of its midnight."""
    if not len(utc_ns):
        return
    first_ns = int(utc_ns.min())
    last_ns = int(utc_ns.max())
    time_ns = first_ns
    while time_ns <= last_ns:
        date = datetime.datetime.fromtimestamp(time_ns // NS, ZoneInfo(timezone)).date()
        start_ns = midnight_ns(str(date), timezone)
        end_ns = midnight_ns(str(date + datetime.timedelta(1)), timezone)
        if time_ns == first_ns and last_ns < end_ns:  # the usual case, in which a slice spares a copy
            yield str(date), slice(None), start_ns
            return
        yield str(date), np.flatnonzero((utc_ns >= start_ns) & (utc_ns < end_ns)), start_ns
        time_ns = int(utc_ns[utc_ns >= end_ns].min(initial=last_ns + 1))
