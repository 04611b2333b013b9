"""Recognises LOBSTER's files. A file's role is ``message``, ``orderbook``, or ``merged`` if it holds both."""

from lob_gym.data.formats import Format
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.readers.lobster import columns, pairs

_WIDEST_MESSAGE_FILE = len(columns.MESSAGE_COLUMNS) + 4


def _recognise(file: File, head: bytes, table: TableLayout | None) -> str:
    if table is None:
        return ""
    if columns.locate_message_columns(table):
        could_be_messages = table.width <= _WIDEST_MESSAGE_FILE
        # Four more columns may be one level of a book or anything else, so the file's name can decide.
        is_named_as_half = could_be_messages and not table.header and pairs.guess_role_from_name(file)
        if columns.locate_book_columns(table, is_merged=True) and not is_named_as_half:
            return pairs.MERGED
        if could_be_messages:
            return pairs.MESSAGE
    if _is_book(table):
        return pairs.BOOK
    return pairs.guess_role_from_name(file)  # parsing it will say what is wrong


def _is_book(table: TableLayout) -> bool:
    """Say whether a table has the columns of a book, with numbers in most rows of each size."""
    positions = columns.locate_book_columns(table)
    if not positions:
        return False
    size_positions = positions[1::2]
    return all(2 * len(table.sample_numbers(position)) >= len(table.sample) for position in size_positions)


FORMAT = Format(
    title="LOBSTER",
    recognise=_recognise,
    list_sources=pairs.list_sources,
    group=pairs.pair_files,
    recognise_name=pairs.read_standard_role,
    is_fallback=True,
)
