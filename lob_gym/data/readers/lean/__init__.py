"""QuantConnect Lean's tick files of US stocks: the best quotes of all exchanges, and trades."""

import re
from collections import defaultdict
from pathlib import Path

from lob_gym.data.builder.conventions import date_in, folder_name
from lob_gym.data.feeds import Feed, Reader, read_by
from lob_gym.data.formats import Format, Found, Group, UnreadableError, paired
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table

_TICKS = re.compile(r"(\d{8})_(?:(.+)_)?(quote|trade)(?(2)_tick)", re.IGNORECASE)
_OTHER = re.compile(r"\d{8}_.+_(tick|second|minute)_(quote|trade)(_.*)?")


def _named(file: File) -> str:
    match = _TICKS.fullmatch(file.stem)
    if not (match and date_in(match[1])):
        return ""
    folders = map(folder_name, file.location.parents)
    ticker = match[2] or next((name for name in folders if not _TICKS.fullmatch(name)), "")
    return f"{match[3].lower()}s {date_in(match[1])} {ticker.upper() or 'UNNAMED'}"


def _recognise(file: File, head: bytes, table: Table | None) -> str:
    if _OTHER.fullmatch(file.stem):
        raise UnreadableError("of Lean's files, only the ticks of US stocks are read")
    return ""


def _group(found: list[Found]) -> list[Group]:
    days: defaultdict[tuple[Path, str], list[Found]] = defaultdict(list)
    for item in found:
        days[item.file.path.parent, item.role.partition(" ")[2]].append(item)
    return [paired(files, "quotes", day.partition(" ")[2]) for (_, day), files in days.items()]


def _reader(feed: Feed) -> Reader:
    from lob_gym.data.readers.lean.decode import LeanReader

    return LeanReader(feed)


FORMAT = Format("Lean ticks", _recognise, read_by(_reader), _group, _named)
