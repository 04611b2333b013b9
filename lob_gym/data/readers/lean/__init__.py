"""Recognises QuantConnect Lean's tick files of US stocks, which hold the best quotes of all exchanges, or trades.

They are known by their names. A file's role is ``KIND DATE TICKER``, where the kind is ``quotes`` or ``trades``.
"""

import functools
import re
from collections import defaultdict
from pathlib import Path

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.file_names import UNNAMED, find_date, get_folder_name
from lob_gym.data.formats import FileGroup, Format, FoundFile, UnreadableError, group_book_with_trades
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout

_TICK_NAME = re.compile(
    r"(?P<date>\d{8})_(?:(?P<ticker>.+)_)?(?P<kind>quote|trade)(?(ticker)_tick)", re.IGNORECASE
)
"""A name such as ``20131007_quote`` or ``20131007_ibm_Quote_Tick``."""
_OTHER_NAME = re.compile(r"\d{8}_.+_(tick|second|minute)_(quote|trade)(_.*)?")


def _recognise_name(file: File) -> str:
    match = _TICK_NAME.fullmatch(file.stem)
    if not (match and find_date(match["date"])):
        return ""
    folders = map(get_folder_name, file.location.parents)
    ticker = match["ticker"] or next((name for name in folders if not _TICK_NAME.fullmatch(name)), "")
    return f"{match['kind'].lower()}s {find_date(match['date'])} {ticker.upper() or UNNAMED}"


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if _OTHER_NAME.fullmatch(file.stem):
        raise UnreadableError("of Lean's files, only the ticks of US stocks are read")
    return ""


def _group(found: list[FoundFile]) -> list[FileGroup]:
    """Group the quotes and the trades of each ticker-day within one folder."""
    days: defaultdict[tuple[Path, str, str], list[FoundFile]] = defaultdict(list)
    for item in found:
        _, date, ticker = item.role.split(" ", 2)
        days[item.file.path.parent, date, ticker].append(item)
    return [group_book_with_trades(files, "quotes", ticker) for (_, _, ticker), files in days.items()]


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.lean.decode import LeanReader

    return LeanReader(feed)


FORMAT = Format(
    title="Lean ticks",
    recognise=_recognise,
    list_sources=functools.partial(list_feed_days, _make_reader),
    group=_group,
    recognise_name=_recognise_name,
)
