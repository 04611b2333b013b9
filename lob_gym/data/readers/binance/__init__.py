"""Captures of Binance's streams: a line is a local time, a space and a JSON message."""

import re
from collections import defaultdict
from contextlib import closing

from lob_gym.data.feeds import Feed, Reader, read_by
from lob_gym.data.formats import Format, Found, Group, UnreadableError, without_copies
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table

_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*([\d.]+\s+)?\{")
_MESSAGE = re.compile(rb'"lastUpdateId"|"e": ?"(depthUpdate|trade|aggTrade)"|@bookTicker"')
OTHER_BOOKS = r"@depth\d|@rpiDepth"
"""Streams that look like depth updates: the best few levels, and the book with retail price improvement orders."""
_OTHER_BOOK = re.compile(OTHER_BOOKS.encode())
_USD_MARGINED = re.compile(rb'"st": ?1\b')
_START_BYTES = 1 << 20  # a snapshot alone can take a third of this


def _recognise(file: File, head: bytes, table: Table | None) -> str:
    """The venue, the symbol if there is only one, and the first message's time, by which files are put in order."""
    if not (_LINE.match(head) and _MESSAGE.search(head)):
        return ""
    with closing(file.chunks(_START_BYTES)) as chunks:
        start = next(chunks)
    updates = [line for line in start.splitlines() if b'"depthUpdate"' in line]
    if all(map(_OTHER_BOOK.search, updates)):
        raise UnreadableError(_why_no_book(start))
    venue = "binance-futures" if b'"pu":' in start else "binance"
    if b'"ps":' in start and not _USD_MARGINED.search(start):
        venue = "binance-delivery"
    symbols = {name.upper() for name in re.findall(rb'"s": ?" *([^" ]+) *"', start)}
    time = re.search(rb'"E": ?(\d{13})', start)
    symbol = symbols.pop().decode(errors="replace") if len(symbols) == 1 else ""
    return f"{venue} {symbol} {int(time[1]) if time else 0:013d}"


def _why_no_book(start: bytes) -> str:
    if b'"lastUpdateId"' in start and b'"e":' not in start and b'"stream"' not in start:
        return "it has only snapshots of Binance's book; a snapshot belongs on a line among the depth updates"
    cause = "it is a Binance capture without the stream of depth updates, such as btcusdt@depth@100ms"
    if _OTHER_BOOK.search(start):
        return f"{cause}; partial books and @rpiDepth cannot stand in for it"
    return cause


def _group(found: list[Found]) -> list[Group]:
    """One capture for each symbol: its book carries over from file to file."""
    captures = defaultdict(list)
    for item in sorted(without_copies(found), key=lambda item: item.role):
        captures[*item.role.split(" ")[:2]].append(item)
    return [Group(tuple(files), ticker=symbol) for (_, symbol), files in captures.items()]


def _reader(feed: Feed) -> Reader:
    from lob_gym.data.readers.binance.decode import CaptureReader

    return CaptureReader(feed)


FORMAT = Format("Binance captures", _recognise, read_by(_reader), _group, empty_days=True)
