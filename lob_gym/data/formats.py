"""Defines what a format of market data registers, and how the files that were found are described to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lob_gym.data import cache
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.source import FileSource
from lob_gym.errors import DataError

VERSION = 7
"""Part of every cache key. Raise it when a reader starts to give another tape for the same file."""
UNREPLAYABLE = "cannot be replayed: "
"""Starts the role of a file that is intact, but of a kind that no tape can be made from."""
NO_DATA = "is empty: it is intact, but has no rows"
"""The role of a file that may have been written for a day without data."""
_COMPARED_BYTES = 4096


class UnreadableError(Exception):
    """Says why a file of a known vendor cannot be replayed, although it is intact."""


class FoundFile(NamedTuple):
    """A file, and what it was recognised as.

    Attributes:
        file: The file.
        format: The title of its format, or an empty string if no format can read it.
        role: Words in which the format notes what the file holds, with its kind first. Without a format, they say
            why the file cannot be read. Roles are stored in the cache, and are part of its keys.
    """

    file: File
    format: str
    role: str

    @property
    def kind(self) -> str:
        """The first word of the role, such as ``book`` or ``trades``."""
        return self.role.split()[0]


class FileGroup(NamedTuple):
    """Files that are read together.

    Attributes:
        files: The files.
        fault: Why they cannot be read, such as a missing partner, or an empty string.
        ticker: Their ticker in upper case, if it is known without reading them.
        is_fatal: Whether the fault is an error even where there is other data to read.
    """

    files: tuple[FoundFile, ...]
    fault: str = ""
    ticker: str = ""
    is_fatal: bool = False


def _group_singly(found: list[FoundFile]) -> list[FileGroup]:
    return [FileGroup((item,)) for item in found]


def _recognise_no_name(file: File) -> str:
    return ""


@dataclass(frozen=True)
class Format:
    """A format of market data. Each folder of :mod:`lob_gym.data.readers` registers one as its ``FORMAT``.

    Attributes:
        title: The format's name in messages.
        recognise: Returns a file's role, given its first bytes and the table in them. For another format's file, it
            returns an empty string.
        list_sources: Lists the ticker-days of a group, given the picked symbols in upper case, or none for all. A day
            with nothing to replay is listed as a note that says so.
        group: Sorts files into groups. By default each file stands alone.
        recognise_name: Returns a file's role where its name alone settles it, so that it need not be unpacked.
        is_fallback: Whether the format has no mark of its own, so that it is tried after all others.
        allows_empty_days: Whether a whole file with no rows is a day without data, and so no fault.
    """

    title: str
    recognise: Callable[[File, bytes, TableLayout | None], str]
    list_sources: Callable[[FileGroup, tuple[str, ...]], Sequence[FileSource | str]]
    group: Callable[[list[FoundFile]], list[FileGroup]] = _group_singly
    recognise_name: Callable[[File], str] = _recognise_no_name
    is_fallback: bool = False
    allows_empty_days: bool = False


def group_book_with_trades(found: list[FoundFile], book_kind: str, ticker: str) -> FileGroup:
    """Make a group that has a fault unless it holds files of both ``book_kind`` and trades."""
    files = tuple(drop_copies(found))
    kinds = {item.kind for item in files}
    for needed in ("trades", book_kind):
        if needed not in kinds:
            names = ", ".join(str(item.file) for item in files)
            return FileGroup(files, f"{names}: no file beside it has its {needed}", ticker)
    return FileGroup(files, ticker=ticker)


def drop_copies(found: list[FoundFile]) -> list[FoundFile]:
    """Keep only the longest of the files that have one role and start with the same bytes."""
    if len({item.role for item in found}) == len(found):
        return found
    by_start: defaultdict[object, list[FoundFile]] = defaultdict(list)
    for item in found:
        by_start[item.role, item.file.head()[:_COMPARED_BYTES]].append(item)
    return [
        copies[0] if len(copies) == 1 else max(copies, key=_measure_content) for copies in by_start.values()
    ]


def _measure_content(item: FoundFile) -> int:
    """Count a file's unpacked bytes. A damaged copy has none, so that a sound one is read in its place."""
    file = item.file
    try:
        return int(cache.remember(file.path, ("size", file.member), lambda: sum(map(len, file.chunks()))))
    except DataError:
        return 0
