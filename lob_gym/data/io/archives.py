"""Lists what a zip or 7z archive holds. No name in an archive is ever used as a path to write to."""

import zipfile
from pathlib import Path, PureWindowsPath

from lob_gym.data.io.file import File, check_expansion
from lob_gym.errors import DataError

SUFFIXES = (".zip", ".7z")
MAX_MEMBERS = 100_000


def is_junk(name: str) -> bool:
    """Say whether a name is that of a hidden file, or of what macOS, Office or fsck leave behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "lost+found")


def list_members(path: Path) -> list[File]:
    """List the files in an archive, after checking its table of contents."""
    contents = _read_contents(path)
    if len(contents) > MAX_MEMBERS:
        raise DataError(f"{path} holds {len(contents):,} files; the limit is {MAX_MEMBERS:,}")
    # Neither library hands out more than a member's declared size.
    check_expansion(path, path.stat().st_size, sum(size for _, size in contents))
    files = set()
    for name, _ in contents:
        inner_path = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
        if inner_path.anchor or ".." in inner_path.parts:
            raise DataError(f"{path} is refused: the path {name!r} leaves the archive's folder")
        if name.endswith(("/", "\\")) or any(map(is_junk, inner_path.parts)):
            continue
        if inner_path.suffix.lower() in SUFFIXES:
            raise DataError(f"{path} holds another archive, {name!r}; unpack the outer one first")
        if File(path, name) in files:
            raise DataError(f"{path} holds two files named {name!r}")
        files.add(File(path, name))
    return sorted(files)


def _read_contents(path: Path) -> list[tuple[str, int]]:
    """Read each member's name and unpacked size."""
    if path.suffix.lower() == ".7z":
        from lob_gym.data.io import seven_zip  # py7zr imports slowly

        return seven_zip.read_contents(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return [(item.filename, item.file_size) for item in archive.infolist()]
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DataError(f"{path} is damaged or cut off ({error})") from None
