"""A table's ``time`` column, however it was saved, as nanoseconds since 1970 and the market's time zone."""

import datetime
import re
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import NEW_YORK
from lob_gym.data.io import stamps
from lob_gym.data.io.rows import Block

_OFFSET = r"(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_FIRST_NS, _LAST_NS = 6 * 10**17, 4 * 10**18
_PROOF_ROWS = 20
"""So many times in a row do not fit a float32 by accident."""
_EXAMPLE = "a date and time such as 2025-01-02 09:30:00.123456-05:00, with the year first"


def read_times(block: Block, zone: str | None) -> tuple[NDArray[np.int64], str]:
    """The times, and their zone. Times with no zone of their own are taken to be in ``zone``, or else in UTC."""
    cells, own = block.frame["time"], None
    if cells.dtype == pl.String:
        cells, own = _parsed(block) if _numbers(cells[:1])[0] is None else (_numbers(cells), None)
    if cells.dtype.is_numeric():
        return _since_1970(block, cells), zone or "UTC"
    if isinstance(cells.dtype, pl.Datetime):
        own = own or cells.dtype.time_zone
        if own is None:
            cells = cells.dt.replace_time_zone(zone or "UTC", ambiguous="null", non_existent="null")
            block.refuse(
                cells.is_null(), "time", "which the clocks' change makes ambiguous; give it a time zone"
            )
        times = cells.dt.epoch("ns")
    else:
        raise block.error(0, f"time is of type {cells.dtype}, not a datetime")
    block.refuse(~times.fill_null(0).is_between(_FIRST_NS, _LAST_NS), "time", f"not {_EXAMPLE}")
    return times.to_numpy(), zone or own or "UTC"


def _since_1970(block: Block, cells: pl.Series) -> NDArray[np.int64]:
    """Nanoseconds, from numbers whose size shows their unit. An archive can change its unit from one day on."""
    if cells.dtype.is_integer():
        cells = cells.cast(pl.Int64, strict=False)
    elif cells.dtype.is_float():
        cells = cells.cast(pl.Float64)
    rough = cells.cast(pl.Float64).to_numpy()
    times = np.zeros(len(cells), np.int64)
    for unit_ns in (1, 10**3, 10**6, 10**9):
        fits = (rough > _FIRST_NS / unit_ns) & (rough < _LAST_NS / unit_ns)
        if fits.any():
            times[fits] = _in_nanoseconds(cells.filter(fits), unit_ns)
    block.refuse(times == 0, "time", f"not {_EXAMPLE}, nor seconds to nanoseconds since 1970")
    opening = rough[:_PROOF_ROWS]
    if len(opening) == _PROOF_ROWS and (opening.astype(np.float32) == opening).all():
        raise block.error(0, "time has been saved as float32, which holds it only to about two minutes")
    return times


def _in_nanoseconds(cells: pl.Series, unit_ns: int) -> NDArray[np.int64]:
    if cells.dtype.is_float() and unit_ns > 1:  # such a float holds microseconds, and noise beyond them
        return ((cells * (unit_ns // 1000)).round().cast(pl.Int64) * 1000).to_numpy()
    return (cells * unit_ns).cast(pl.Int64).to_numpy()


def _numbers(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().cast(pl.Decimal(38, 9), strict=False)


def _parsed(block: Block) -> tuple[pl.Series, str | None]:
    first = stamps.tidied(block.frame["time"][:1])[0]
    zoned = bool(re.search(rf"T.*{_OFFSET}", first))
    times = stamps.datetimes(block.frame["time"], zoned)
    block.refuse(times.is_null(), "time", f"not {_EXAMPLE}, and zoned or not as in the first row")
    if not zoned:
        return times, None
    offset = re.search(r"([+-])(\d\d):?(\d\d)?$", first[11:])
    minutes = int(offset[1] + "1") * (60 * int(offset[2]) + int(offset[3] or 0)) if offset else 0
    return times, _zone_of(times[0], datetime.timedelta(minutes=minutes))


def _zone_of(time: datetime.datetime, offset: datetime.timedelta) -> str:
    """Text keeps an offset but not its zone."""
    hours = round(offset.total_seconds() / 3600)
    zones = "UTC", NEW_YORK, "Asia/Kolkata", f"Etc/GMT{-max(-12, min(hours, 14)):+d}"
    return next((zone for zone in zones if time.astimezone(ZoneInfo(zone)).utcoffset() == offset), "UTC")
