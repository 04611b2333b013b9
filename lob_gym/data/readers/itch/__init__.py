"""Recognises NASDAQ TotalView-ITCH 5.0. A file's role names its framing, as a key of ``framing.PREFIX_BYTES``."""

import functools

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.formats import Format
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.readers.itch.framing import detect_framing


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    return detect_framing(head)


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.itch.decode import ItchReader

    return ItchReader(feed)


FORMAT = Format(
    title="ITCH 5.0", recognise=_recognise, list_sources=functools.partial(list_feed_days, _make_reader)
)
