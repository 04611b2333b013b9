"""Finds the ticker-days that files, archives and folders hold, and says why any other file is not read."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lob_gym.data import duplicates
from lob_gym.data.formats import NO_DATA, UNREPLAYABLE, FileGroup, Format, FoundFile
from lob_gym.data.io import archives
from lob_gym.data.io.file import BadFileError, File
from lob_gym.data.io.table_layout import detect_table
from lob_gym.data.readers import describe_unknown_table, identify, load_formats
from lob_gym.data.source import FileSource
from lob_gym.errors import DataError
from lob_gym.files import cache_root

MAX_FILES = 200_000
_KIND_IN_NAME = re.compile(r"incremental_book_L2|book_snapshot_\d+|book_ticker|book|quotes?|trades?")
_FEED_NAME = re.compile(r"\.dbn(\.zst)?$|itch_?5|-v50", re.IGNORECASE)


@dataclass
class Listing:
    """What some paths hold. Every file that is not read is named in one of the three lists of notes.

    Attributes:
        sources: The ticker-days that can be read.
        faults: Notes on market data that is empty, damaged or incomplete.
        left_out: Notes on market data that is sound, but is a copy or has nothing to replay.
        ignored: Notes on files that are not market data.
    """

    sources: list[FileSource] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    def extend(self, other: "Listing") -> None:
        """Add another listing to this one. A fault that is already here is not added again."""
        self.sources += other.sources
        self.faults += [fault for fault in other.faults if fault not in self.faults]
        self.left_out += other.left_out
        self.ignored += other.ignored


def discover(paths: Sequence[Path], past_bad_files: bool = False) -> Listing:
    """Find the ticker-days in files, archives and folders, each once.

    Args:
        paths: Where to look. ``path#A,B@VENUE`` picks symbols.
        past_bad_files: Whether files that are read together are read again without one that proves bad.
    """
    requests = [_split_picks(path) for path in paths]
    partners = _PartnerFinder([path for path, _ in requests if path.is_file()])
    listing = Listing()
    for path, picks in requests:
        listing.extend(_list_path(path, picks, partners, past_bad_files))
    try:
        listing.sources, repeated = duplicates.drop_duplicates(listing.sources)
        listing.left_out += repeated
    except DataError as error:
        listing.faults.append(str(error))
    return listing


def _split_picks(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Split ``path#A,B`` into an absolute path that exists, and the picks in upper case."""
    picks: set[str] = set()
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)
    if "#" in path.name and not path.exists():
        name, _, symbols = path.name.rpartition("#")
        path = path.parent / name
        picks = {symbol.strip().upper() for symbol in symbols.split(",")} - {""}
    if path.is_file():
        path = path.parent.resolve() / path.name  # a link keeps its own name, which may hold the ticker
    elif path.is_dir():
        path = path.resolve()
    elif path.exists():
        raise DataError(f"{path} is neither a file nor a folder")
    else:
        raise DataError(f"{path} does not exist")
    return path, tuple(sorted(picks))


class _PartnerFinder:
    """Finds the files that must be read with one that the user named: among the others named, or else beside it."""

    def __init__(self, named_files: list[Path]) -> None:
        self._named_files = named_files
        self._group_nearby = functools.cache(self._group_with_neighbours)

    def regroup(self, item: FoundFile, folder: Path, groups: list[FileGroup]) -> list[FileGroup]:
        """Return the group that a file forms with its partners, or else the ``groups`` that it forms alone."""
        groups = self._find_group(item, None, "") or groups
        if not groups or groups[0].fault:
            groups = self._find_group(item, folder, item.kind) or groups
        return groups

    def _find_group(self, item: FoundFile, folder: Path | None, kind: str) -> list[FileGroup]:
        return [group for group in self._group_nearby(folder, kind) if item in group.files][:1]

    def _group_with_neighbours(self, folder: Path | None, kind: str) -> list[FileGroup]:
        """Group all the named files, together with those of a ``folder`` that are not of this ``kind``."""
        found = _identify_files(self._named_files, [])  # a damaged file is reported in its own turn
        if folder is not None:
            taken = {item.file.unpacked_name for item in found}
            paths = [path for path in _keep_visible_files(folder.iterdir()) if path.suffix.lower() != ".7z"]
            for item in _identify_files(paths, []):
                may_be_partner = item.format and (_get_format(item).is_fallback or item.kind != kind)
                if may_be_partner and item.file.unpacked_name not in taken:
                    found.append(item)
        return _group_files(found)


def _list_path(path: Path, picks: tuple[str, ...], partners: _PartnerFinder, past_bad_files: bool) -> Listing:
    """List one file, archive or folder. A pick is a ticker, or ``TICKER@VENUE``."""
    listing = Listing()
    tickers = tuple(sorted({pick.partition("@")[0] for pick in picks}))
    found = _identify_files(_walk(path) if path.is_dir() else [path], listing.faults)
    groups = _group_files(found)
    if path.is_file() and len(found) == 1 and found[0].format:
        groups = partners.regroup(found[0], path.parent, groups)
    _add_sources(listing, path, groups, tickers, past_bad_files)
    if picks:
        listing.sources = [source for source in listing.sources if _list_pick_names(source) & set(picks)]
    _note_unread_files(listing, found, groups, has_picks=bool(picks))
    if not listing.faults:
        _note_missing_data(listing, path, groups, picks)
    return listing


def _add_sources(
    listing: Listing, path: Path, groups: list[FileGroup], tickers: tuple[str, ...], past_bad_files: bool
) -> None:
    """Add the ticker-days of each group to the listing, or a note on why it has none."""
    unread = deque(groups)
    while unread:
        group = unread.popleft()
        if tickers and group.ticker and group.ticker not in tickers:
            continue
        if group.fault:
            partner_faults = _describe_unreadable_partners(path) if path.is_file() else []
            notes = listing.faults if group.is_fatal else listing.left_out
            notes.append("; ".join([group.fault, *partner_faults]))
            continue
        try:
            days = _get_format(group.files[0]).list_sources(group, tickers)
        except DataError as error:
            listing.faults.append(str(error))
            if past_bad_files and isinstance(error, BadFileError):
                others = [item for item in group.files if item.file != error.file]
                if len(others) < len(group.files):
                    unread += _group_files(others)
        else:
            listing.sources += [day for day in days if not isinstance(day, str)]
            listing.left_out += [day for day in days if isinstance(day, str)]


def _note_unread_files(
    listing: Listing, found: list[FoundFile], groups: list[FileGroup], has_picks: bool
) -> None:
    """Add a note for each file that is in no group."""
    grouped = {item for group in groups for item in group.files}
    formats_by_pattern = {_generalise_name(item.file): _get_format(item) for item in grouped}
    for item in found:
        if not item.format:
            _note_unrecognised_file(listing, item, formats_by_pattern.get(_generalise_name(item.file)))
        elif item in grouped:
            continue
        elif _get_format(item).is_fallback:
            table = detect_table(item.file)
            cause = "is a table of numbers with no partner"
            if table and table.header:
                cause = describe_unknown_table(table)
            listing.ignored.append(f"{item.file} {cause}")
        elif not has_picks:
            listing.left_out.append(f"{item.file} shows no more than another file of its day")


def _note_unrecognised_file(listing: Listing, item: FoundFile, format_by_name: Format | None) -> None:
    """Add a note on a file that no format can read, given the format of any files that are named like it.

    A day that failed to download has no content to know it by, but it is named like the other days.
    """
    note = f"{item.file} {item.role}"
    is_named_like_data = format_by_name or _FEED_NAME.search(item.file.name)
    if not is_named_like_data or item.role.startswith(UNREPLAYABLE):
        listing.ignored.append(note)
    elif item.role == NO_DATA and format_by_name and format_by_name.allows_empty_days:
        listing.left_out.append(note)
    else:
        listing.faults.append(note)


def _note_missing_data(listing: Listing, path: Path, groups: list[FileGroup], picks: tuple[str, ...]) -> None:
    """Add a fault if the path has no tape for one of the picks, or no tape at all."""
    missing = set(picks)
    for source in listing.sources:
        missing -= _list_pick_names(source)
    if missing:
        fault = f"{path} has nothing to replay for {', '.join(sorted(missing))}"
        other_tickers = sorted({group.ticker for group in groups} - {"", *missing})
        if listing.left_out:
            fault += "; " + "; ".join(listing.left_out[:3])
        elif other_tickers:
            fault += f"; it has {', '.join(other_tickers[:20])}"
        listing.faults.append(fault)
    elif not listing.sources:
        fault = f"{path} has nothing to replay" if listing.left_out else f"{path} holds no market data"
        causes = listing.left_out or listing.ignored
        if causes:
            fault += ": " + "; ".join(causes[:3])
        listing.faults.append(fault)


def _get_format(item: FoundFile) -> Format:
    return load_formats()[item.format]


def _group_files(found: list[FoundFile]) -> list[FileGroup]:
    """Have each format sort its own files into groups."""
    groups = []
    for title, format in load_formats().items():
        groups += format.group([item for item in found if item.format == title])
    return groups


def _identify_files(paths: list[Path], faults: list[str]) -> list[FoundFile]:
    """Identify each file, and each member of an archive. What cannot be read is added to ``faults``."""
    found = []
    for path in paths:
        try:
            found += identify(path)
        except (DataError, OSError) as error:
            faults.append(str(error))
    return found


def _describe_unreadable_partners(path: Path) -> list[str]:
    """Say what is wrong with the files beside this one whose names differ from its own only in their kind."""
    name = _KIND_IN_NAME.sub("", path.name)
    neighbours = _keep_visible_files(path.parent.iterdir())
    partners = [other for other in neighbours if other != path and _KIND_IN_NAME.sub("", other.name) == name]
    causes: list[str] = []
    found = _identify_files(partners, causes)
    return causes + [f"{item.file} {item.role}" for item in found if not item.format]


def _list_pick_names(source: FileSource) -> set[str]:
    """List the picks that select this source."""
    return {source.ticker.upper(), f"{source.ticker}@{source.venue}".upper()}


def _generalise_name(file: File) -> str:
    """Blank out the parts of a file's name that change from day to day, or that tell it from its partner."""
    return re.sub(r"\d+", "0", _KIND_IN_NAME.sub("0", file.name))


def _keep_visible_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in sorted(paths) if not archives.is_junk(path.name) and path.is_file()]


def _walk(root: Path) -> list[Path]:
    """List the visible files under a folder. Links are followed once, and the cache is passed over."""
    files: list[Path] = []
    visited = {cache_root().resolve()}

    def fail(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}")

    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        real_folder = Path(folder).resolve()
        if real_folder in visited:
            subfolders.clear()
            continue
        visited.add(real_folder)
        subfolders[:] = sorted(name for name in subfolders if not archives.is_junk(name))
        files += _keep_visible_files(Path(folder, name) for name in names)
        if len(files) > MAX_FILES:
            raise DataError(f"{root} holds over {MAX_FILES:,} files; name a folder inside it")
    return files
