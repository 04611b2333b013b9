"""Tell what kind of market data a file is, from its name or its first bytes."""

from pathlib import Path
from typing import NamedTuple

from lob_gym.data import cache, readers
from lob_gym.data.readers import archives, feeds, lobster_layout
from lob_gym.data.readers.files import File
from lob_gym.data.readers.lobster_pairs import BOOK, MESSAGE, role_in_name, standard_half
from lob_gym.data.readers.table import Table, sniff

OTHER = "other"
_DBN_SCHEMA = slice(24, 26)
_DBN_MBO_OR_MIXED = (b"\0\0", b"\xff\xff")
_ITCH_FIRST_FRAMES = (b"\0\x0cS", b"\0\x27R", b"\0\x24A", b"\0\0S\0\0", b"\0\0R\0")


class Found(NamedTuple):
    file: File
    format: str
    levels: int = 0
    reason: str = ""
    """Why a file is of no format that can be read."""


def identify(path: Path) -> list[Found]:
    """What a file is, or what each file in an archive is."""
    if path.suffix.lower() not in archives.SUFFIXES:
        return [_identify(File(path))]

    def survey() -> list[tuple[object, ...]]:
        return [(file.member, *_identify(file)[1:]) for file in archives.members(path)]

    found = cache.remembered(path, ("members", readers.VERSION), survey)
    return [Found(File(path, member), *rest) for member, *rest in found]


def _identify(file: File) -> Found:
    if half := standard_half(file):
        return Found(file, half.role, half.levels)
    head = file.head()
    if head.startswith(b"DBN") and b"\0" in head:
        if len(head) < _DBN_SCHEMA.stop or head[_DBN_SCHEMA] in _DBN_MBO_OR_MIXED:
            return Found(file, feeds.DBN)
        return Found(file, OTHER, reason="is DBN, but only the MBO schema has the orders that fills need")
    if head.startswith(_ITCH_FIRST_FRAMES):
        return Found(file, feeds.ITCH)
    if table := sniff(head):
        return _identify_table(file, table)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return Found(file, OTHER, reason="is UTF-16 text; save it as CSV in UTF-8")
    if head[257:262] == b"ustar" or head.startswith((b"PK\3\4", b"7z\xbc\xaf", b"Rar!", b"BZh", b"\xfd7zXZ")):
        return Found(
            file, OTHER, reason="is a workbook, or an archive not named .zip or .7z; unpack it or save as CSV"
        )
    reason = "is not LOBSTER, Databento MBO or ITCH 5.0 data" if head.strip() else "is empty"
    return Found(file, OTHER, reason=reason)


def _identify_table(file: File, table: Table) -> Found:
    if "ts_event" in table.header:
        if {"order_id", "action"} <= set(table.header) and "bid_px_00" not in table.header:
            return Found(file, feeds.MBO_CSV)
        return Found(
            file, OTHER, reason="is from Databento, but only the MBO schema has the orders that fills need"
        )
    if lobster_layout.message_positions(table):
        return Found(file, MESSAGE)
    positions = lobster_layout.book_positions(table)
    if positions and all(2 * len(table.numbers(at)) >= len(table.sample) for at in positions[1::2]):
        return Found(file, BOOK, len(positions) // 4)
    if role := role_in_name(file):
        return Found(file, role)  # parsing it will say what is wrong
    return Found(
        file, OTHER, reason="has the columns of neither LOBSTER's files nor, under a header, Databento's MBO"
    )
