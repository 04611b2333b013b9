"""Recognises hftbacktest's event arrays, into which its converters turn many feeds. A role is ``npy`` or ``npz``."""

import functools
from collections import defaultdict

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.formats import NO_DATA, FileGroup, Format, FoundFile, UnreadableError, drop_copies
from lob_gym.data.io import archives
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.readers.hftbacktest.names import read_name


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if head.startswith(b"\x93NUMPY"):
        return _check_array(head, "npy")
    is_zip = head.startswith(b"PK\3\4")
    starts_with_data = head[30:38] == b"data.npy"  # where a zip names its first member
    if not (is_zip and (starts_with_data or file.name.lower().endswith(".npz"))):
        return ""
    if file.member:
        raise UnreadableError("it is an npz file inside an archive; unpack the archive first")
    array_file = File(file.path, "data.npy")
    if array_file not in archives.list_members(file.path):
        raise UnreadableError("it has no array under the key 'data', where hftbacktest keeps its events")
    return _check_array(array_file.head(), "npz")


def _check_array(array_head: bytes, role: str) -> str:
    """Return the role if an array's header shows events, or ``NO_DATA`` if it shows that there are none."""
    if b"'exch_ts'" not in array_head:
        raise UnreadableError(
            "its array lacks the fields of hftbacktest 2: ev, exch_ts, local_ts, px, qty, order_id"
        )
    return NO_DATA if b"'shape': (0,)" in array_head else role


def _group(found: list[FoundFile]) -> list[FileGroup]:
    """Group the files of each ticker, with the snapshots that its days start from."""
    by_ticker = defaultdict(list)
    for item in found:
        by_ticker[read_name(item.file).ticker].append(item)
    return [FileGroup(tuple(drop_copies(files)), ticker=ticker) for ticker, files in by_ticker.items()]


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.hftbacktest.decode import EventArrayReader

    return EventArrayReader(feed)


FORMAT = Format(
    title="hftbacktest",
    recognise=_recognise,
    list_sources=functools.partial(list_feed_days, _make_reader),
    group=_group,
    allows_empty_days=True,
)
