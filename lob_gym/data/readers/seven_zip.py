"""7z archives.

A solid archive can only be read from its start, so taking one day at a time would cost quadratic time.
Instead one pass copies every member into the cache, as a zstd file of its own.
"""

import lzma
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import py7zr
import zstandard
from py7zr.exceptions import ArchiveError, PasswordRequired
from py7zr.io import NullIO, Py7zIO, WriterFactory

from lob_gym.data import cache
from lob_gym.data.readers.files import File
from lob_gym.errors import DataError


def contents(path: Path) -> list[tuple[str, int]]:
    """Each member's name and size. A folder's name ends in a slash."""
    with _opened(path) as archive:
        return [(item.filename + "/" * item.is_directory, item.uncompressed) for item in archive.list()]


def unpacked(file: File) -> Path:
    """The cached copy of a member. If it is missing or damaged, the archive is unpacked."""
    digest, _ = file.fingerprint()
    copy = cache.folder(cache.UNPACKED) / digest / _copy_name(file.member)
    if _intact(copy):
        return copy
    with cache.locked(digest):
        if not _intact(copy):
            with tempfile.TemporaryDirectory(dir=cache.folder(cache.SCRATCH)) as scratch:
                with _opened(file.path) as archive:
                    archive.extractall(factory=_Copies(Path(scratch)))
                copy.parent.mkdir(exist_ok=True)
                for made in Path(scratch).iterdir():
                    shutil.move(made, copy.with_name(made.name))
    return copy


@contextmanager
def _opened(path: Path) -> Iterator[py7zr.SevenZipFile]:
    try:
        with path.open("rb") as file, py7zr.SevenZipFile(file) as archive:
            yield archive
    except PasswordRequired:
        raise DataError(f"{path} needs a password; unpack it first") from None
    except (ArchiveError, lzma.LZMAError, zlib.error, struct.error, EOFError) as error:
        raise DataError(f"{path} is damaged or cut off ({error})") from None


def _copy_name(member: str) -> str:
    return f"{cache.key_of(str(PurePosixPath(member)))}.zst"


def _intact(copy: Path) -> bool:
    try:
        return copy.stat().st_size > 0 and all(File(copy).chunks())
    except (FileNotFoundError, DataError):
        return False


class _Copy(NullIO):
    def __init__(self, path: Path) -> None:
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._stream: BinaryIO = compressor.stream_writer(path.open("wb"))

    def write(self, data: bytes | bytearray) -> int:
        self._stream.write(data)
        return len(data)

    def close(self) -> None:
        self._stream.close()


class _Copies(WriterFactory):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self, filename: str) -> Py7zIO:
        return _Copy(self._folder / _copy_name(filename))
