"""Finds the cache folder, and replaces files so that a reader never sees half of one."""

import functools
import logging
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from lob_gym.errors import CacheError

_OTHER_FILES = 200
"""How many open files are allowed for everything but tapes."""


def cache_root() -> Path:
    """Return the folder that ``LOB_GYM_CACHE`` names if it is set, or else the user's cache folder."""
    return Path(os.environ.get("LOB_GYM_CACHE") or user_cache_folder())


def user_cache_folder() -> Path:
    """Find lob-gym's part of the user's cache folder, or raise a ``CacheError`` if the user has no home."""
    try:
        folder = Path(platformdirs.user_cache_dir("lob-gym"))
    except RuntimeError:
        folder = None
    if folder is None or not folder.is_absolute():  # an older platformdirs leaves the "~" in place
        raise CacheError("there is no home folder to keep the cache in; set LOB_GYM_CACHE to a folder")
    return folder


@functools.cache
def warn_once(message: str) -> None:
    """Log a warning, unless this process has logged it before."""
    logging.getLogger("lob_gym").warning(message)


def allow_open_files(count: int) -> None:
    """Raise this process's limit on open files, as far as the system lets it, to leave room for ``count`` more."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count + _OTHER_FILES
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only if the block ends without an error.

    Args:
        path: The file to write or replace.
        durable: Whether to wait for the disk. A file that can be rebuilt and carries its own checksum need not.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace ``path`` with ``text``, in UTF-8, atomically."""
    with replacing(path) as file:
        file.write(text.encode())
