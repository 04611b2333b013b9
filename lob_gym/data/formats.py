"""What a format of market data registers, and what it is shown of the files that were found."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lob_gym.data import cache
from lob_gym.data.io.file import File
from lob_gym.data.io.table import Table
from lob_gym.data.source import FileSource
from lob_gym.errors import DataError

VERSION = 7
"""Part of every cache key. Raise it when a reader starts to give another tape for the same file."""
SOUND = "cannot be replayed: "
"""Starts the role of a file that is intact, but of a kind that no tape can be made from."""
NO_DATA = "is empty: it is intact, but has no rows"
"""The role of a file that may have been written for a day without data."""
_SAME_BYTES = 4096


class UnreadableError(Exception):
    """Says why a file of a known vendor cannot be replayed, although it is intact."""


class Found(NamedTuple):
    file: File
    format: str
    """A format's title; empty for a file that none can read."""
    role: str
    """What the format calls this kind of file, or else why none can read it."""


class Group(NamedTuple):
    """Files that are read together."""

    files: tuple[Found, ...]
    fault: str = ""
    """Why they cannot be read, such as a missing partner."""
    ticker: str = ""
    """In upper case, if it is known without reading them."""
    fatal: bool = False
    """Whether the fault is an error even where there is other data to read."""


def paired(found: list[Found], book: str, ticker: str) -> Group:
    """A group that needs files whose role starts with ``book``, and files of trades."""
    files = tuple(without_copies(found))
    kinds = {item.role.split()[0] for item in files}
    missing = "trades" if "trades" not in kinds else "" if book in kinds else book
    names = ", ".join(str(item.file) for item in files)
    return Group(files, missing and f"{names}: no file beside it has its {missing}", ticker)


def without_copies(found: list[Found]) -> list[Found]:
    """Of the files of one role that start with the same bytes, the longest."""
    if len({item.role for item in found}) == len(found):
        return found
    alike: defaultdict[object, list[Found]] = defaultdict(list)
    for item in found:
        alike[item.role, item.file.head()[:_SAME_BYTES]].append(item)
    return [same[0] if len(same) == 1 else max(same, key=_plain_bytes) for same in alike.values()]


def _plain_bytes(found: Found) -> int:
    """The length of the content. A damaged copy has none, so that a sound one is read in its place."""
    file = found.file
    try:
        return int(cache.remembered(file.path, ("size", file.member), lambda: sum(map(len, file.chunks()))))
    except DataError:
        return 0


@dataclass(frozen=True)
class Format:
    """A folder of :mod:`lob_gym.data.readers` registers one as its ``FORMAT``.

    Attributes:
        title: the format's name in messages.
        recognise: a file's role, from its first bytes and the table in them; empty for another format's file.
        sources: the ticker-days of a group, given the picked symbols in upper case, or none for all. In
            place of a day with nothing to replay stands a note that says so.
        group: sorts files into groups. By default each file stands alone.
        named: a file's role where its name alone settles it, so that it need not be unpacked.
        guesses: the format has no mark of its own, and is tried after all others.
        empty_days: a day without data is a whole file with no rows, which is therefore no fault.
    """

    title: str
    recognise: Callable[[File, bytes, Table | None], str]
    sources: Callable[[Group, tuple[str, ...]], Sequence[FileSource | str]]
    group: Callable[[list[Found]], list[Group]] = lambda found: [Group((item,)) for item in found]
    named: Callable[[File], str] = lambda _: ""
    guesses: bool = False
    empty_days: bool = False
