"""Reads tickers and dates from the names of files and folders, for formats whose content does not state them."""

import datetime
import re
from pathlib import PurePath

UNNAMED = "UNNAMED"
"""The ticker of data whose names show none."""
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")
_WORD = re.compile(
    r"(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9]*(?:\.[A-Za-z](?![A-Za-z0-9])|-[A-Z](?![A-Za-z0-9]))?"
)
"""A word, with any share class, as in ``BRK.B`` or ``BF-B``."""
_NOT_A_TICKER = re.compile(
    r"lobster|nasdaq|xnas|itch|sample(file)?|data|raw|export|copy|levels?|l\d+", re.IGNORECASE
)


def format_date(year: int, month: int, day: int) -> str:
    """Write an ISO date, or return an empty string if there is no such day."""
    try:
        return datetime.date(year, month, day).isoformat()
    except ValueError:
        return ""


def find_date(name: str) -> str:
    """Return the first year-month-day date in a name as an ISO date, or an empty string."""
    for match in _DATE.finditer(name):
        date = format_date(int(match[1]), int(match[3]), int(match[4]))
        if date:
            return date
    return ""


def split_at_date(name: str) -> tuple[str, str]:
    """Return the parts of a name before and after its first date. All of a name without a date is before it."""
    for match in _DATE.finditer(name):
        if find_date(match[0]):
            return name[: match.start()], name[match.end() :]
    return name, ""


def get_folder_name(folder: PurePath) -> str:
    """Return the name of a folder or an archive. Only an archive loses its ending, so that ``BRK.B`` stays whole."""
    return folder.stem if folder.suffix.lower() in (".zip", ".7z") else folder.name


def guess_ticker_and_date(stem: str, location: PurePath) -> tuple[str, str]:
    """Find the ticker and the date in a file's stem, or else in the names of its two nearest folders.

    A word in capitals goes before any other. A folder in lower case counts only if one of the two folders has a date.
    """
    folders = [get_folder_name(folder) for folder in location.parents[:2]]
    stem_words = _list_possible_tickers(stem)
    folder_words = [word for folder in folders for word in _list_possible_tickers(folder)]
    tickers = [word for word in stem_words if word.isupper()]
    tickers += stem_words
    tickers += [word for word in folder_words if word.isupper()]
    if any(find_date(folder) for folder in folders):
        tickers += [word for word in folder_words if word in folders and len(word) <= 5]
    ticker = tickers[0].upper() if tickers else UNNAMED
    dates = (find_date(name) for name in (stem, *folders))
    return ticker, next(filter(None, dates), "")


def _list_possible_tickers(name: str) -> list[str]:
    return [word for word in _WORD.findall(name) if not _NOT_A_TICKER.fullmatch(word)]
