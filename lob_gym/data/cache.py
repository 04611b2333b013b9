"""Keeps parsed tapes on disk, in one memory-mapped file each, so that processes share a single copy.

A tape's file holds the length of its header, the header as JSON, each array aligned, and a checksum of all that.
"""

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

FORMAT = 7
"""The version of the cache's files."""

# The folders that market data takes up in the cache.
TAPES = "tapes"
NOTES = "tape-notes"  # what has been learnt about the user's files
UNPACKED = "tape-archives"  # the members of 7z archives
SCRATCH = "tape-scratch"

_CHECKSUM_BYTES = 16
_LENGTH_BYTES = 8
_ALIGNMENT = 64
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_EVENT_DTYPES = {dtype.str: dtype for dtype in (EVENT, WIDE_EVENT)}
"""The structured types by their short names, which a header stores but numpy cannot expand."""


def make_key(*parts: object) -> str:
    """Hash the ``repr`` of some strings, numbers and tuples into a file name."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def entry_path(key: str) -> Path:
    """Return the path at which the tape with this key is stored."""
    return cache_root() / TAPES / f"{key}.v{FORMAT}.tape"


def cached_tape(key: str, parse: Callable[[], Tape | None], batch: str = "") -> Tape:
    """Return a stored tape. If it is missing or damaged, one process parses it and the others wait.

    Args:
        key: The name under which the tape is stored.
        parse: Returns the tape, which stays in memory if the cache cannot be written. Where one pass gives many
            tapes, it stores them all itself and returns ``None``.
        batch: The name of such a pass, so that all of its tapes share one lock.
    """
    tape = _try_to_read(key)
    if tape is not None:
        return tape
    with lock(batch or key):
        tape = _try_to_read(key)
        if tape is not None:
            return tape
        tape = parse()
        if tape is not None:
            try:
                store(key, tape)
            except CacheError as error:
                warn_once(f"lob-gym goes on without its cache of tapes, as {error}")
                return tape
            del tape  # frees its memory before the stored copy is mapped
        return _unpack_tape(_map_file(entry_path(key)))


def _try_to_read(key: str) -> Tape | None:
    try:
        return read_entry(entry_path(key))
    except CacheError:
        return None


@contextmanager
def _report_write_failures() -> Iterator[None]:
    """Turn a failure to write the cache into a ``CacheError``. A failure to read the user's own file passes."""
    try:
        yield
    except OSError as error:
        root = cache_root()
        failed_path = Path(str(error.filename))
        in_cache = any(failed_path.is_relative_to(root / name) for name in (TAPES, NOTES, UNPACKED, SCRATCH))
        if in_cache or error.errno in _WRITE_ERRORS:
            raise _unwritable_error(error) from error
        raise


def _unwritable_error(error: OSError) -> CacheError:
    return CacheError(
        f"the cache in {cache_root()} cannot be written ({error.strerror}); set LOB_GYM_CACHE to a folder that can"
    )


@contextmanager
def lock(key: str) -> Iterator[None]:
    """Hold a lock that the system frees if this process dies.

    The lock only spares work, as every file is replaced atomically. So where none can be made, the block runs without.
    """
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(CacheError, OSError):
            held.enter_context(FileLock(ensure_folder(TAPES) / f"{key}.lock"))
        with _report_write_failures():
            yield


def ensure_folder(name: str) -> Path:
    """Return one of the cache's folders, which is made if it is missing."""
    path = cache_root() / name
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable_error(error) from error
    return path


def remember(path: Path, topic: object, compute: Callable[[], Any]) -> Any:
    """Work out a value from a file once, and keep it for as long as the file is unchanged.

    Args:
        path: The file.
        topic: Tells this value from the others that are kept for the same file.
        compute: Works out the value.

    Returns:
        The value as JSON gives it back, so that a tuple has become a list.
    """
    status = path.stat()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    name = f"{make_key(str(path))}-{make_key(FORMAT, stamp, topic)}.json"
    with suppress(CacheError, OSError, ValueError):
        checksum, text = (cache_root() / NOTES / name).read_text("ascii").split("\n")
        if checksum == make_key(text):
            return json.loads(text)
    # A file written twice within one step of the file system's clock keeps its stamp, so a new file is not trusted.
    clock_step_ns = NS // 20 if status.st_ctime_ns % NS else 2 * NS
    is_settled = time.time_ns() - status.st_ctime_ns > clock_step_ns
    with _report_write_failures():  # a feed learns its days by storing them
        text = json.dumps(compute())
    if is_settled:
        with suppress(CacheError, OSError), replacing(ensure_folder(NOTES) / name, durable=False) as file:
            file.write(f"{make_key(text)}\n{text}".encode())
    return json.loads(text)


def entries() -> list[Path]:
    """List the files of the stored tapes, of any format version."""
    return sorted((cache_root() / TAPES).glob("*.tape"))


def size_bytes() -> int:
    """Measure the space that market data takes up in the cache."""
    return sum(path.stat().st_size for path in _list_own_files())


def clear() -> None:
    """Remove all market data from the cache. A process that has a tape mapped keeps it."""
    for path in _list_own_files():
        path.unlink(missing_ok=True)
    for name in (NOTES, UNPACKED, SCRATCH):
        shutil.rmtree(cache_root() / name, ignore_errors=True)


def _list_own_files() -> list[Path]:
    # The cache may have been pointed at a folder where the user keeps tapes of their own.
    own_suffixes = (".tape", ".lock", ".partial")
    paths = [path for path in (cache_root() / TAPES).glob("*") if path.suffix in own_suffixes]
    for name in (NOTES, UNPACKED, SCRATCH):
        paths += [path for path in (cache_root() / name).rglob("*") if path.is_file()]
    return paths


def read_entry(path: Path) -> Tape | None:
    """Map a stored tape, or return ``None`` if its file is missing, cannot be read, or fails its checksum."""
    try:
        content = _map_file(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):  # the last, if it is empty
        return None
    is_intact = xxhash.xxh3_128_digest(content[:-_CHECKSUM_BYTES]) == content[-_CHECKSUM_BYTES:]
    return _unpack_tape(content) if is_intact else None


def _map_file(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def store(key: str, tape: Tape) -> None:
    """Write a tape into the cache under this key."""
    arrays = tape.arrays()
    header = {
        "info": dataclasses.asdict(tape.info),
        "clock_shift": tape.clock_shift,
        "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
    }
    header_bytes = json.dumps(header).encode()
    parts: list[bytes | memoryview] = [len(header_bytes).to_bytes(_LENGTH_BYTES, "little") + header_bytes]
    parts += [array.reshape(-1).view(np.uint8).data for array in arrays.values()]
    checksum = xxhash.xxh3_128()
    ensure_folder(TAPES)
    with _report_write_failures(), replacing(entry_path(key), durable=False) as file:
        for part in parts:
            padding = bytes(-len(part) % _ALIGNMENT)
            for piece in (part, padding):
                checksum.update(piece)
                file.write(piece)
        file.write(checksum.digest())


def _unpack_tape(content: memoryview) -> Tape:
    """Make a tape whose arrays are views of a stored file's content."""
    offset = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(bytes(content[_LENGTH_BYTES:offset]))
    arrays = {}
    for name, (dtype, shape) in header["arrays"].items():
        offset += -offset % _ALIGNMENT
        flat = np.frombuffer(content, _EVENT_DTYPES.get(dtype, dtype), math.prod(shape), offset)
        arrays[name] = flat.reshape(shape)
        offset += flat.nbytes
    return Tape._restored(info=TapeInfo(**header["info"]), clock_shift=header["clock_shift"], **arrays)
