"""Your own tables, as ``NAME_book``, ``NAME_trades`` and ``NAME_orders`` files in Parquet or CSV."""

import re
from collections import defaultdict

from lob_gym.data.builder.conventions import folder_name
from lob_gym.data.feeds import Feed, Reader, read_by
from lob_gym.data.formats import Format, Found, Group, paired, without_copies
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table

_KIND = re.compile(r"(?<![a-z])(book|trades|orders)(?![a-z])", re.IGNORECASE)
_NOT_NAME = re.compile(
    r"(?<![a-z\d])((19|20)\d\d(([-_.]?\d\d){2}|[-_.]\d\d|0[1-9]|1[0-2])|part[-_]?\d+|(?<=[-_ ])\d{1,3}$)(?![a-z\d])",
    re.IGNORECASE,
)
_COLUMNS = {
    "orders": {"time", "order_id", "action", "side", "price", "size"},
    "book": {"time", "side", "price", "size", "bid_price_1", "bid_size_1", "ask_price_1", "ask_size_1"},
    "trades": {"time", "price", "size"},
}


def _recognise(file: File, head: bytes, table: Table | None) -> str:
    """The kind of table and its ticker. One whose partner is beside it is ours whatever its columns are."""
    if not table or {"ts_event", "local_timestamp"} & set(table.header):
        return ""
    # A ticker can be such a word too, as in BOOK-USDT_trades.
    words = reversed(list(_KIND.finditer(file.stem)))
    match = max(words, key=lambda word: word[1].islower(), default=None)
    start, end = match.span() if match else (0, 0)
    kind = match[1].lower() if match else "orders"
    shared = len(_COLUMNS[kind] & set(table.header))
    other = file.name[:start] + {"book": "trades", "trades": "book"}.get(kind, "/") + file.name[end:]
    beside = match and not file.member and (file.path.parent / other).exists()
    seconds = "time" in table.header and re.fullmatch(
        r"\d{1,6}([.,]\d*)?", table.first("time")
    )  # as LOBSTER has
    fits = shared >= {"orders": 4 if match else 6, "book": 4, "trades": 2}[kind]
    lobster = {"direction", "type"} <= set(table.header) or (
        kind == "book" and (seconds or "time" not in table.header)
    )
    if not (beside or (fits and not lobster)):
        return ""
    names = file.stem[:start] + file.stem[end:], *map(folder_name, file.location.parents)
    ticker = next(
        filter(None, (_NOT_NAME.sub("", name.strip("-_ .")).strip("-_ .") for name in names)), "UNNAMED"
    )
    return f"{kind} {'' if {'ticker', 'symbol'} & set(table.header) else '='}{ticker.upper()}"


def _group(found: list[Found]) -> list[Group]:
    """The files of one name are one feed. Its ticker is that name, unless a column gives others."""
    names, groups = defaultdict(list), []
    for item in without_copies(found):
        kind, name = item.role.split(" ", 1)
        names[kind == "orders", name.removeprefix("=")].append(item)
    for (orders, name), files in names.items():
        ticker = name if all(" =" in item.role for item in files) else ""
        groups.append(Group(tuple(files), ticker=ticker) if orders else paired(files, "book", ticker))
    return groups


def _reader(feed: Feed) -> Reader:
    from lob_gym.data.readers.tables.decode import file_reader

    return file_reader(feed)


FORMAT = Format("book, trades and orders tables", _recognise, read_by(_reader), _group, empty_days=True)
