"""Recognises Tardis's CSV files: book updates, snapshots or quotes, each with the trades of its day."""

import functools
from collections import defaultdict

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.formats import FileGroup, Format, FoundFile, UnreadableError, group_book_with_trades
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.readers.tardis.names import KINDS, NamedDay, get_exchange, rank_kind, read_named_day
from lob_gym.errors import DataError


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if not table or not {"timestamp", "local_timestamp"} <= set(table.header):
        return ""
    if "exchange" not in table.header:
        raise DataError(f"{file} lacks the first of Tardis's columns, exchange")
    kind = next((kind for kind, heading in KINDS.items() if heading in table.header), "")
    if not kind or "liquidations" in file.name or "strike_price" in table.header:
        raise UnreadableError(
            "of Tardis's files, only book updates, book snapshots, quotes and trades are read"
        )
    stream = "trades" if kind == "trades" else "book"
    return f"{stream} {kind} {table.get_first_cell('exchange').lower()}"


def _group(found: list[FoundFile]) -> list[FileGroup]:
    """Group the files under Tardis's own names by day. All the other files of an exchange are one group."""
    by_day: defaultdict[tuple[str, NamedDay], list[FoundFile]] = defaultdict(list)
    others: defaultdict[str, list[FoundFile]] = defaultdict(list)
    for item in found:
        day = read_named_day(item.file)
        if day:
            by_day[get_exchange(item), day].append(item)
        else:
            others[get_exchange(item)].append(item)
    groups = []
    for (exchange, day), files in by_day.items():
        group = group_book_with_trades(files, "book", day.symbol)
        if group.fault and exchange in others:  # its partner may be among them
            others[exchange] += files
        else:
            groups.append(_keep_richest_book(group))
    groups += [group_book_with_trades(files, "book", "") for files in others.values()]
    return [_add_exchange_to_fault(group) for group in groups]


def _keep_richest_book(group: FileGroup) -> FileGroup:
    best_rank = min(map(rank_kind, group.files))
    files = tuple(item for item in group.files if item.kind == "trades" or rank_kind(item) == best_rank)
    return group._replace(files=files)


def _add_exchange_to_fault(group: FileGroup) -> FileGroup:
    if not group.fault:
        return group
    return group._replace(fault=f"{group.fault} on {get_exchange(group.files[0])!r}")


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.tardis.decode import TardisReader

    return TardisReader(feed)


FORMAT = Format(
    title="Tardis",
    recognise=_recognise,
    list_sources=functools.partial(list_feed_days, _make_reader),
    group=_group,
    allows_empty_days=True,
)
