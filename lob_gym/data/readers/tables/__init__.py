"""Recognises the user's own tables: ``NAME_book``, ``NAME_trades`` and ``NAME_orders`` files in Parquet or CSV.

A file's role is ``KIND =NAME`` if the name is its ticker, and ``KIND NAME`` if a column gives the tickers.
"""

import functools
import re
from collections import defaultdict

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.file_names import UNNAMED, get_folder_name
from lob_gym.data.formats import FileGroup, Format, FoundFile, drop_copies, group_book_with_trades
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout

_KIND_WORD = re.compile(r"(?<![a-z])(book|trades|orders)(?![a-z])", re.IGNORECASE)
_DATE_OR_PART = re.compile(
    r"(?<![a-z\d])((19|20)\d\d(([-_.]?\d\d){2}|[-_.]\d\d|0[1-9]|1[0-2])|part[-_]?\d+|(?<=[-_ ])\d{1,3}$)(?![a-z\d])",
    re.IGNORECASE,
)
_SECONDS_AFTER_MIDNIGHT = re.compile(r"\d{1,6}([.,]\d*)?")
_PUNCTUATION = "-_ ."
_HEADINGS = {
    "orders": {"time", "order_id", "action", "side", "price", "size"},
    "book": {"time", "side", "price", "size", "bid_price_1", "bid_size_1", "ask_price_1", "ask_size_1"},
    "trades": {"time", "price", "size"},
}
_FEWEST_HEADINGS = {"orders": 4, "book": 4, "trades": 2}
"""How many of its ``_HEADINGS`` a file needs if its name states its kind."""
_PARTNER_KINDS = {"book": "trades", "trades": "book"}


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if not table or {"ts_event", "local_timestamp"} & set(table.header):  # Databento's or Tardis's
        return ""
    word = _find_kind_word(file.stem)
    if word:
        kind = word[1].lower()
        name = file.stem[: word.start()] + file.stem[word.end() :]
        # A file whose partner is beside it is ours, whatever its columns are.
        is_ours = _has_partner_beside(file, word) or _has_headings(table, kind, _FEWEST_HEADINGS[kind])
    else:
        kind = "orders"
        name = file.stem
        is_ours = _has_headings(table, kind, len(_HEADINGS[kind]))
    if not is_ours:
        return ""
    ticker_mark = "" if {"ticker", "symbol"} & set(table.header) else "="
    return f"{kind} {ticker_mark}{_choose_name(name, file).upper()}"


def _find_kind_word(stem: str) -> re.Match[str] | None:
    """Find the last word that names a kind, in lower case if any is. A ticker can be one too: ``BOOK-USDT_trades``."""
    words = list(_KIND_WORD.finditer(stem))
    candidates = [word for word in words if word[1].islower()] or words
    return candidates[-1] if candidates else None


def _has_partner_beside(file: File, word: re.Match[str]) -> bool:
    partner_kind = _PARTNER_KINDS.get(word[1].lower())
    if file.member or partner_kind is None:  # orders have no partner
        return False
    partner_name = file.name[: word.start()] + partner_kind + file.name[word.end() :]
    return (file.path.parent / partner_name).exists()


def _has_headings(table: TableLayout, kind: str, fewest: int) -> bool:
    """Say whether a table has so many of its kind's headings, and is not one of LOBSTER's."""
    header = set(table.header)
    if len(_HEADINGS[kind] & header) < fewest or {"direction", "type"} <= header:
        return False
    if kind == "book":  # LOBSTER's has no times, or seconds after midnight
        return "time" in header and not _SECONDS_AFTER_MIDNIGHT.fullmatch(table.get_first_cell("time"))
    return True


def _choose_name(own_name: str, file: File) -> str:
    """Choose the file's own name without its date and part number, or else the first folder's that has more."""
    for name in (own_name, *map(get_folder_name, file.location.parents)):
        bare_name = _DATE_OR_PART.sub("", name.strip(_PUNCTUATION)).strip(_PUNCTUATION)
        if bare_name:
            return bare_name
    return UNNAMED


def get_table_name(item: FoundFile) -> str:
    """Return the name in a table's role."""
    return item.role.split(" ", 1)[1].removeprefix("=")


def _group(found: list[FoundFile]) -> list[FileGroup]:
    """Group the files of each name. The group's ticker is that name, unless a column gives others."""
    by_name = defaultdict(list)
    for item in drop_copies(found):
        by_name[item.kind == "orders", get_table_name(item)].append(item)
    groups = []
    for (has_orders, name), files in by_name.items():
        ticker = name if all(" =" in item.role for item in files) else ""
        if has_orders:
            groups.append(FileGroup(tuple(files), ticker=ticker))
        else:
            groups.append(group_book_with_trades(files, "book", ticker))
    return groups


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.tables.decode import make_file_reader

    return make_file_reader(feed)


FORMAT = Format(
    title="book, trades and orders tables",
    recognise=_recognise,
    list_sources=functools.partial(list_feed_days, _make_reader),
    group=_group,
    allows_empty_days=True,
)
