"""Matches LOBSTER's message files with their book files, and names the ticker-day of each pair."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from lob_gym.data import cache
from lob_gym.data.builder.conventions import NASDAQ
from lob_gym.data.file_names import find_date, guess_ticker_and_date
from lob_gym.data.formats import VERSION, FileGroup, FoundFile
from lob_gym.data.io.file import EXTENSIONS, File
from lob_gym.data.io.table_layout import detect_table
from lob_gym.data.readers import describe_unknown_table
from lob_gym.data.source import FileSource
from lob_gym.data.synthetic import TICKER_PREFIX
from lob_gym.data.tape import SYNTHETIC, Tape
from lob_gym.errors import DataError

MESSAGE = "message"
BOOK = "orderbook"
MERGED = "merged"
_STANDARD_NAME = re.compile(
    r"(?P<ticker>[^_ ]+)_(?P<date>\d{4}-\d\d-\d\d)_(?P<from_ms>\d{1,10})_(?P<until_ms>\d{1,10})"
    r"_(?P<role>message|orderbook)_(?P<levels>\d{1,4})(?!\d)",
    re.IGNORECASE,
)
_ROLE_WORD = re.compile(
    r"(?<![a-z])(?:(?P<message>messages?|msgs?)|order[-_ ]?books?|books?|lob|ob)(?![a-z])", re.IGNORECASE
)


@dataclass(frozen=True)
class LobsterPair(FileSource):
    """The source of a tape in a message file and a book file, or in one file that holds both."""

    @property
    def messages(self) -> File:
        """The file that holds the messages."""
        return self.files[0]

    def open(self) -> Tape:
        """Return the tape, which is parsed if it is not in the cache."""
        contents = tuple(file.fingerprint() for file in self.files)
        key = cache.make_key("lobster", VERSION, contents, self.ticker, self.date, self.window_ns)
        return cache.cached_tape(key, self._parse)

    def _parse(self) -> Tape:
        from lob_gym.data.readers.lobster.parse import read_pair  # polars imports slowly

        return read_pair(self)


class _PairName(NamedTuple):
    """The ticker, date and hours that a pair's names state."""

    ticker: str
    date: str
    window_ns: tuple[int, int] | None


def read_standard_role(file: File) -> str:
    """Return a file's role if it has the name that LOBSTER gave it, or else an empty string."""
    match = _STANDARD_NAME.search(file.name)
    return match["role"].lower() if match and EXTENSIONS.search(file.name) else ""


def guess_role_from_name(file: File) -> str:
    """Return the role that a word in a table's name suggests, such as ``msgs`` or ``lob``, or an empty string."""
    match = _ROLE_WORD.search(file.name)
    if not (match and EXTENSIONS.search(file.name)):
        return ""
    return MESSAGE if match["message"] else BOOK


def pair_files(found: list[FoundFile]) -> list[FileGroup]:
    """Group the files into pairs, and make a faulty group of each half that is left over.

    Names decide. Failing that, two files are a pair if they are alone together in a folder.
    """
    groups = [_make_group(item) for item in found if item.role == MERGED]
    unpaired = sorted({item for item in found if item.role != MERGED})
    # Each rule is a key that the halves must share, and a test that all with that key must pass.
    rules: list[tuple[Callable[[File], Hashable], Callable[[list[FoundFile]], bool]]] = [
        (_key_by_name, _accept_any),
        (_key_by_stem, _accept_any),
        (_key_by_stem_across_folders, _are_alone_together),
        (_key_by_standard_name, _have_standard_names),
        (_key_by_folder, _are_alone_together),
    ]
    for key, accepts in rules:
        pairs, unpaired = _pair_by(unpaired, key, accepts)
        groups += pairs
    return groups + _group_leftovers(unpaired, groups)


def list_sources(group: FileGroup, picks: tuple[str, ...]) -> list[LobsterPair]:
    """List the one ticker-day that a pair holds."""
    ticker, date, window_ns = _name_pair(*group.files)
    if date and not find_date(date):
        raise DataError(f"{group.files[0].file}: {date} is not a date")
    venue = SYNTHETIC if ticker.startswith(TICKER_PREFIX) else NASDAQ
    return [LobsterPair(ticker, date, venue, tuple(item.file for item in group.files), window_ns)]


def _make_group(*items: FoundFile) -> FileGroup:
    return FileGroup(items, ticker=_name_pair(*items).ticker)


def _pair_by(
    halves: list[FoundFile], key: Callable[[File], Hashable], accepts: Callable[[list[FoundFile]], bool]
) -> tuple[list[FileGroup], list[FoundFile]]:
    """Pair the first message file and the first book file of each key. Return the pairs, and the halves left."""
    by_key: defaultdict[Hashable, list[FoundFile]] = defaultdict(list)
    for half in halves:
        by_key[key(half.file)].append(half)
    pairs = []
    unpaired = []
    for candidates in by_key.values():
        messages = [half for half in candidates if half.role == MESSAGE]
        books = [half for half in candidates if half.role == BOOK]
        if messages and books and accepts(candidates):
            pairs.append(_make_group(messages[0], books[0]))
            unpaired += [half for half in candidates if half not in (messages[0], books[0])]
        else:
            unpaired += candidates
    return pairs, unpaired


def _group_leftovers(unpaired: list[FoundFile], groups: list[FileGroup]) -> list[FileGroup]:
    """Group each unpaired half alone, or with the partner of its copy, such as ``x.csv`` for ``x.csv.gz``."""
    groups_by_name = {item.file.unpacked_name: group for group in groups for item in group.files}
    leftovers = []
    for half in unpaired:
        # Any table of numbers in fours could be a book; only its name shows that it is meant as one.
        if half.role == BOOK and not guess_role_from_name(half.file):
            continue
        ticker = _name_pair(half).ticker
        group_of_copy = groups_by_name.get(half.file.unpacked_name)
        if group_of_copy:
            files = tuple(half if item.role == half.role else item for item in group_of_copy.files)
            leftovers.append(FileGroup(files, ticker=ticker, is_fatal=True))
        else:
            leftovers.append(FileGroup((half,), _describe_missing_partner(half), ticker, is_fatal=True))
    return leftovers


def _describe_missing_partner(half: FoundFile) -> str:
    table = None if read_standard_role(half.file) else detect_table(half.file)
    if (
        half.role == BOOK and table and any("time" in heading for heading in table.header)
    ):  # LOBSTER's has none
        return f"{half.file} has no partner among LOBSTER's files, and {describe_unknown_table(table)}"
    other_role = BOOK if half.role == MESSAGE else MESSAGE
    expected = _ROLE_WORD.sub(other_role, half.file.name)
    where = f"{expected} beside it" if expected != half.file.name else "one beside it, named alike"
    return f"{half.file} has no partner: its {other_role} file is missing (expected {where})"


def _name_pair(*items: FoundFile) -> _PairName:
    """Read the ticker, date and hours from a file's name, or else from those of its folder and archive."""
    file = next((item.file for item in items if read_standard_role(item.file)), items[0].file)
    match = _STANDARD_NAME.search(file.name)
    if match:
        window_ns = int(match["from_ms"]) * 1_000_000, int(match["until_ms"]) * 1_000_000
        return _PairName(match["ticker"].upper(), match["date"], window_ns)
    ticker, date = guess_ticker_and_date(_drop_role(file.stem), file.location)
    return _PairName(ticker, date, None)


def _drop_role(name: str) -> str:
    """Remove from a name the word that tells the two files of a pair apart."""
    return _ROLE_WORD.sub("", name)


def _key_by_name(file: File) -> Hashable:
    return file.location.parent, _drop_role(file.name).lower()


def _key_by_stem(file: File) -> Hashable:
    return file.location.parent, _drop_role(file.stem).lower()


def _key_by_stem_across_folders(file: File) -> Hashable:
    """Match files such as ``messages/x.csv`` and ``books/x.csv``."""
    return _drop_role(str(file.location.parent)), _drop_role(file.stem).lower()


def _key_by_standard_name(file: File) -> Hashable:
    match = _STANDARD_NAME.search(file.name.upper())
    return match.group("ticker", "date", "from_ms", "until_ms", "levels") if match else None


def _key_by_folder(file: File) -> Hashable:
    return file.location.parent


def _accept_any(halves: list[FoundFile]) -> bool:
    return True


def _have_standard_names(halves: list[FoundFile]) -> bool:
    return _key_by_standard_name(halves[0].file) is not None


def _are_alone_together(halves: list[FoundFile]) -> bool:
    """Say whether there are just two, whose names do not say that they are of different days or depths."""
    standard_names = {_key_by_standard_name(half.file) for half in halves} - {None}
    dates = {find_date(half.file.name) for half in halves} - {""}
    return len(halves) == 2 and len(standard_names) < 2 and len(dates) < 2
