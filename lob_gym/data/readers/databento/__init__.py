"""Recognises Databento's MBO, MBP-10 and MBP-1 schemas. A file's role is ``dbn``, or ``export`` for CSV or Parquet."""

import functools

from lob_gym.data.feeds import Feed, FeedReader, list_feed_days
from lob_gym.data.formats import Format, UnreadableError
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.readers.databento.header import BOOK_SCHEMAS, SCHEMA_BYTES

_RECORD_STARTS = (b"\x0e\xa0", b"\x14\x01", b"\x5c\x0a")
"""The first two bytes of a record of each schema: its length in words of four bytes, and its type."""
_OTHER_SCHEMA = (
    "of Databento's schemas, only MBO, MBP-10 and MBP-1 have the book and the trades that fills need"
)


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if head.startswith(b"DBN") and b"\0" in head:
        if len(head) < SCHEMA_BYTES.stop or head[SCHEMA_BYTES] in BOOK_SCHEMAS:
            return "dbn"
        raise UnreadableError(_OTHER_SCHEMA)
    if head.startswith(_RECORD_STARTS):
        second_record = head[4 * head[0] :]
        if second_record.startswith(head[:2]):
            raise UnreadableError(
                "it has Databento's records without the DBN header that names their symbols"
            )
    if head.lstrip().startswith(b"{") and b'"ts_event"' in head[:1000]:
        raise UnreadableError("it is in Databento's JSON encoding; ask for DBN or CSV")
    if not table or not {"ts_event", "ts_recv"} & set(table.header):
        return ""
    _check_export_schema(table)
    return "export"


def _check_export_schema(table: TableLayout) -> None:
    """Refuse an export whose columns or rows are those of a schema that cannot be replayed."""
    header = set(table.header)
    is_sampled = "bid_px_00" in header and "action" not in header and "depth" not in header
    is_consolidated = "bid_pb_00" in header
    if is_sampled or is_consolidated or ("order_id" not in header and _has_only_trades(table)):
        raise UnreadableError(_OTHER_SCHEMA)
    if not {"order_id", "channel_id", "bid_px_00"} & header:
        raise UnreadableError(f"{_OTHER_SCHEMA}, and it has neither order_id nor bid_px_00")


def _has_only_trades(table: TableLayout) -> bool:
    if "action" not in table.header or len(table.sample) <= 20:
        return False
    column = table.header.index("action")
    return all(row[column] == "T" for row in table.sample)


def _make_reader(feed: Feed) -> FeedReader:
    from lob_gym.data.readers.databento.binary import DbnReader
    from lob_gym.data.readers.databento.exports import ExportReader

    return DbnReader(feed) if feed.files[0].role == "dbn" else ExportReader(feed)


FORMAT = Format(
    title="Databento", recognise=_recognise, list_sources=functools.partial(list_feed_days, _make_reader)
)
