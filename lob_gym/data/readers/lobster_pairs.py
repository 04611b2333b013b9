"""Match LOBSTER's message files with their book files, and name the ticker-day of each pair."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from lob_gym.data import cache, readers
from lob_gym.data.readers.conventions import DAY_NS, NASDAQ, date_in
from lob_gym.data.readers.files import File
from lob_gym.data.synthetic import TICKER_PREFIX
from lob_gym.data.tape import SYNTHETIC, Tape
from lob_gym.errors import DataError

MESSAGE, BOOK = "message", "orderbook"
_STANDARD = re.compile(
    r"([^_ ]+)_(\d{4}-\d\d-\d\d)_(\d{1,10})_(\d{1,10})_(message|orderbook)_(\d{1,4})(?!\d)", re.IGNORECASE
)
_ROLE = re.compile(r"(?<![a-z])(?:(messages?|msgs?)|order[-_ ]?books?|books?|lob|ob)(?![a-z])", re.IGNORECASE)
_EXTENSIONS = re.compile(r"(\.(csv|tsv|txt|gz|zst))+$", re.IGNORECASE)
_TICKER = re.compile(r"(?<![A-Za-z0-9])(?!LOBSTER)[A-Z][A-Z0-9.]{0,9}(?![A-Za-z0-9])")


class Half(NamedTuple):
    """One file of a pair."""

    file: File
    role: str
    levels: int

    @property
    def stem(self) -> str:
        """The name, less what tells the two files of a pair apart."""
        return _ROLE.sub("", _EXTENSIONS.sub("", self.file.name))


@dataclass(frozen=True)
class LobsterPair:
    ticker: str
    date: str
    window_ns: tuple[int, int] | None
    """The hours that were ordered, if the name says."""
    levels: int
    messages: File
    book: File

    @property
    def venue(self) -> str:
        return SYNTHETIC if self.ticker.startswith(TICKER_PREFIX) else NASDAQ

    @property
    def covers_ns(self) -> tuple[int, int]:
        return self.window_ns or (0, DAY_NS)

    def open(self) -> Tape:
        contents = self.messages.fingerprint(), self.book.fingerprint()
        key = cache.key_of("lobster", readers.VERSION, contents, self.ticker, self.date, self.window_ns)
        return cache.cached_tape(key, self._parse)

    def _parse(self) -> Tape:
        from lob_gym.data.readers.lobster import read_pair

        return read_pair(self)


def bare(file: File) -> str:
    """A file's path without the extensions that say how it is packed."""
    return _EXTENSIONS.sub("", str(file))


def standard_half(file: File) -> Half | None:
    """What a file is by its name alone, if it has the name that LOBSTER gave it."""
    match = _STANDARD.search(file.name)
    if match and _EXTENSIONS.search(file.name):
        return Half(file, match[5].lower(), int(match[6]))
    return None


def role_in_name(file: File) -> str:
    match = _ROLE.search(file.name) if _EXTENSIONS.search(file.name) else None
    return "" if match is None else MESSAGE if match[1] else BOOK


def match_up(halves: list[Half]) -> tuple[list[LobsterPair], list[Half]]:
    """The pairs, and the files left over. Names decide; failing that, being alone together in a folder."""
    pairs: list[LobsterPair] = []
    left = sorted(set(halves))

    def by(key: Callable[[Half], Hashable], agree: Callable[[list[Half], list[Half]], bool]) -> None:
        groups: defaultdict[Hashable, dict[str, list[Half]]] = defaultdict(lambda: {MESSAGE: [], BOOK: []})
        for half in left:
            groups[key(half)][half.role].append(half)
        left.clear()
        for group in groups.values():
            messages, books = group[MESSAGE], group[BOOK]
            if messages and books and agree(messages, books):
                pairs.append(_pair(messages[0], books[0]))
            else:
                left.extend(messages + books)

    by(lambda half: (half.file.location.parent, half.stem.lower()), lambda *_: True)
    by(lambda half: (_ROLE.sub("", str(half.file.location.parent)), half.stem.lower()), _alone)
    by(_standard_name, lambda messages, _: _standard_name(messages[0]) is not None)
    by(lambda half: half.file.location.parent, _alone)
    return pairs, left


def no_partner(half: Half) -> DataError:
    other = BOOK if half.role == MESSAGE else MESSAGE
    expected = _ROLE.sub(other, half.file.name)
    where = f"{expected} beside it" if expected != half.file.name else "one beside it, named alike"
    return DataError(f"{half.file} has no partner: its {other} file is missing (expected {where})")


def identity(half: Half) -> LobsterPair:
    """The ticker, date and hours in a file's name, or else in those of its folder and archive."""
    if match := _STANDARD.search(half.file.name):
        if not date_in(match[2]):
            raise DataError(f"{half.file}: {match[2]} is not a date")
        window_ns = int(match[3]) * 1_000_000, int(match[4]) * 1_000_000
        return LobsterPair(match[1].upper(), match[2], window_ns, half.levels, half.file, half.file)
    names = [half.stem, *(folder.stem for folder in half.file.location.parents[:2])]
    date = next(filter(None, map(date_in, names)), "")
    word = re.match(r"[\W_]*([A-Za-z][A-Za-z0-9]*)", half.stem)
    capitals = _TICKER.search(half.stem) or (None if word else _TICKER.search(" ".join(names)))
    ticker = capitals[0] if capitals else word[1].upper() if word else "UNNAMED"
    return LobsterPair(ticker, date, None, half.levels, half.file, half.file)


def _pair(messages: Half, book: Half) -> LobsterPair:
    named = identity(book if standard_half(book.file) and not standard_half(messages.file) else messages)
    return dataclasses.replace(named, levels=book.levels, messages=messages.file, book=book.file)


def _standard_name(half: Half) -> tuple[str, ...] | None:
    match = _STANDARD.search(half.file.name.upper())
    return match.group(1, 2, 3, 4, 6) if match else None


def _alone(messages: list[Half], books: list[Half]) -> bool:
    """One of each, whose names do not say that they are of different days or depths."""
    if len(messages) > 1 or len(books) > 1:
        return False
    names = {_standard_name(half) for half in messages + books} - {None}
    return len(names) < 2 and len({date_in(half.file.name) for half in messages + books} - {""}) < 2
