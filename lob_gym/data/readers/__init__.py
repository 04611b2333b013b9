"""Holds a folder for each format of market data, and tells which format a file is in.

Each folder's ``__init__`` sets ``FORMAT``, and leaves slow imports until a file is parsed.

Some choices of the readers cannot be seen on a tape:

- ITCH: a replace is a delete and an add. A non-printable execution is a cancel, because the cross reports its volume
  as an auction.
- Databento MBO: a snapshot is one reset, and never fresh adds. A resting order that turns aggressor is deleted, and
  what is left of it is added again. A publisher that shows only the top of its book gives quotes, and one without a
  book is left out.
- Tardis: rows that share a ``local_timestamp`` are one message, and updates before the first snapshot are skipped. An
  empty gzip file is a day without data, but a file of no bytes is a failed download.
- Binance: the part of an ``aggTrade`` beyond its ``nq``, and a ``trade`` whose ``X`` is not ``MARKET``, met no
  displayed order and so are hidden.
- LOBSTER: a halt lasts until its resume row or the next trade. Crossed and one-sided books are kept as they are.
- Lean: quotes and trades share no sequence number, so trades are matched to the falls of the quote.
"""

import functools
import importlib
import pkgutil
import re
from pathlib import Path

from lob_gym.data import cache
from lob_gym.data.formats import NO_DATA, UNREPLAYABLE, VERSION, Format, FoundFile, UnreadableError
from lob_gym.data.io import archives
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import PARQUET_MAGIC, TableLayout, detect_table, detect_text_table

_HEADER_ALONE = re.compile(rb"(\xef\xbb\xbf)?[^\r\n{]*(time|ts_event)[^\r\n]*[\r\n]+", re.IGNORECASE)
_OWN_BOOK_ADVICE = (
    "your own book needs the name NAME_book "
    "and the columns time, bid_price_1, bid_size_1, ask_price_1 and ask_size_1"
)


@functools.cache
def load_formats() -> dict[str, Format]:
    """Import every format, and return them by title, in the order in which they are tried."""
    folders = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    formats: list[Format] = [importlib.import_module(f"{__name__}.{name}").FORMAT for name in folders]
    formats.sort(key=lambda format: format.is_fallback)
    return {format.title: format for format in formats}


def identify(path: Path) -> list[FoundFile]:
    """Find out what a file is, or what each file in an archive is."""
    if path.suffix.lower() not in archives.SUFFIXES:
        return [FoundFile(File(path), *_recognise(File(path)))]

    def recognise_members() -> list[tuple[str, ...]]:
        return [(file.member, *_recognise(file)) for file in archives.list_members(path)]

    members = cache.remember(path, ("members", VERSION, *load_formats()), recognise_members)
    if not members:
        return [FoundFile(File(path), "", "is empty")]
    return [FoundFile(File(path, member), title, role) for member, title, role in members]


def _recognise(file: File) -> tuple[str, str]:
    """Return the title of a file's format and its role, or an empty title and why no format can read it."""
    for title, format in load_formats().items():
        role = format.recognise_name(file)
        if role:
            return title, role
    head = file.head()
    table = detect_table(file, head)
    for title, format in load_formats().items():
        try:
            role = format.recognise(file, head, table)
        except UnreadableError as reason:
            return "", f"{UNREPLAYABLE}{reason}"
        if role == NO_DATA:
            return "", role
        if role:
            return title, role
    return "", _describe_unknown_file(file, head, table)


def _describe_unknown_file(file: File, head: bytes, table: TableLayout | None) -> str:
    """Say what a file of no known format seems to be, in words that follow its name."""
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "is UTF-16 text; save it as CSV in UTF-8"
    if head[257:262] == b"ustar" or head.startswith((b"PK\3\4", b"7z\xbc\xaf", b"Rar!")):
        return "is a workbook, or an archive not named .zip or .7z; unpack it or save as CSV"
    if not table and _is_whole_without_rows(file, head):
        return NO_DATA
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer in place of the data; fetch it with git lfs pull"
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        return "is a web page or XML, as a download that failed leaves behind"
    if head.count(b"\n") <= 1 and head.strip(b"\r\n").isascii() and b"," in head:
        return "has no rows below its first line"
    if b"\0" in head and detect_text_table(head.replace(b"\0", b"")):
        return "is a table with NUL bytes in it; save it as CSV in UTF-8"
    if table:
        return describe_unknown_table(table)
    if not head.strip():
        return "is empty"
    return f"is in none of these formats: {', '.join(load_formats())}"


def _is_whole_without_rows(file: File, head: bytes) -> bool:
    """Say whether a file with no table shows that it is whole. One of no bytes at all may be a failed download."""
    if not head:
        return not file.member and file.path.stat().st_size > 0
    return head.startswith(PARQUET_MAGIC) or bool(_HEADER_ALONE.fullmatch(head))


def describe_unknown_table(table: TableLayout) -> str:
    """Say that no format has a table's columns, in words that follow the file's name."""
    kind = "Parquet" if table.is_parquet else "text"
    cause = (
        f"is a {kind} table whose columns ({table.describe_columns()}) are those of none of these formats: "
    )
    cause += ", ".join(load_formats())
    if any("bid" in heading for heading in table.header):
        return f"{cause}; {_OWN_BOOK_ADVICE}"
    return cause
