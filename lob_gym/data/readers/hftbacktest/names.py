"""Reads the name of an event array. Nearly all are named as ``SYMBOL_DATE.npz`` or ``SYMBOL_DATE_eod.npz``."""

import re
from typing import NamedTuple

from lob_gym.data.file_names import UNNAMED, find_date, get_folder_name, split_at_date
from lob_gym.data.io.file import File

_ENDING = re.compile(r"\.np[yz]$", re.IGNORECASE)
_START_OF_DAY = re.compile(r"(?<![a-z])(sod|start|open)")
_END_OF_DAY = re.compile(r"(?<![a-z])(eod|end|last|clos)")
_REMARK = re.compile(
    r"^(sod|eod|snapshot|(?-i:data|raw|export|sample))([_ ]|$)"
    r"|[-_ .](sod|eod|snapshot|(start|end)([-_]?of[-_]?day)?|open(ing)?|clos(e|ing)|last|latest|initial"
    r"|utc|depth|book|mbo|l[123]"
    r"|data|raw|export|sample|copy|part[-_]?\d+)(?![a-z\d])",
    re.IGNORECASE,
)
"""A word that describes the file, and is no part of the ticker."""
_PART_NUMBER = re.compile(r"([-_ ]\(?\d+\)?)+$")
_CAPITALS = re.compile("[A-Z]{3}")
_PUNCTUATION = "-_ ."


class ArrayName(NamedTuple):
    """What an array's name says.

    Attributes:
        ticker: The ticker, in upper case.
        date: The ISO date, or an empty string.
        is_start_of_day: Whether it says that a snapshot is of the start of that date.
        is_end_of_day: Whether it says that a snapshot is of the end of that date.
    """

    ticker: str
    date: str
    is_start_of_day: bool
    is_end_of_day: bool


def read_name(file: File) -> ArrayName:
    """Read a file's name. The ticker stands before the date, unless only what follows the date is in capitals."""
    stem = _ENDING.sub("", file.stem)
    date = find_date(stem)
    before, after = split_at_date(stem)
    words = _list_ticker_words(before)
    has_capitals_before = any(map(str.isupper, words))
    has_capitals_after = bool(_CAPITALS.search(_REMARK.sub("", after)))
    follows_date = not words or (has_capitals_after and not has_capitals_before)
    if follows_date:
        words = _list_ticker_words(after)
    if not date:
        words = _PART_NUMBER.sub("", "_".join(words)).split("_")
    ticker = "_".join(words).upper()
    if not ticker or (follows_date and ticker.isdigit()):
        ticker = _guess_ticker_from_folders(file)

    remarks = stem
    for word in words:
        remarks = remarks.replace(word, "", 1)
    remarks = remarks.lower()
    return ArrayName(ticker, date, bool(_START_OF_DAY.search(remarks)), bool(_END_OF_DAY.search(remarks)))


def _list_ticker_words(text: str) -> list[str]:
    """List the words of a name that can be part of a ticker. Beside a word in capitals, plain words cannot."""
    text = _REMARK.sub("", text.strip(_PUNCTUATION))
    words = [word for word in re.split("[_ ]", text.strip(_PUNCTUATION)) if word]
    if any(map(str.isupper, words)):
        return [word for word in words if not word[1:].islower()]
    return words


def _guess_ticker_from_folders(file: File) -> str:
    """Take a folder's name in capitals, or else the name of the nearest folder, which keeps tickers apart."""
    names = []
    for folder in file.location.parents[:2]:
        before_date, _ = split_at_date(get_folder_name(folder))
        names.append("_".join(_list_ticker_words(before_date)))
    candidates = [name for name in names if name.isupper()] + [name for name in names if name]
    return candidates[0].upper() if candidates else UNNAMED
