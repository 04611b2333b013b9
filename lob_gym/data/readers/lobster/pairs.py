"""Match LOBSTER's message files with their book files, and name the ticker-day of each pair."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from lob_gym.data import cache
from lob_gym.data.builder.conventions import NASDAQ, date_in, name_and_date
from lob_gym.data.formats import VERSION, Found, Group
from lob_gym.data.io.file import EXTENSIONS, File
from lob_gym.data.io.table import table_of
from lob_gym.data.readers import unknown_table
from lob_gym.data.source import FileSource
from lob_gym.data.synthetic import TICKER_PREFIX
from lob_gym.data.tape import SYNTHETIC, Tape
from lob_gym.errors import DataError

MESSAGE, BOOK, MERGED = "message", "orderbook", "merged"
_STANDARD = re.compile(
    r"([^_ ]+)_(\d{4}-\d\d-\d\d)_(\d{1,10})_(\d{1,10})_(message|orderbook)_(\d{1,4})(?!\d)", re.IGNORECASE
)
_ROLE = re.compile(r"(?<![a-z])(?:(messages?|msgs?)|order[-_ ]?books?|books?|lob|ob)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class LobsterPair(FileSource):
    @property
    def messages(self) -> File:
        return self.files[0]

    def open(self) -> Tape:
        def parse() -> Tape:
            from lob_gym.data.readers.lobster.parse import read_pair

            return read_pair(
                self.messages, self.files[-1], self.ticker, self.date, self.venue, self.window_ns
            )

        contents = tuple(file.fingerprint() for file in self.files)
        key = cache.key_of("lobster", VERSION, contents, self.ticker, self.date, self.window_ns)
        return cache.cached_tape(key, parse)


def standard_role(file: File) -> str:
    """What a file is by its name alone, if it has the name that LOBSTER gave it."""
    match = _STANDARD.search(file.name)
    return match[5].lower() if match and EXTENSIONS.search(file.name) else ""


def role_in_name(file: File) -> str:
    match = _ROLE.search(file.name) if EXTENSIONS.search(file.name) else None
    return "" if match is None else MESSAGE if match[1] else BOOK


def match_up(found: list[Found]) -> list[Group]:
    """The pairs, and the halves left over. Names decide; failing that, being alone together in a folder."""
    groups = [Group((item,), ticker=_identity(item)[0]) for item in found if item.role == MERGED]
    left = sorted({item for item in found if item.role != MERGED})

    def by(key: Callable[[File], Hashable], agree: Callable[[list[Found]], bool]) -> None:
        alike: defaultdict[Hashable, list[Found]] = defaultdict(list)
        for half in left:
            alike[key(half.file)].append(half)
        left.clear()
        for halves in alike.values():
            first = {half.role: half for half in reversed(halves)}
            if len(first) == 2 and agree(halves):
                left.extend(half for half in halves if half != first[half.role])
                pair = first[MESSAGE], first[BOOK]
                groups.append(Group(pair, ticker=_identity(*pair)[0]))
            else:
                left.extend(halves)

    by(lambda file: (file.location.parent, _ROLE.sub("", file.name).lower()), lambda _: True)
    by(lambda file: (file.location.parent, _stem(file).lower()), lambda _: True)
    by(lambda file: (_ROLE.sub("", str(file.location.parent)), _stem(file).lower()), _alone)
    by(_standard_name, lambda halves: _standard_name(halves[0].file) is not None)
    by(lambda file: file.location.parent, _alone)
    # Any table of numbers in fours could be a book; only its name shows that it is meant as one.
    strays = (half for half in left if half.role == MESSAGE or role_in_name(half.file))
    paired = {
        (half.file.location.parent, half.file.stem): group.files for group in groups for half in group.files
    }
    for half in strays:
        if pair := paired.get((half.file.location.parent, half.file.stem)):  # x.csv.gz, beside x.csv
            pair = tuple(half if other.role == half.role else other for other in pair)
        groups.append(
            Group(pair or (half,), "" if pair else _no_partner(half), _identity(half)[0], fatal=True)
        )
    return groups


def sources(group: Group, picks: tuple[str, ...]) -> list[LobsterPair]:
    ticker, date, window_ns = _identity(*group.files)
    if date and not date_in(date):
        raise DataError(f"{group.files[0].file}: {date} is not a date")
    venue = SYNTHETIC if ticker.startswith(TICKER_PREFIX) else NASDAQ
    return [LobsterPair(ticker, date, venue, tuple(half.file for half in group.files), window_ns)]


def _no_partner(half: Found) -> str:
    other = BOOK if half.role == MESSAGE else MESSAGE
    table = None if standard_role(half.file) else table_of(half.file)
    if half.role == BOOK and table and any("time" in name for name in table.header):  # LOBSTER's has none
        return f"{half.file} has no partner among LOBSTER's files, and {unknown_table(table)}"
    expected = _ROLE.sub(other, half.file.name)
    where = f"{expected} beside it" if expected != half.file.name else "one beside it, named alike"
    return f"{half.file} has no partner: its {other} file is missing (expected {where})"


def _identity(*halves: Found) -> tuple[str, str, tuple[int, int] | None]:
    """The ticker, date and hours in a file's name, or else in those of its folder and archive."""
    file = next((half.file for half in halves if standard_role(half.file)), halves[0].file)
    if match := _STANDARD.search(file.name):
        return match[1].upper(), match[2], (int(match[3]) * 1_000_000, int(match[4]) * 1_000_000)
    return *name_and_date(_stem(file), file.location), None


def _stem(file: File) -> str:
    """The name, less what tells the two files of a pair apart."""
    return _ROLE.sub("", file.stem)


def _standard_name(file: File) -> tuple[str, ...] | None:
    match = _STANDARD.search(file.name.upper())
    return match.group(1, 2, 3, 4, 6) if match else None


def _alone(halves: list[Found]) -> bool:
    """One of each, whose names do not say that they are of different days or depths."""
    names = {_standard_name(half.file) for half in halves} - {None}
    return len(halves) == 2 and len(names) < 2 and len({date_in(h.file.name) for h in halves} - {""}) < 2
