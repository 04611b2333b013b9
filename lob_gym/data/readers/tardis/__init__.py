"""Tardis's CSV files: book updates, snapshots or quotes, each with the trades of its day."""

from collections import defaultdict

from lob_gym.data.feeds import Feed, Reader, read_by
from lob_gym.data.formats import Format, Found, Group, UnreadableError, paired
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table
from lob_gym.data.readers.tardis.names import KINDS, stated_day
from lob_gym.errors import DataError


def _recognise(file: File, head: bytes, table: Table | None) -> str:
    """Book or trades, the kind of file, and the exchange."""
    if not table or not {"timestamp", "local_timestamp"} <= set(table.header):
        return ""
    if "exchange" not in table.header:
        raise DataError(f"{file} lacks the first of Tardis's columns, exchange")
    kind = next((kind for kind, column in KINDS.items() if column in table.header), "")
    if not kind or "liquidations" in file.name or "strike_price" in table.header:
        raise UnreadableError(
            "of Tardis's files, only book updates, book snapshots, quotes and trades are read"
        )
    return f"{'trades' if kind == 'trades' else 'book'} {kind} {table.first('exchange').lower()}"


def _group(found: list[Found]) -> list[Group]:
    """Files under Tardis's own names are read a day at a time. The others of an exchange are read together."""
    days: defaultdict[tuple[str, str, str], list[Found]] = defaultdict(list)
    pools: defaultdict[str, list[Found]] = defaultdict(list)
    groups = []
    for item in found:
        exchange = item.role.split(" ", 2)[2]
        (days[exchange, *day] if (day := stated_day(item.file)) else pools[exchange]).append(item)
    for (exchange, symbol, _), files in days.items():
        if (group := paired(files, "book", symbol)).fault and exchange in pools:
            pools[exchange] += files
        else:
            richest = min(list(KINDS).index(item.role.split()[1]) for item in files)
            kept = (item for item in group.files if item.role.split()[1] in (list(KINDS)[richest], "trades"))
            groups.append(group._replace(files=tuple(kept)))
    groups += (paired(files, "book", "") for files in pools.values())
    return [
        g._replace(fault=g.fault and f"{g.fault} on {g.files[0].role.split(' ', 2)[2]!r}") for g in groups
    ]


def _reader(feed: Feed) -> Reader:
    from lob_gym.data.readers.tardis.decode import TardisReader

    return TardisReader(feed)


FORMAT = Format("Tardis", _recognise, read_by(_reader), _group, empty_days=True)
