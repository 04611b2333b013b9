"""Reads 7z archives.

A solid archive can only be read from its start, so taking one day at a time would cost quadratic time.
Instead one pass copies every member into the cache, as a zstd file of its own.
"""

import io
import lzma
import os
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath

import py7zr
from py7zr.exceptions import ArchiveError, PasswordRequired, UnsupportedCompressionMethodError
from py7zr.io import NullIO, Py7zIO, WriterFactory

from lob_gym.data import cache
from lob_gym.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def read_contents(path: Path) -> list[tuple[str, int]]:
    """Read each member's name and size. A folder's name ends in a slash."""
    with _open_archive(path) as archive:
        items = archive.list()
    return [
        (f"{item.filename}/" if item.is_directory else item.filename, item.uncompressed) for item in items
    ]


def open_member(path: Path, digest: str, member: str) -> zstd.ZstdFile:
    """Open the cached copy of a member. If it is missing or damaged, the archive is unpacked."""
    copy = cache.ensure_folder(cache.UNPACKED) / digest / _name_copy(member)
    with cache.lock(digest):
        if not _is_intact(copy):
            _copy_members(path, copy.parent)
    return zstd.ZstdFile(copy)


def _copy_members(path: Path, folder: Path) -> None:
    """Copy every member into a folder of the cache, where each appears only once it is whole."""
    with tempfile.TemporaryDirectory(dir=cache.ensure_folder(cache.SCRATCH)) as scratch:
        with _open_archive(path) as archive, closing(_MemberWriter(Path(scratch))) as writer:
            archive.extractall(factory=writer)
        folder.mkdir(exist_ok=True)
        for copy in Path(scratch).iterdir():
            copy.replace(folder / copy.name)


@contextmanager
def _open_archive(path: Path) -> Iterator[py7zr.SevenZipFile]:
    try:
        with path.open("rb") as file, py7zr.SevenZipFile(file) as archive:
            yield archive
    except PasswordRequired:
        raise DataError(f"{path} needs a password; unpack it first") from None
    except UnsupportedCompressionMethodError:
        raise DataError(f"{path} is packed by a method that cannot be read here; unpack it first") from None
    except (ArchiveError, lzma.LZMAError, zlib.error, struct.error, EOFError) as error:
        raise DataError(f"{path} is damaged or cut off ({error})") from None


def _name_copy(member: str) -> str:
    return f"{cache.make_key(str(PurePosixPath(member)))}.zst"


def _is_intact(copy: Path) -> bool:
    with suppress(FileNotFoundError, EOFError, zstd.ZstdError), zstd.ZstdFile(copy) as stream:
        return stream.seek(0, os.SEEK_END) >= 0
    return False


class _MemberWriter(NullIO, WriterFactory):
    """Writes one member after another. Each is closed by the next, as not every py7zr closes them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stream = zstd.ZstdFile(io.BytesIO(), "w")  # a stand-in until the first member

    def create(self, filename: str) -> Py7zIO:
        self.close()
        options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        self._stream = zstd.ZstdFile(self._folder / _name_copy(filename), "w", options=options)
        self._stream.write(b"")  # or an empty member would have no frame
        return self

    def write(self, data: bytes | bytearray) -> int:
        return self._stream.write(data)

    def close(self) -> None:
        self._stream.close()
