"""How kernels are compiled: without the GIL, cached on disk, and unable to allocate."""

import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

Record: TypeAlias = Any
"""One row of a structured array. Its fields are those of a dtype in a ``layout`` module."""

Array: TypeAlias = Any
"""An array as a kernel sees it."""


@functools.cache
def _cache_folder(source_folder: Path) -> str:
    # numba notices a change only in the file of the function that it caches, not in those of the
    # functions that it calls. A folder per version of the sources stops a stale kernel from running.
    shared = [Path(__file__), Path(__file__).parent / "data" / "layout.py"]
    digest = hashlib.sha256()
    for path in [*shared, *sorted(source_folder.glob("*.py"))]:
        source = path.read_bytes()
        if path in shared or path.name == "layout.py" or b"from lob_gym.jit import" in source:
            digest.update(source)
    root = os.environ.get("NUMBA_CACHE_DIR") or Path(platformdirs.user_cache_dir("lob-gym"), "kernels")
    return str(Path(root, digest.hexdigest()[:16]))


def _compile(function: Function, **options: bool | str) -> Function:
    config: Any = numba.config
    usual = config.CACHE_DIR
    config.CACHE_DIR = _cache_folder(Path(inspect.getfile(function)).parent)
    try:
        jit: Any = numba.njit
        return cast(Function, jit(nogil=True, error_model="numpy", **options)(function))
    finally:
        config.CACHE_DIR = usual


def kernel(function: Function) -> Function:
    """Compile a function that Python calls.

    numba's runtime is off, so the kernel cannot allocate, and threads that share an array do not
    contend for its reference count.
    """
    return _compile(function, cache=True, _nrt=False)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inline(function: Function) -> Function:
    """Compile a small function that only kernels call, into each of its callers."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


def expanded(function: Function) -> Function:
    """Like :func:`inline`, for a function that returns an array, which without the runtime a call cannot."""
    return _compile(function, _nrt=False, inline="always")
