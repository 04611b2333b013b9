"""Find the ticker-days that paths hold."""

import functools
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lob_gym.data import copies
from lob_gym.data.formats import NO_DATA, SOUND, Found, Group
from lob_gym.data.io import archives
from lob_gym.data.io.file import BadFileError, File
from lob_gym.data.io.table import table_of
from lob_gym.data.readers import formats, identify, unknown_table
from lob_gym.data.source import FileSource
from lob_gym.errors import DataError
from lob_gym.files import cache_root

MAX_FILES = 200_000
_KIND = re.compile(r"incremental_book_L2|book_snapshot_\d+|book_ticker|book|quotes?|trades?")
_FEED_NAME = re.compile(r"\.dbn(\.zst)?$|itch_?5|-v50", re.IGNORECASE)


@dataclass
class Listing:
    """What paths hold. Every file that is not read is named in one of its lists."""

    sources: list[FileSource] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Market data that is empty, damaged or incomplete."""
    left_out: list[str] = field(default_factory=list)
    """Market data that is sound, but is a copy or has nothing to replay."""
    ignored: list[str] = field(default_factory=list)
    """Other files."""


def discover(paths: Sequence[Path], past_bad_files: bool = False) -> Listing:
    """Find the ticker-days in files, archives and folders, each once.

    Args:
        paths: where to look. ``path#A,B@VENUE`` picks symbols.
        past_bad_files: whether files that are read together are read again without one that proves bad.
    """
    requests = [_split_picks(path) for path in paths]
    named = [path for path, _ in requests if path.is_file()]

    @functools.cache
    def groups_near(folder: Path | None, kind: str) -> list[Group]:
        """The groups of all the files named; with a folder, of its files too that are not of the same ``kind``."""
        found = _identify_all(named, [])  # a damaged file is reported in its own turn, if it was asked for
        taken = {(item.file.location.parent, item.file.stem) for item in found}  # x.csv stands for x.csv.gz
        others = _visible_files(folder.iterdir() if folder else [])
        beside = _identify_all([path for path in others if path.suffix.lower() != ".7z"], [])
        beside = [
            i for i in beside if i.format and (formats()[i.format].guesses or i.role.split()[0] != kind)
        ]
        found += (item for item in beside if (item.file.location.parent, item.file.stem) not in taken)
        return _groups(found)

    listing = Listing()
    for path, picks in requests:
        _list(path, picks, groups_near, listing, past_bad_files)
    try:
        listing.sources, repeated = copies.distinct(listing.sources)
        listing.left_out += repeated
    except DataError as error:
        listing.faults.append(str(error))
    return listing


def _split_picks(path: Path) -> tuple[Path, tuple[str, ...]]:
    picks: set[str] = set()
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)
    if "#" in path.name and not path.exists():
        name, _, symbols = path.name.rpartition("#")
        path, picks = path.parent / name, {symbol.strip().upper() for symbol in symbols.split(",")} - {""}
    if not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} {'is neither a file nor a folder' if path.exists() else 'does not exist'}")
    return path.parent.resolve() / path.name if path.is_file() else path.resolve(), tuple(sorted(picks))


def _groups(found: list[Found]) -> list[Group]:
    return [g for title, f in formats().items() for g in f.group([i for i in found if i.format == title])]


def _identify_all(paths: list[Path], faults: list[str]) -> list[Found]:
    found = []
    for path in paths:
        try:
            found += identify(path)
        except (DataError, OSError) as error:
            faults.append(str(error))
    return found


def _list(
    path: Path,
    picks: tuple[str, ...],
    groups_near: Callable[[Path | None, str], list[Group]],
    listing: Listing,
    past_bad_files: bool,
) -> None:
    faults: list[str] = []
    asked, picks = picks, tuple(sorted({pick.partition("@")[0] for pick in picks}))
    found = _identify_all(_walk(path) if path.is_dir() else [path], faults)
    groups = _groups(found)
    for folder in (None, path.parent) if path.is_file() and len(found) == 1 and found[0].format else ():
        if (
            not groups or groups[0].fault or folder is None
        ):  # it may have partners among the paths, or beside it
            kind = found[0].role.split()[0] if folder else ""
            groups = [group for group in groups_near(folder, kind) if found[0] in group.files][:1] or groups
    sources: list[FileSource] = []
    left_out: list[str] = []
    unread = deque(groups)
    while unread:
        group = unread.popleft()
        if picks and group.ticker not in (*picks, ""):
            continue
        if group.fault:
            partners = _unreadable_partners(path) if path.is_file() else []
            (faults if group.fatal else left_out).append("; ".join([group.fault, *partners]))
            continue
        try:
            days = formats()[group.files[0].format].sources(group, picks)
            sources += (day for day in days if not isinstance(day, str))
            left_out += (day for day in days if isinstance(day, str))
        except DataError as error:
            faults.append(str(error))
            if past_bad_files and isinstance(error, BadFileError):
                others = [item for item in group.files if item.file != error.file]
                unread += _groups(others) if len(others) < len(group.files) else []

    sources = [source for source in sources if not asked or _names(source) & set(asked)]
    grouped = {item for group in groups for item in group.files}
    shapes = {_shape(item.file): formats()[item.format] for item in grouped}
    ignored: list[str] = []
    for item in found:
        if not item.format:
            # A day that failed to download has no content to know it by, but it has the name of its fellows.
            fellows = shapes.get(_shape(item.file))
            lost = fellows or _FEED_NAME.search(item.file.name)
            note = f"{item.file} {item.role}"
            if not lost or item.role.startswith(SOUND):
                ignored.append(note)
            elif item.role == NO_DATA and fellows and fellows.empty_days:
                left_out.append(note)
            else:
                faults.append(note)
        elif item not in grouped and formats()[item.format].guesses:
            table = table_of(item.file)
            cause = (
                unknown_table(table) if table and table.header else "is a table of numbers with no partner"
            )
            ignored.append(f"{item.file} {cause}")
        elif item not in grouped and not picks:
            left_out.append(f"{item.file} shows no more than another file of its day")
    if not faults and (missing := set(asked).difference(*map(_names, sources))):
        known = ", ".join(sorted({group.ticker for group in groups} - {"", *missing})[:20])
        causes = "; ".join(left_out[:3]) or (known and f"it has {known}")
        faults.append(
            f"{path} has nothing to replay for {', '.join(sorted(missing))}{causes and '; '}{causes}"
        )
    elif not faults and not sources:
        causes = "; ".join((left_out or ignored)[:3])
        faults.append(
            f"{path} {'has nothing to replay' if left_out else 'holds no market data'}{causes and ': '}{causes}"
        )
    listing.sources += sources
    listing.faults += [fault for fault in faults if fault not in listing.faults]
    listing.left_out += left_out
    listing.ignored += ignored


def _unreadable_partners(path: Path) -> list[str]:
    """What is wrong with the files beside this one whose names differ from its own only in their kind."""
    name = _KIND.sub("", path.name)
    partners = [other for other in _visible_files(path.parent.iterdir()) if _KIND.sub("", other.name) == name]
    causes: list[str] = []
    found = _identify_all([other for other in partners if other != path], causes)
    return causes + [f"{item.file} {item.role}" for item in found if not item.format]


def _names(source: FileSource) -> set[str]:
    return {source.ticker.upper(), f"{source.ticker}@{source.venue}".upper()}


def _shape(file: File) -> str:
    """A file's name, less what changes from day to day, and what tells it from its partner."""
    return re.sub(r"\d+", "0", _KIND.sub("0", file.name))


def _visible_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in sorted(paths) if not archives.is_junk(path.name) and path.is_file()]


def _walk(root: Path) -> list[Path]:
    files: list[Path] = []
    seen = {cache_root().resolve()}

    def fail(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}")

    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not archives.is_junk(name))
        files += _visible_files(Path(folder, name) for name in names)
        if len(files) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files; name a folder inside it")
    return files
