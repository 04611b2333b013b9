"""What the name of an array says. Nearly all are named as ``SYMBOL_DATE.npz`` or ``SYMBOL_DATE_eod.npz``."""

import re
from typing import NamedTuple

from lob_gym.data.builder.conventions import around_date, date_in, folder_name
from lob_gym.data.io.file import File

_ENDING = re.compile(r"\.np[yz]$", re.IGNORECASE)
_START = re.compile(r"(?<![a-z])(sod|start|open)")
_END = re.compile(r"(?<![a-z])(eod|end|last|clos)")
_REMARK = re.compile(
    r"^(sod|eod|snapshot|(?-i:data|raw|export|sample))([_ ]|$)"
    r"|[-_ .](sod|eod|snapshot|(start|end)([-_]?of[-_]?day)?|open(ing)?|clos(e|ing)|last|latest|initial"
    r"|utc|depth|book|mbo|l[123]"
    r"|data|raw|export|sample|copy|part[-_]?\d+)(?![a-z\d])",
    re.IGNORECASE,
)
_PART = re.compile(r"([-_ ]\(?\d+\)?)+$")
_CAPITALS = re.compile("[A-Z]{3}")
_MARKS = "-_ ."


class Name(NamedTuple):
    ticker: str
    date: str
    at_start: bool
    """Whether it says that a snapshot is of the start of that date."""
    at_end: bool


def read_name(file: File) -> Name:
    """The ticker is what stands before the date, unless only what follows the date is in capitals."""
    stem = _ENDING.sub("", file.stem)
    before, after = around_date(stem)
    words = _ticker_words(before)
    follows = not words or (
        not any(map(str.isupper, words)) and bool(_CAPITALS.search(_REMARK.sub("", after)))
    )
    if follows:
        words = _ticker_words(after)
    if not date_in(stem):
        words = _PART.sub("", "_".join(words)).split("_")
    remarks = stem
    for word in words:
        remarks = remarks.replace(word, "", 1)
    ticker = "_".join(words).upper()
    if not ticker or (follows and ticker.isdigit()):
        ticker = _ticker_of_folder(file)
    remarks = remarks.lower()
    return Name(ticker, date_in(stem), bool(_START.search(remarks)), bool(_END.search(remarks)))


def _ticker_words(text: str) -> list[str]:
    """The words of a name that can be a ticker's. Beside one in capitals, plain words are not."""
    text = _REMARK.sub("", text.strip(_MARKS))
    words = [word for word in re.split("[_ ]", text.strip(_MARKS)) if word]
    if any(map(str.isupper, words)):
        return [word for word in words if not word[1:].islower()]
    return words


def _ticker_of_folder(file: File) -> str:
    """A folder's name in capitals goes first, and then that of the file's own folder, which keeps tickers apart."""
    names = []
    for folder in file.location.parents[:2]:
        words = _ticker_words(around_date(folder_name(folder))[0])
        names.append("_".join(words))
    return next(filter(None, [*filter(str.isupper, names), *names]), "UNNAMED").upper()
