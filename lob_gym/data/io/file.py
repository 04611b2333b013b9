"""A file on disk or inside an archive, read as a stream of plain bytes whatever it was compressed with."""

import bz2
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
_PACKED: dict[bytes, Any] = {
    b"\x1f\x8b": gzip,
    b"\x28\xb5\x2f\xfd": zstd,
    b"P*M\x18": zstd,
    b"\xfd7zXZ": lzma,
}
_PACKED |= {b"BZh%d1AY" % level: bz2 for level in range(1, 10)}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, zstd.ZstdError)


@dataclass(frozen=True, order=True)
class File:
    path: Path
    member: str = ""
    """The name inside the archive at ``path``; empty for a file on disk."""

    def __str__(self) -> str:
        return printable(f"{self.path}/{self.member}" if self.member else str(self.path))

    @property
    def location(self) -> PurePosixPath:
        """Where the file would be if its archive were a folder."""
        return PurePosixPath(self.path.as_posix(), self.member.replace("\\", "/"))

    @property
    def name(self) -> str:
        return printable(self.location.name)

    @property
    def stem(self) -> str:
        """The name, without the extensions that say how it is saved and packed."""
        return EXTENSIONS.sub("", self.name)

    def fingerprint(self) -> tuple[str, str]:
        """Changes whenever the content does. Each version of a file is read for this only once."""

        def digest() -> str:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

        return cache.remembered(self.path, "digest", digest), self.member

    def head(self) -> bytes:
        """The first ``HEAD_BYTES``, or all of a shorter file."""
        with closing(self.chunks(HEAD_BYTES)) as chunks:
            return next(chunks, b"")

    def chunks(self, size: int = CHUNK_BYTES) -> Generator[bytes, None, None]:
        """The content, decompressed, in pieces of ``size`` bytes but for the last."""
        try:
            with ExitStack() as stack:
                plain = packed = self._open(stack)
                for magic in filter(packed.peek(8).startswith, _PACKED):
                    plain = stack.enter_context(_PACKED[magic].open(packed))
                while chunk := plain.read(size):
                    check_expansion(self, packed.tell(), plain.tell())
                    yield chunk
        except _DAMAGE as error:
            raise DataError(f"{self} is damaged or cut off ({error})") from None
        except OSError as error:  # bz2 reports damage in this way, with no error number
            cause = f"cannot be read ({error.strerror})" if error.errno else f"is damaged ({error})"
            raise DataError(f"{self} {cause}") from None

    def seekable(self) -> Path | io.BytesIO:
        """The content, for a library that does not read in order. Only a packed file is held in memory."""
        with self.path.open("rb") as file:
            plain = not self.member and not file.read(8).startswith(tuple(_PACKED))
        return self.path if plain else io.BytesIO(b"".join(self.chunks()))

    def _open(self, stack: ExitStack) -> Any:
        if not self.member:
            return stack.enter_context(self.path.open("rb"))
        if self.path.suffix.lower() == ".7z":
            from lob_gym.data.io.seven_zip import unpacked

            return stack.enter_context(unpacked(self.path, self.fingerprint()[0], self.member))
        try:
            return stack.enter_context(stack.enter_context(zipfile.ZipFile(self.path)).open(self.member))
        except RuntimeError as error:  # a password, or a method such as Deflate64
            raise DataError(f"{self} cannot be read ({error}); unpack the archive first") from None


class BadFileError(DataError):
    """A fault in one file of several, without which the others may be read."""

    file: object


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Lay any fault in the data that is found meanwhile to this file."""
    try:
        yield
    except DataError as error:
        fault = BadFileError(str(error))
        fault.file = file
        raise fault from None


def whole_lines(file: File, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """A text file in pieces that end where a line does."""
    rest, old_mac = b"", None
    for chunk in file.chunks(size):
        if old_mac is None:
            chunk, old_mac = chunk.removeprefix(b"\xef\xbb\xbf"), b"\n" not in chunk
        if old_mac:
            chunk = chunk.replace(b"\r", b"\n")
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join([rest, memoryview(chunk)[:end]])
            rest = b""
        rest += chunk[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise DataError(f"{file} has a line of over {MAX_LINE_BYTES:,} bytes")
    if rest:
        yield rest


def printable(text: str) -> str:
    """Text from a file or its name, with a question mark for whatever a terminal would act on."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def check_expansion(what: object, packed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(FREE_BYTES, MAX_EXPANSION * packed_bytes):
        raise DataError(
            f"{what} expands past {FREE_BYTES >> 20} MiB and {MAX_EXPANSION:,} times its size, "
            "which market data does not; if you trust it, unpack it yourself"
        )
