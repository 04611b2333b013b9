"""Supplies what files leave unsaid: time zones, US hours and units, and how finely times are stamped."""

import datetime
import math
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.errors import DataError, SettingError

NASDAQ = "NASDAQ"
NEW_YORK = "America/New_York"
US_PRICE_SCALE = 10_000
US_TICK = 100
"""One cent, at ``US_PRICE_SCALE``."""
US_OPEN_NS = 34_200 * NS
HOUR_NS = 3600 * NS
DAY_NS = 86_400 * NS
MAX_INT32 = 2**31 - 1

_THURSDAY = 3
_FRIDAY = 4


def check_timezone(timezone: str | None) -> None:
    """Refuse a ``timezone`` setting that is given, but names no time zone."""
    if timezone is not None and timezone not in available_timezones():
        raise SettingError(f"timezone is {timezone!r}; it must be a name such as Europe/London")


def midnight_ns(date: str, timezone: str) -> int:
    """Return the start of an ISO date in a time zone, in nanoseconds since 1970."""
    midnight = datetime.datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(timezone))
    return int(midnight.timestamp()) * NS


def day_start_ns(time_ns: int, timezone: str) -> int:
    """Return the start of the day, in a time zone, that holds a time. Both are in nanoseconds since 1970."""
    local = datetime.datetime.fromtimestamp(time_ns // NS, ZoneInfo(timezone))
    return midnight_ns(local.date().isoformat(), timezone)


def find_us_hours_ns(date: str) -> tuple[int, int]:
    """Return the open and the close of US stocks on a date, which may be empty.

    They close at 16:00, or at 13:00 on the eves of Independence Day and Christmas and the day after Thanksgiving.
    """
    closes_early = False
    if date:
        day = datetime.date.fromisoformat(date)
        is_holiday_eve = (day.month, day.day) in ((7, 3), (12, 24)) and day.weekday() <= _THURSDAY
        is_after_thanksgiving = day.month == 11 and day.weekday() == _FRIDAY and 23 <= day.day <= 29
        closes_early = is_holiday_eve or is_after_thanksgiving
    return US_OPEN_NS, (13 if closes_early else 16) * HOUR_NS


def find_overnight_hours_ns(date: str) -> tuple[int, int]:
    """Return 20:00 and 04:00 in New York, as times after the midnight in UTC of the date on which they end."""
    new_york_midnight_ns = midnight_ns(date, NEW_YORK) - midnight_ns(date, "UTC")
    return new_york_midnight_ns - 4 * HOUR_NS, new_york_midnight_ns + 4 * HOUR_NS


def find_time_step_ns(times_ns: NDArray[np.int64]) -> int:
    """Find the largest power of ten, up to a second, that divides every time."""
    step_ns = 1
    while step_ns < NS:
        coarser_ns = 10 * step_ns
        # The first times usually settle it, which spares a scan of them all.
        if (times_ns[:1000] % coarser_ns).any() or (times_ns % coarser_ns).any():
            break
        step_ns = coarser_ns
    return step_ns


def refuse_rounded_times(
    file: object, times_ns: NDArray[np.int64], is_add: NDArray[np.bool_], allow_milliseconds: bool = True
) -> None:
    """Refuse a file whose times have been rounded.

    Feeds stamp nanoseconds, or in early years milliseconds, and spreadsheets keep four or five decimals. On any other
    grid, the sign of rounding is that separate orders have come to share a time.
    """
    step_ns = find_time_step_ns(times_ns)
    if step_ns == 1 or (allow_milliseconds and step_ns == 1_000_000) or len(times_ns) < 50:
        return
    merged_adds = np.count_nonzero(is_add[:-1] & (times_ns[1:] == times_ns[:-1]))
    if step_ns in (10_000, 100_000) or merged_adds >= 0.01 * len(times_ns):
        decimals = 9 - round(math.log10(step_ns))
        raise DataError(
            f"{file}: times have been rounded to {decimals} decimals, as a spreadsheet does on saving; "
            "use the original file"
        )
