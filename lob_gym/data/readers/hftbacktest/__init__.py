"""hftbacktest's event arrays, into which its converters turn the feeds of many venues."""

from collections import defaultdict

from lob_gym.data.feeds import Feed, Reader, read_by
from lob_gym.data.formats import NO_DATA, Format, Found, Group, UnreadableError, without_copies
from lob_gym.data.io import archives
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table
from lob_gym.data.readers.hftbacktest.names import read_name


def _recognise(file: File, head: bytes, table: Table | None) -> str:
    if head.startswith(b"\x93NUMPY"):
        return _role_of(head, "npy")
    if not (
        head.startswith(b"PK\3\4") and (head[30:38] == b"data.npy" or file.name.lower().endswith(".npz"))
    ):
        return ""
    if file.member:
        raise UnreadableError("it is an npz file inside an archive; unpack the archive first")
    if File(file.path, "data.npy") not in archives.members(file.path):
        raise UnreadableError("it has no array under the key 'data', where hftbacktest keeps its events")
    return _role_of(File(file.path, "data.npy").head(), "npz")


def _role_of(array_head: bytes, role: str) -> str:
    if b"'exch_ts'" not in array_head:
        raise UnreadableError(
            "its array lacks the fields of hftbacktest 2: ev, exch_ts, local_ts, px, qty, order_id"
        )
    return NO_DATA if b"'shape': (0,)" in array_head else role


def _group(found: list[Found]) -> list[Group]:
    """The files of one ticker are one feed, with the snapshots that its days start from."""
    tickers = defaultdict(list)
    for item in found:
        tickers[read_name(item.file).ticker].append(item)
    return [Group(tuple(without_copies(files)), ticker=ticker) for ticker, files in tickers.items()]


def _reader(feed: Feed) -> Reader:
    from lob_gym.data.readers.hftbacktest.decode import EventReader

    return EventReader(feed)


FORMAT = Format("hftbacktest", _recognise, read_by(_reader), _group, empty_days=True)
