"""Reads a file, on disk or inside an archive, as a stream of plain bytes, whatever it was compressed with."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from lob_gym.data import cache
from lob_gym.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_EXPANSION = 1000
"""How many times its packed size anything may grow to, once it is past ``FREE_BYTES``."""
FREE_BYTES = 256 << 20
HEAD_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 20
CHUNK_BYTES = 4 << 20
EXTENSIONS = re.compile(r"(\.(csv|tsv|txt|parquet|pq|gz|zst|xz|bz2))+$", re.IGNORECASE)
# The module that unpacks a file, by the bytes that the file starts with.
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip,
    b"\x28\xb5\x2f\xfd": zstd,
    b"P*M\x18": zstd,
    b"\xfd7zXZ": lzma,
}
_DECOMPRESSORS |= {b"BZh%d1AY" % level: bz2 for level in range(1, 10)}
_DAMAGE_ERRORS = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, zstd.ZstdError)


@dataclass(frozen=True, order=True)
class File:
    """A file on disk, or a member of an archive.

    Attributes:
        path: The file, or the archive that holds it.
        member: The name inside the archive, or an empty string for a file on disk.
    """

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return make_printable(f"{self.path}/{self.member}" if self.member else str(self.path))

    @property
    def location(self) -> PurePosixPath:
        """Where the file would be if its archive were a folder."""
        return PurePosixPath(self.path.as_posix(), self.member.replace("\\", "/"))

    @property
    def name(self) -> str:
        """The file's own name, as printable text."""
        return make_printable(self.location.name)

    @property
    def stem(self) -> str:
        """The name, without the extensions that say how it is saved and packed."""
        return EXTENSIONS.sub("", self.name)

    @property
    def unpacked_name(self) -> tuple[PurePosixPath, str]:
        """The folder and the stem, which ``x.csv`` shares with an ``x.csv.gz`` beside it."""
        return self.location.parent, self.stem

    def fingerprint(self) -> tuple[str, str]:
        """Return a value that changes whenever the content does. Each version of a file is hashed only once."""

        def digest() -> str:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

        return cache.remember(self.path, "digest", digest), self.member

    def head(self) -> bytes:
        """Read the first ``HEAD_BYTES``, or all of a shorter file."""
        with closing(self.chunks(HEAD_BYTES)) as chunks:
            return next(chunks, b"")

    def chunks(self, size: int = CHUNK_BYTES) -> Generator[bytes, None, None]:
        """Yield the content, decompressed, in pieces of ``size`` bytes but for the last."""
        try:
            with ExitStack() as stack:
                packed = self._open(stack)
                plain = _decompress(packed, stack)
                for chunk in iter(lambda: plain.read(size), b""):
                    check_expansion(self, packed.tell(), plain.tell())
                    yield chunk
        except _DAMAGE_ERRORS as error:
            raise DataError(f"{self} is damaged or cut off ({error})") from None
        except OSError as error:  # bz2 reports damage in this way, with no error number
            cause = f"cannot be read ({error.strerror})" if error.errno else f"is damaged ({error})"
            raise DataError(f"{self} {cause}") from None

    def seekable(self) -> Path | io.BytesIO:
        """Return the content for a library that does not read in order. Only a packed file is held in memory."""
        with self.path.open("rb") as file:
            is_plain = not self.member and not file.read(8).startswith(tuple(_DECOMPRESSORS))
        return self.path if is_plain else io.BytesIO(b"".join(self.chunks()))

    def _open(self, stack: ExitStack) -> Any:
        """Open the bytes as they are stored, until ``stack`` closes."""
        if not self.member:
            return stack.enter_context(self.path.open("rb"))
        if self.path.suffix.lower() == ".7z":
            from lob_gym.data.io.seven_zip import open_member  # py7zr imports slowly

            digest, _ = self.fingerprint()
            return stack.enter_context(open_member(self.path, digest, self.member))
        try:
            archive = stack.enter_context(zipfile.ZipFile(self.path))
            return stack.enter_context(archive.open(self.member))
        except RuntimeError as error:  # a password, or a method such as Deflate64
            raise DataError(f"{self} cannot be read ({error}); unpack the archive first") from None


def _decompress(stream: Any, stack: ExitStack) -> Any:
    """Wrap a stream in the decompressor that its first bytes call for, if any."""
    start = stream.peek(8)
    for magic, module in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return stack.enter_context(module.open(stream))
    return stream


class BadFileError(DataError):
    """One ``file`` of several has a fault, and the others may be read without it."""

    file: object


@contextmanager
def blame_errors_on(file: object) -> Iterator[None]:
    """Turn any ``DataError`` within the block into a ``BadFileError`` of this file."""
    try:
        yield
    except DataError as error:
        fault = BadFileError(str(error))
        fault.file = file
        raise fault from None


def read_whole_lines(file: File, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Yield a text file in pieces that end where a line does."""
    rest = b""
    ends_lines_with_return = False  # as classic Mac OS did
    for number, chunk in enumerate(file.chunks(size)):
        if number == 0:
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
            ends_lines_with_return = b"\n" not in chunk
        if ends_lines_with_return:
            chunk = chunk.replace(b"\r", b"\n")
        end = chunk.rfind(b"\n") + 1
        if end:
            yield b"".join([rest, memoryview(chunk)[:end]])
            rest = b""
        rest += chunk[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise DataError(f"{file} has a line of over {MAX_LINE_BYTES:,} bytes")
    if rest:
        yield rest


def make_printable(text: str) -> str:
    """Put a question mark for whatever a terminal would act on, in text from a file or its name."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def check_expansion(what: object, packed_bytes: int, expanded_bytes: int) -> None:
    """Refuse a file or an archive that expands like a decompression bomb."""
    if expanded_bytes > max(FREE_BYTES, MAX_EXPANSION * packed_bytes):
        raise DataError(
            f"{what} expands past {FREE_BYTES >> 20} MiB and {MAX_EXPANSION:,} times its size, "
            "which market data does not; if you trust it, unpack it yourself"
        )
