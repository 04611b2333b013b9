"""A folder for each format. Its ``__init__`` sets ``FORMAT``, and leaves slow imports until a file is parsed."""

import functools
import importlib
import pkgutil
import re
from pathlib import Path

from lob_gym.data import cache
from lob_gym.data.formats import NO_DATA, SOUND, VERSION, Format, Found, UnreadableError
from lob_gym.data.io import archives
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table, sniff, table_of

_HEADER_ALONE = re.compile(rb"(\xef\xbb\xbf)?[^\r\n{]*(time|ts_event)[^\r\n]*[\r\n]+", re.IGNORECASE)
_BOOK_COLUMNS = (
    "your own book needs the name NAME_book "
    "and the columns time, bid_price_1, bid_size_1, ask_price_1 and ask_size_1"
)


@functools.cache
def formats() -> dict[str, Format]:
    """Every format by its title, in the order in which they are tried."""
    folders = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    found: list[Format] = [importlib.import_module(f"{__name__}.{name}").FORMAT for name in folders]
    return {format.title: format for format in sorted(found, key=lambda format: format.guesses)}


def identify(path: Path) -> list[Found]:
    """What a file is, or what each file in an archive is."""
    if path.suffix.lower() not in archives.SUFFIXES:
        return [Found(File(path), *_identify(File(path)))]

    def survey() -> list[tuple[str, ...]]:
        return [(file.member, *_identify(file)) for file in archives.members(path)]

    found = cache.remembered(path, ("members", VERSION, *formats()), survey)
    return [Found(File(path, member), *rest) for member, *rest in found] or [
        Found(File(path), "", "is empty")
    ]


def _identify(file: File) -> tuple[str, str]:
    for title, format in formats().items():
        if role := format.named(file):
            return title, role
    head = file.head()
    table = table_of(file, head)
    try:
        for title, format in formats().items():
            if role := format.recognise(file, head, table):
                return ("" if role == NO_DATA else title), role
    except UnreadableError as reason:
        return "", f"{SOUND}{reason}"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "", "is UTF-16 text; save it as CSV in UTF-8"
    if head[257:262] == b"ustar" or head.startswith((b"PK\3\4", b"7z\xbc\xaf", b"Rar!")):
        return "", "is a workbook, or an archive not named .zip or .7z; unpack it or save as CSV"
    if not table and _has_no_rows(file, head):
        return "", NO_DATA
    if head.startswith(b"version https://git-lfs"):
        return "", "is a Git LFS pointer in place of the data; fetch it with git lfs pull"
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        return "", "is a web page or XML, as a download that failed leaves behind"
    if head.count(b"\n") <= 1 and head.strip(b"\r\n").isascii() and b"," in head:
        return "", "has no rows below its first line"
    if b"\0" in head and sniff(head.replace(b"\0", b"")):
        return "", "is a table with NUL bytes in it; save it as CSV in UTF-8"
    if table:
        return "", unknown_table(table)
    return "", f"is in none of these formats: {', '.join(formats())}" if head.strip() else "is empty"


def _has_no_rows(file: File, head: bytes) -> bool:
    """Whether a file with no table shows that it is whole. One of no bytes at all may be a failed download."""
    if not head:
        return not file.member and file.path.stat().st_size > 0
    return head.startswith(b"PAR1") or bool(_HEADER_ALONE.fullmatch(head))


def unknown_table(table: Table) -> str:
    """Say that no format has a table's columns, in words that follow the file's name."""
    kind = "Parquet" if table.parquet else "text"
    cause = f"is a {kind} table whose columns ({table.columns()}) are those of none of these formats: "
    cause += ", ".join(formats())
    if any("bid" in name for name in table.header):
        return f"{cause}; {_BOOK_COLUMNS}"
    return cause
