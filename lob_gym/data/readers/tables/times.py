"""Reads a table's column of times, however it was saved, as nanoseconds since 1970 and the market's time zone."""

import datetime
import re
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import NEW_YORK
from lob_gym.data.io import timestamps
from lob_gym.data.io.blocks import Block

_ZONED_TIME = re.compile(r"T.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$")
_UTC_OFFSET = re.compile(r"(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?$")
_EARLIEST_NS = 6 * 10**17  # in 1989
_LATEST_NS = 4 * 10**18  # in 2096
_PROOF_ROWS = 20
"""So many times in a row do not fit a float32 by accident."""
_EXAMPLE = "a date and time such as 2025-01-02 09:30:00.123456-05:00, with the year first"


def read_times(block: Block, zone: str | None, column: str = "time") -> tuple[NDArray[np.int64], str]:
    """Read the times, which may be datetimes, text or numbers.

    Args:
        block: The rows.
        zone: The market's zone, if it is known. Times with no zone are taken to be in it, or else in UTC.
        column: The column of times.

    Returns:
        The times in nanoseconds since 1970, and the market's zone: the one given, or else the times' own.
    """
    cells = block.frame[column]
    own_zone = None
    if cells.dtype == pl.String:
        if _parse_numbers(cells[:1])[0] is None:
            cells, own_zone = _parse_text(block, column)
        else:
            cells = _parse_numbers(cells)
    if cells.dtype.is_numeric():
        return _read_epoch_numbers(block, column, cells), zone or "UTC"
    if not isinstance(cells.dtype, pl.Datetime):
        raise block.error(0, f"{column} is of type {cells.dtype}, not a datetime")
    own_zone = own_zone or cells.dtype.time_zone
    if own_zone is None:
        cells = cells.dt.replace_time_zone(zone or "UTC", ambiguous="null", non_existent="null")
        block.refuse(cells.is_null(), column, "which the clocks' change makes ambiguous; give it a time zone")
    times_ns = cells.dt.epoch("ns")
    block.refuse(~times_ns.fill_null(0).is_between(_EARLIEST_NS, _LATEST_NS), column, f"not {_EXAMPLE}")
    return times_ns.to_numpy(), zone or own_zone or "UTC"


def _read_epoch_numbers(block: Block, column: str, cells: pl.Series) -> NDArray[np.int64]:
    """Read numbers since 1970 whose size shows their unit. An archive can change its unit from one day on."""
    if cells.dtype.is_integer():
        cells = cells.cast(pl.Int64, strict=False)
    elif cells.dtype.is_float():
        cells = cells.cast(pl.Float64)
    approximate = cells.cast(pl.Float64).to_numpy()
    times_ns = np.zeros(len(cells), np.int64)
    for unit_ns in (1, 10**3, 10**6, 10**9):
        has_unit = (approximate > _EARLIEST_NS / unit_ns) & (approximate < _LATEST_NS / unit_ns)
        if has_unit.any():
            times_ns[has_unit] = _convert_to_ns(cells.filter(has_unit), unit_ns)
    block.refuse(times_ns == 0, column, f"not {_EXAMPLE}, nor seconds to nanoseconds since 1970")
    opening = approximate[:_PROOF_ROWS]
    if len(opening) == _PROOF_ROWS and (opening.astype(np.float32) == opening).all():
        raise block.error(0, f"{column} has been saved as float32, which holds it only to about two minutes")
    return times_ns


def _convert_to_ns(cells: pl.Series, unit_ns: int) -> NDArray[np.int64]:
    if cells.dtype.is_float() and unit_ns > 1:  # such a float holds microseconds, and noise beyond them
        microseconds = (cells * (unit_ns // 1000)).round().cast(pl.Int64)
        return (microseconds * 1000).to_numpy()
    return (cells * unit_ns).cast(pl.Int64).to_numpy()


def _parse_numbers(cells: pl.Series) -> pl.Series:
    """Parse text as decimals, which keep every digit. Anything else gives null."""
    return cells.str.strip_chars().cast(pl.Decimal(38, 9), strict=False)


def _parse_text(block: Block, column: str) -> tuple[pl.Series, str | None]:
    """Parse times that are spelled out. Return them with the zone that the first one suggests, if it has any."""
    first = timestamps.normalise(block.frame[column][:1])[0]
    zoned = bool(_ZONED_TIME.search(first))
    times = timestamps.parse_datetimes(block.frame[column], zoned)
    block.refuse(times.is_null(), column, f"not {_EXAMPLE}, and zoned or not as in the first row")
    if not zoned:
        return times, None
    time_of_day = first[len("2025-01-02T") :]
    return times, _guess_zone(times[0], _parse_utc_offset(time_of_day))


def _parse_utc_offset(time_of_day: str) -> datetime.timedelta:
    match = _UTC_OFFSET.search(time_of_day)
    if not match:
        return datetime.timedelta()
    offset = datetime.timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
    return -offset if match["sign"] == "-" else offset


def _guess_zone(time: datetime.datetime, offset: datetime.timedelta) -> str:
    """Find a zone that has this offset at this time, since text keeps an offset but not its zone."""
    hours = max(-12, min(round(offset.total_seconds() / 3600), 14))
    zones = "UTC", NEW_YORK, "Asia/Kolkata", f"Etc/GMT{-hours:+d}"  # such a name has the opposite sign
    return next((zone for zone in zones if time.astimezone(ZoneInfo(zone)).utcoffset() == offset), "UTC")
