"""Compiled kernels on disk, under a checksum.

numba runs whatever its own cache files hold, so it never sees the shared folder. It is given a private one, with
copies of files that have passed their checksum. What it adds there is stored as one entry, which is replaced
atomically, so processes need no lock.
"""

import functools
import hashlib
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash

from lob_gym.errors import CacheError
from lob_gym.files import replacing, user_cache_folder, warn_once

_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.M)
_ROOT = Path(__file__).parents[1]
_CHECKSUM_BYTES = 16


@functools.cache
def _imported(source: Path) -> list[Path]:
    """The modules that a file imports, of this project or beside the file. Packages' own files hold no kernel."""
    found = []
    for module, names in _IMPORT.findall(source.read_text(encoding="utf-8")):
        for name in ("", *re.findall(r"[\w.]+", names)):
            path = f"{module}.{name}".strip(".").replace(".", "/")
            found += [f"{root}/{path}.py" for root in (_ROOT, source.parent)]
    return [Path(path) for path in filter(os.path.isfile, found)]


@functools.cache
def source_version(source: Path) -> str:
    """Hash a file and all that it imports, however indirectly, as they are at the first call.

    numba notices a change only in the file of the function that it caches, not in those that it calls.
    """
    sources = [source]
    for path in sources:
        sources += [other for other in dict.fromkeys(_imported(path)) if other not in sources]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def entry_path(function: Callable[..., Any], signature: Any) -> Path | None:
    """Name the file for a function's code with one signature, or give ``None`` if no folder can be written."""
    source = Path(inspect.getfile(function))
    identity = (str(source), function.__qualname__, str(signature))
    compiler = (numba.__version__, sys.implementation.cache_tag)
    key = xxhash.xxh3_64_hexdigest(ascii((identity, compiler)).encode())
    for root in _roots(source):
        folder = root / source_version(source)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder / f"{source.stem}.{function.__name__}-{key}.nbc"
    warn_uncached("no cache folder can be written")
    return None


def _roots(source: Path) -> list[Path]:
    """List the folders in which a file's kernels may be cached, best first."""
    beside_source = source.parent / "__pycache__"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return [Path(chosen), beside_source]
    try:
        return [user_cache_folder() / "kernels", beside_source]
    except CacheError:
        return [beside_source]


def restore(entry: Path, folder: Path) -> bool:
    """Put an entry's files in ``folder``, and tell whether it had any. One that is missing or damaged has none."""
    try:
        content = entry.read_bytes()
    except OSError:
        return False
    checksum = content[:_CHECKSUM_BYTES]
    packed = content[_CHECKSUM_BYTES:]
    if checksum != xxhash.xxh3_128_digest(packed):
        return False
    for name, data in pickle.loads(packed).items():
        (folder / name).write_bytes(data)
    return True


def store(entry: Path, folder: Path) -> None:
    """Replace an entry with the files in ``folder``."""
    packed = pickle.dumps({path.name: path.read_bytes() for path in folder.iterdir()})
    with replacing(entry, durable=False) as file:
        file.write(xxhash.xxh3_128_digest(packed))
        file.write(packed)


def warn_uncached(cause: str) -> None:
    """Tell the user that later runs will have to compile again."""
    warn_once(
        f"lob-gym cannot cache its kernels ({cause}), so the next run will compile them again. "
        "NUMBA_CACHE_DIR sets their folder, and TMPDIR the temporary one through which they pass."
    )
