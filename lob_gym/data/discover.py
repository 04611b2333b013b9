"""Find the ticker-days that paths hold."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from lob_gym.data.readers import archives, feeds, lobster_pairs
from lob_gym.data.readers.feeds import FeedDay
from lob_gym.data.readers.formats import OTHER, Found, identify
from lob_gym.data.readers.lobster_pairs import BOOK, MESSAGE, Half, LobsterPair, bare
from lob_gym.data.source import Source
from lob_gym.errors import DataError
from lob_gym.files import cache_root

MAX_FILES = 200_000


def discover(paths: list[Path]) -> list[Source]:
    """The ticker-days in these files, archives and folders, each once. ``path#A,B`` picks symbols."""
    requests = [_split_picks(path) for path in paths]
    named = [path for path, _ in requests if path.is_file()]
    neighbours = _Neighbours(named)
    return _distinct([source for path, picks in requests for source in _sources(path, picks, neighbours)])


def _split_picks(path: Path) -> tuple[Path, tuple[str, ...]]:
    picks: set[str] = set()
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)
    if "#" in path.name and not path.exists():
        name, _, symbols = path.name.rpartition("#")
        path, picks = path.parent / name, {symbol.strip().upper() for symbol in symbols.split(",")} - {""}
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is neither a file nor a folder")
    return path.parent.resolve() / path.name if path.is_file() else path.resolve(), tuple(sorted(picks))


class _Neighbours:
    """Finds the partner of a CSV that was named on its own: among the other paths, or else in its folder."""

    def __init__(self, named: list[Path]) -> None:
        self._named = named
        self._pairs: dict[Path | None, dict[str, LobsterPair]] = {}

    def pair_of(self, half: Half) -> LobsterPair:
        for folder in (None, half.file.path.parent):
            if folder not in self._pairs:
                paths = self._named if folder is None else _visible_files(folder.iterdir())
                pairs, _ = lobster_pairs.match_up(_halves(list(_identify_loose(paths))))
                self._pairs[folder] = {
                    bare(file): pair for pair in pairs for file in (pair.messages, pair.book)
                }
            if pair := self._pairs[folder].get(bare(half.file)):
                # The pair may have been made with a copy of the file, such as x.csv for x.csv.gz.
                return (
                    replace(pair, book=half.file) if half.role == BOOK else replace(pair, messages=half.file)
                )
        raise lobster_pairs.no_partner(half)


def _identify_loose(paths: list[Path]) -> Iterator[Found]:
    for path in paths:
        if path.suffix.lower() not in archives.SUFFIXES:
            try:
                yield from identify(path)
            except (DataError, OSError):  # a damaged neighbour is no concern of the file that was asked for
                continue


def _sources(path: Path, picks: tuple[str, ...], neighbours: _Neighbours) -> list[LobsterPair | FeedDay]:
    found = [item for file in (_walk(path) if path.is_dir() else [path]) for item in identify(file)]
    halves = _halves(found)
    if len(found) == 1 and halves and halves[0].file.path == path and not halves[0].file.member:
        pairs, strays = [neighbours.pair_of(halves[0])], list[Half]()
    else:
        pairs, strays = lobster_pairs.match_up(halves)
    for half in strays:
        # Any table of numbers in fours could be a book; only its name shows that it is meant as one.
        meant = half.role == MESSAGE or lobster_pairs.role_in_name(half.file)
        if meant and (not picks or lobster_pairs.identity(half).ticker in picks):
            raise lobster_pairs.no_partner(half)
    sources: list[LobsterPair | FeedDay] = [pair for pair in pairs if not picks or pair.ticker in picks]
    streams = [item for item in found if item.format not in (MESSAGE, BOOK, OTHER)]
    for item in streams:
        sources += feeds.find(item.file, item.format, picks)
    if missing := set(picks) - {source.ticker.upper() for source in sources}:
        known = sorted({pair.ticker for pair in pairs})[:20]
        listing = f"; it has {', '.join(known)}" if known else ""
        raise DataError(f"{path} has nothing to replay for {', '.join(sorted(missing))}{listing}")
    if not sources:
        raise _nothing_readable(path, found, bool(streams))
    return sources


def _nothing_readable(path: Path, found: list[Found], has_feeds: bool) -> DataError:
    if has_feeds:
        return DataError(f"{path} has nothing to replay: only a snapshot, or no activity in trading hours")
    reasons = [f"{item.file.name} {item.reason}" for item in found if item.reason][:3]
    return DataError(f"{path} holds no market data{': ' if reasons else ''}{'; '.join(reasons)}")


def _halves(found: list[Found]) -> list[Half]:
    return [Half(item.file, item.format, item.levels) for item in found if item.format in (MESSAGE, BOOK)]


def _visible_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in sorted(paths) if not archives.is_junk(path.name) and path.is_file()]


def _walk(root: Path) -> list[Path]:
    files: list[Path] = []
    seen = set()

    def fail(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}")

    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        real = Path(folder).resolve()
        if real in seen or real == cache_root().resolve():
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(
            name for name in subfolders if not archives.is_junk(name) and name != "lost+found"
        )
        files += _visible_files(Path(folder, name) for name in names)
        if len(files) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files; name a folder inside it")
    return files


def _distinct(sources: list[LobsterPair | FeedDay]) -> list[Source]:
    """Of the sources that overlap in time on one ticker-day, keep the longest, and then the deepest."""
    kept: defaultdict[object, list[LobsterPair | FeedDay]] = defaultdict(list)
    for source in sorted(sources, key=lambda s: (s.covers_ns[0] - s.covers_ns[1], -s.levels)):
        # With no date, only the file itself shows that two sources are the same.
        file = source.messages if isinstance(source, LobsterPair) else source.file
        same_day = kept[source.venue, source.ticker, source.date or file]
        start, end = source.covers_ns
        if not any(start < other.covers_ns[1] and other.covers_ns[0] < end for other in same_day):
            same_day.append(source)
    distinct = [source for day in kept.values() for source in day]
    distinct.sort(key=lambda s: (s.date, s.ticker, s.covers_ns))
    return list(distinct)
