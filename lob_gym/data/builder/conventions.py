"""What files leave unsaid: dates in names, trading hours, the tick, and whether times were rounded."""

import datetime
import math
import re
from pathlib import PurePath
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.errors import DataError

NASDAQ = "NASDAQ"
NEW_YORK = "America/New_York"
US_PRICE_SCALE = 10_000
US_TICK = 100
US_LOT = 100
US_OPEN_NS = 34_200 * NS
DAY_NS = 86_400 * NS
MAX_INT32 = 2**31 - 1

_ISO_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")
_WORD = re.compile(
    r"(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9]*(?:\.[A-Za-z](?![A-Za-z0-9])|-[A-Z](?![A-Za-z0-9]))?"
)
_NO_TICKER = re.compile(
    r"lobster|nasdaq|xnas|itch|sample(file)?|data|raw|export|copy|levels?|l\d+", re.IGNORECASE
)


def midnight_ns(date: str, timezone: str) -> int:
    return int(datetime.datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(timezone)).timestamp()) * NS


def date_in(name: str) -> str:
    """The first year-month-day date in a name, or an empty string."""
    for match in _ISO_DATE.finditer(name):
        if date := iso_date(int(match[1]), int(match[3]), int(match[4])):
            return date
    return ""


def around_date(name: str) -> tuple[str, str]:
    """The parts of a name before and after its first date. All of a name without a date is before it."""
    for match in _ISO_DATE.finditer(name):
        if date_in(match[0]):
            return name[: match.start()], name[match.end() :]
    return name, ""


def name_and_date(stem: str, location: PurePath) -> tuple[str, str]:
    """The ticker and the date in a file's stem, or else in the names of its two nearest folders.

    A word in capitals goes before any other. A folder in lower case counts only if it is next to a date's.
    """
    folders = [folder_name(folder) for folder in location.parents[:2]]
    own, *others = (
        [w for w in _WORD.findall(name) if not _NO_TICKER.fullmatch(w)] for name in (stem, *folders)
    )
    around = [word for words in others for word in words]
    beside_date = [
        word for word in around if word in folders and len(word) <= 5 and any(map(date_in, folders))
    ]
    words = [*filter(str.isupper, own), *own, *filter(str.isupper, around), *beside_date, "UNNAMED"]
    return words[0].upper(), next(filter(None, map(date_in, (stem, *folders))), "")


def folder_name(folder: PurePath) -> str:
    """The name of a folder or an archive. Only an archive loses its ending, so that ``BRK.B`` stays whole."""
    return folder.stem if folder.suffix.lower() in (".zip", ".7z") else folder.name


def iso_date(year: int, month: int, day: int) -> str:
    try:
        return datetime.date(year, month, day).isoformat()
    except ValueError:
        return ""


def us_close_ns(date: str) -> int:
    """16:00, or 13:00 on the eves of Independence Day and Christmas and the day after Thanksgiving."""
    early = False
    if date:
        day = datetime.date.fromisoformat(date)
        eve = (day.month, day.day) in ((7, 3), (12, 24)) and day.weekday() < 4
        early = eve or (day.month == 11 and day.weekday() == 4 and 23 <= day.day <= 29)
    return (13 if early else 16) * 3600 * NS


def overnight_hours_ns(date: str) -> tuple[int, int]:
    """20:00 to 04:00 in New York, as times after the midnight in UTC of the date on which they end."""
    behind_ns = midnight_ns(date, NEW_YORK) - midnight_ns(date, "UTC")
    return behind_ns - 4 * 3600 * NS, behind_ns + 4 * 3600 * NS


def time_step_ns(times: NDArray[np.int64]) -> int:
    """The largest power of ten, up to a second, that divides every time."""
    step = 1
    while step < NS and not (times[:1000] % (10 * step)).any() and not (times % (10 * step)).any():
        step *= 10
    return step


def refuse_rounded_times(
    where: object, times: NDArray[np.int64], is_add: NDArray[np.bool_], milliseconds: bool = True
) -> None:
    """Feeds stamp nanoseconds, or in early years milliseconds. Spreadsheets keep five decimals or so.

    On other grids, the sign of rounding is that separate orders have come to share a time.
    """
    step_ns = time_step_ns(times)
    if step_ns == 1 or (milliseconds and step_ns == 1_000_000) or len(times) < 50:
        return
    merged = np.count_nonzero(is_add[:-1] & (times[1:] == times[:-1]))
    if step_ns in (10_000, 100_000) or merged >= 0.01 * len(times):
        decimals = 9 - round(math.log10(step_ns))
        raise DataError(
            f"{where}: times have been rounded to {decimals} decimals, as a spreadsheet does on saving; "
            "use the original file"
        )
