"""A file on disk or inside an archive, read as a stream of plain bytes whatever it was compressed with."""

import gzip
import hashlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import xxhash
import zstandard

from lob_gym.data import cache
from lob_gym.errors import DataError

MAX_EXPANSION = 1000
"""How many times its packed size anything may grow to, once it is past ``FREE_BYTES``."""
FREE_BYTES = 256 << 20
HEAD_BYTES = 1 << 16
CHUNK_BYTES = 4 << 20
_ZSTD_STEP_BYTES = 1024  # zstd can expand 32,000 times, and its decoder takes no limit on one call's output
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, zstandard.ZstdError)


@dataclass(frozen=True, order=True)
class File:
    path: Path
    member: str = ""
    """The name inside the archive at ``path``; empty for a file on disk."""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def location(self) -> PurePosixPath:
        """Where the file would be if its archive were a folder."""
        return PurePosixPath(self.path.as_posix(), self.member.replace("\\", "/"))

    @property
    def name(self) -> str:
        return self.location.name

    def fingerprint(self) -> tuple[str, str]:
        """Changes whenever the content does. Each version of a file is read for this only once."""

        def digest() -> str:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

        return cache.remembered(self.path, "digest", digest), self.member

    def head(self) -> bytes:
        """The first ``HEAD_BYTES``, or all of a shorter file."""
        with closing(self.chunks(HEAD_BYTES)) as chunks:
            return next(chunks, b"")[:HEAD_BYTES]

    def chunks(self, size: int = CHUNK_BYTES) -> Generator[bytes, None, None]:
        """The content, with gzip or zstd undone, in pieces of at least ``size`` bytes but for the last."""
        try:
            with self._open() as packed:
                expanded = 0
                for chunk in _plain_chunks(packed, size):
                    expanded += len(chunk)
                    check_expansion(self, packed.tell(), expanded)
                    yield chunk
        except _DAMAGE as error:
            raise DataError(f"{self} is damaged or cut off ({error})") from None

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if not self.member:
            with self.path.open("rb") as file:
                yield file
        elif self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as archive:
                try:
                    member = archive.open(self.member)
                except RuntimeError as error:  # a password, or a method such as Deflate64
                    raise DataError(f"{self} cannot be read ({error}); unpack the archive first") from None
                with member:
                    yield member
        else:
            from lob_gym.data.readers.seven_zip import unpacked

            with unpacked(self).open("rb") as copy, zstandard.open(copy, "rb") as stream:
                yield io.BufferedReader(stream)


def check_expansion(what: object, packed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(FREE_BYTES, MAX_EXPANSION * packed_bytes):
        raise DataError(
            f"{what} expands past {FREE_BYTES >> 20} MiB and {MAX_EXPANSION:,} times its size, "
            "which market data does not; if you trust it, unpack it yourself"
        )


def _plain_chunks(packed: IO[bytes], size: int) -> Iterator[bytes]:
    magic = packed.peek(4)[:4]  # type: ignore[attr-defined]
    if magic == b"\x28\xb5\x2f\xfd":
        yield from _unzstd(packed, size)
        return
    stream = gzip.GzipFile(fileobj=packed) if magic.startswith(b"\x1f\x8b") else packed
    while chunk := stream.read(size):
        yield chunk


def _unzstd(packed: IO[bytes], size: int) -> Iterator[bytes]:
    # zstandard's stream reader takes a file that was cut off for one that has ended.
    decoder, plain = zstandard.ZstdDecompressor().decompressobj(), bytearray()
    while piece := packed.read(_ZSTD_STEP_BYTES):
        while piece:
            if decoder.eof:
                decoder = zstandard.ZstdDecompressor().decompressobj()
            plain += decoder.decompress(piece)
            piece = decoder.unused_data
        if len(plain) >= size:
            yield bytes(plain)
            plain.clear()
    if not decoder.eof:
        raise EOFError("the zstd stream has no end")
    if plain:
        yield bytes(plain)
