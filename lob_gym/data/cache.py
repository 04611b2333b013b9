"""Parsed tapes on disk, one memory-mapped file each, so that processes share a single copy."""

import dataclasses
import json
import math
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xxhash

from lob_gym.data.layout import EVENT
from lob_gym.data.tape import Tape, TapeInfo
from lob_gym.files import cache_root, replacing

FORMAT = 1
_CHECKSUM_BYTES = 16
_LENGTH_BYTES = 8
_ALIGNMENT = 64


def entry_path(key: str) -> Path:
    return cache_root() / "tapes" / f"{key}.v{FORMAT}.tape"


def cached_tape(key: str, parse: Callable[[], Tape]) -> Tape:
    """The tape stored under ``key``. If it is missing or damaged, one process parses and the rest wait."""
    path = entry_path(key)
    if tape := read_entry(path):
        return tape
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if tape := read_entry(path):
            return tape
        _write_entry(path, parse())
        return _unpack(_map(path))


def read_entry(path: Path) -> Tape | None:
    """Map a cache file; ``None`` if it is missing or fails its checksum."""
    try:
        content = _map(path)
    except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
        return None
    intact = xxhash.xxh3_128_digest(content[:-_CHECKSUM_BYTES]) == content[-_CHECKSUM_BYTES:]
    return _unpack(content) if intact else None


def _map(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _write_entry(path: Path, tape: Tape) -> None:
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
    with replacing(path, durable=False) as file:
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
        flat = np.frombuffer(content, EVENT if name == "events" else dtype, math.prod(shape), offset)
        arrays[name] = flat.reshape(shape)
        offset += flat.nbytes
    return Tape(info=TapeInfo(**header["info"]), clock_shift=header["clock_shift"], **arrays)
