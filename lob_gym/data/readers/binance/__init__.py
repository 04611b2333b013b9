"""Recognises captures of Binance's streams, in which a line is a local time, a space and a JSON message.

A file's role is ``VENUE SYMBOL TIME``. The symbol is empty if the file has several, and the time is that of its first
message, by which files are put in order.
"""

import functools
import re
from collections import defaultdict
from contextlib import closing

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.formats import FileGroup, Format, FoundFile, UnreadableError, drop_copies
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout

OTHER_BOOK_STREAMS = r"@depth\d|@rpiDepth"
"""Streams that look like depth updates: the best few levels, and the book with retail price improvement orders."""
_OTHER_BOOK = re.compile(OTHER_BOOK_STREAMS.encode())
_LINE_START = re.compile(rb"(\xef\xbb\xbf)?\s*([\d.]+\s+)?\{")
_KNOWN_MESSAGE = re.compile(rb'"lastUpdateId"|"e": ?"(depthUpdate|trade|aggTrade)"|@bookTicker"')
_USD_MARGINED = re.compile(rb'"st": ?1\b')
_SYMBOL = re.compile(rb'"s": ?" *([^" ]+) *"')
_EVENT_TIME = re.compile(rb'"E": ?(\d{13})')
_START_BYTES = 1 << 20  # a snapshot alone can take a third of this


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if not (_LINE_START.match(head) and _KNOWN_MESSAGE.search(head)):
        return ""
    with closing(file.chunks(_START_BYTES)) as chunks:
        start = next(chunks)
    updates = [line for line in start.splitlines() if b'"depthUpdate"' in line]
    if all(map(_OTHER_BOOK.search, updates)):
        raise UnreadableError(_explain_missing_book(start))
    symbols = {name.upper() for name in _SYMBOL.findall(start)}
    symbol = symbols.pop().decode(errors="replace") if len(symbols) == 1 else ""
    first_time = _EVENT_TIME.search(start)
    first_ms = int(first_time[1]) if first_time else 0
    return f"{_guess_venue(start)} {symbol} {first_ms:013d}"


def _guess_venue(start: bytes) -> str:
    """Tell Binance's markets apart by the keys that only some of them send."""
    if b'"ps":' in start and not _USD_MARGINED.search(start):
        return "binance-delivery"
    return "binance-futures" if b'"pu":' in start else "binance"


def _explain_missing_book(start: bytes) -> str:
    if b'"lastUpdateId"' in start and b'"e":' not in start and b'"stream"' not in start:
        return "it has only snapshots of Binance's book; a snapshot belongs on a line among the depth updates"
    cause = "it is a Binance capture without the stream of depth updates, such as btcusdt@depth@100ms"
    if _OTHER_BOOK.search(start):
        return f"{cause}; partial books and @rpiDepth cannot stand in for it"
    return cause


def _group(found: list[FoundFile]) -> list[FileGroup]:
    """Group the files of each venue and symbol in time order, as the book carries over from file to file."""
    captures = defaultdict(list)
    for item in sorted(drop_copies(found), key=lambda item: item.role):
        venue, symbol = item.role.split(" ")[:2]
        captures[venue, symbol].append(item)
    return [FileGroup(tuple(files), ticker=symbol) for (_, symbol), files in captures.items()]


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.binance.decode import CaptureReader

    return CaptureReader(feed)


FORMAT = Format(
    title="Binance captures",
    recognise=_recognise,
    list_sources=functools.partial(list_feed_days, _make_reader),
    group=_group,
    allows_empty_days=True,
)
