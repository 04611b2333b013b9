"""Databento's MBO, MBP-10 and MBP-1 schemas, as DBN or exported to CSV or Parquet."""

from lob_gym.data.feeds import Feed, Reader, read_by
from lob_gym.data.formats import Format, UnreadableError
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table
from lob_gym.data.readers.databento.header import BOOK_SCHEMAS, SCHEMA

_BARE_RECORDS = (b"\x0e\xa0", b"\x14\x01", b"\x5c\x0a")
_OTHER_SCHEMA = (
    "of Databento's schemas, only MBO, MBP-10 and MBP-1 have the book and the trades that fills need"
)


def _recognise(file: File, head: bytes, table: Table | None) -> str:
    if head.startswith(b"DBN") and b"\0" in head:
        if len(head) < SCHEMA.stop or head[SCHEMA] in BOOK_SCHEMAS:
            return "dbn"
        raise UnreadableError(_OTHER_SCHEMA)
    if head.startswith(_BARE_RECORDS) and head[4 * head[0] :].startswith(head[:2]):
        raise UnreadableError("it has Databento's records without the DBN header that names their symbols")
    if head.lstrip().startswith(b"{") and b'"ts_event"' in head[:1000]:
        raise UnreadableError("it is in Databento's JSON encoding; ask for DBN or CSV")
    header = set(table.header) if table else set()
    if not table or not {"ts_event", "ts_recv"} & header:
        return ""
    only_trades = (
        "action" in header
        and len(table.sample) > 20
        and {row[table.header.index("action")] for row in table.sample} == {"T"}
    )
    sampled = "bid_px_00" in header and "action" not in header and "depth" not in header
    if sampled or "bid_pb_00" in header or ("order_id" not in header and only_trades):
        raise UnreadableError(_OTHER_SCHEMA)
    if not {"order_id", "channel_id", "bid_px_00"} & header:
        raise UnreadableError(f"{_OTHER_SCHEMA}, and it has neither order_id nor bid_px_00")
    return "export"


def _reader(feed: Feed) -> Reader:
    from lob_gym.data.readers.databento import binary, exports

    return (binary.DbnReader if feed.files[0].role == "dbn" else exports.ExportReader)(feed)


FORMAT = Format("Databento", _recognise, read_by(_reader))
