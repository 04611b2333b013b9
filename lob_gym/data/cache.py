"""Parsed tapes on disk, one memory-mapped file each, so that processes share a single copy."""

import dataclasses
import errno
import json
import math
import mmap
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from lob_gym.data.layout import EVENT, NS, WIDE_EVENT
from lob_gym.data.tape import Tape, TapeInfo
from lob_gym.errors import CacheError
from lob_gym.files import cache_root, replacing, warn_once

FORMAT = 6
TAPES, NOTES, UNPACKED, SCRATCH = "tapes", "tape-notes", "tape-archives", "tape-scratch"
"""The folders that market data takes up in the cache."""
_CHECKSUM_BYTES = 16
_LENGTH_BYTES = 8
_ALIGNMENT = 64
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def key_of(*parts: object) -> str:
    """A file name that stands for these strings and numbers."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def entry_path(key: str) -> Path:
    return cache_root() / TAPES / f"{key}.v{FORMAT}.tape"


def cached_tape(key: str, parse: Callable[[], Tape | None], batch: str = "") -> Tape:
    """The tape stored under ``key``. If it is missing or damaged, one process parses and the rest wait.

    Where one pass gives a ``batch`` of tapes, ``parse`` stores them itself, and returns nothing. A tape that it does
    return stays in memory if the cache cannot be written.
    """
    if tape := _stored_tape(key):
        return tape
    with locked(batch or key):
        if tape := _stored_tape(key):
            return tape
        if tape := parse():
            try:
                store(key, tape)
            except CacheError as error:
                warn_once(f"lob-gym goes on without its cache of tapes, as {error}")
                return tape
            del tape
        return _unpack(_map(entry_path(key)))


def _stored_tape(key: str) -> Tape | None:
    try:
        return read_entry(entry_path(key))
    except CacheError:
        return None


@contextmanager
def _writing() -> Iterator[None]:
    """Turn a failure to write the cache into a ``CacheError``. A failure to read the user's own file passes."""
    try:
        yield
    except OSError as error:
        root = cache_root()
        failed = Path(str(error.filename))
        in_cache = any(failed.is_relative_to(root / name) for name in (TAPES, NOTES, UNPACKED, SCRATCH))
        if in_cache or error.errno in _WRITE_ERRORS:
            raise _unwritable(error) from error
        raise


def _unwritable(error: OSError) -> CacheError:
    return CacheError(
        f"the cache in {cache_root()} cannot be written ({error.strerror}); set LOB_GYM_CACHE to a folder that can"
    )


@contextmanager
def locked(key: str) -> Iterator[None]:
    """Hold a lock that the system frees if this process dies.

    The lock only spares work, as every file is replaced atomically. So where none can be made, the block runs without.
    """
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(CacheError, OSError):
            held.enter_context(FileLock(folder(TAPES) / f"{key}.lock"))
        with _writing():
            yield


def folder(name: str) -> Path:
    path = cache_root() / name
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(error) from error
    return path


def remembered(path: Path, topic: object, compute: Callable[[], Any]) -> Any:
    """The JSON value that ``compute`` works out from a file, kept for as long as the file is unchanged."""
    status = path.stat()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    name = f"{key_of(str(path))}-{key_of(FORMAT, stamp, topic)}.json"
    with suppress(CacheError, OSError, ValueError):
        checksum, text = (cache_root() / NOTES / name).read_text("ascii").split("\n")
        if checksum == key_of(text):
            return json.loads(text)
    # A file written twice within one step of the file system's clock keeps its stamp.
    clock_step_ns = NS // 20 if status.st_ctime_ns % NS else 2 * NS
    settled = time.time_ns() - status.st_ctime_ns > clock_step_ns
    with _writing():  # a feed learns its days by storing them
        text = json.dumps(compute())
    if settled:
        with suppress(CacheError, OSError), replacing(folder(NOTES) / name, durable=False) as file:
            file.write(f"{key_of(text)}\n{text}".encode())
    return json.loads(text)


def entries() -> list[Path]:
    """The stored tapes, of any format version."""
    return sorted((cache_root() / TAPES).glob("*.tape"))


def size_bytes() -> int:
    return sum(path.stat().st_size for path in _files())


def clear() -> None:
    """Remove all market data from the cache. A process that has a tape mapped keeps it."""
    for path in _files():
        path.unlink(missing_ok=True)
    for name in (NOTES, UNPACKED, SCRATCH):
        shutil.rmtree(cache_root() / name, ignore_errors=True)


def _files() -> list[Path]:
    # The cache may have been pointed at a folder where the user keeps tapes of their own.
    found = [
        path for path in (cache_root() / TAPES).glob("*") if path.suffix in (".tape", ".lock", ".partial")
    ]
    for name in (NOTES, UNPACKED, SCRATCH):
        found += filter(Path.is_file, (cache_root() / name).rglob("*"))
    return found


def read_entry(path: Path) -> Tape | None:
    """Map a cache file; ``None`` if it is missing, cannot be read, or fails its checksum."""
    try:
        content = _map(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):  # the last, if it is empty
        return None
    intact = xxhash.xxh3_128_digest(content[:-_CHECKSUM_BYTES]) == content[-_CHECKSUM_BYTES:]
    return _unpack(content) if intact else None


def _map(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def store(key: str, tape: Tape) -> None:
    """Write the header's length, a JSON header, each array aligned, and a checksum of all that."""
    arrays = tape.arrays()
    header = json.dumps(
        {
            "info": dataclasses.asdict(tape.info),
            "clock_shift": tape.clock_shift,
            "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
        }
    ).encode()
    parts: list[bytes | memoryview] = [len(header).to_bytes(_LENGTH_BYTES, "little") + header]
    parts += [array.reshape(-1).view(np.uint8).data for array in arrays.values()]
    checksum = xxhash.xxh3_128()
    folder(TAPES)
    with _writing(), replacing(entry_path(key), durable=False) as file:
        for part in parts:
            for piece in (part, bytes(-len(part) % _ALIGNMENT)):
                checksum.update(piece)
                file.write(piece)
        file.write(checksum.digest())


def _unpack(content: memoryview) -> Tape:
    offset = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(bytes(content[_LENGTH_BYTES:offset]))
    arrays = {}
    for name, (dtype, shape) in header["arrays"].items():
        offset += -offset % _ALIGNMENT
        rows = {kind.str: kind for kind in (EVENT, WIDE_EVENT)}
        flat = np.frombuffer(content, rows.get(dtype, dtype), math.prod(shape), offset)
        arrays[name] = flat.reshape(shape)
        offset += flat.nbytes
    return Tape._restored(info=TapeInfo(**header["info"]), clock_shift=header["clock_shift"], **arrays)
