"""The decorators that compile kernels: without the GIL, cached on disk, and unable to allocate."""

import contextlib
import functools
import inspect
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np

from lob_gym import kernel_cache
from lob_gym.deferred import COMPILER_LOCK, KERNEL_OPTIONS, ROUTINE_OPTIONS, defer
from lob_gym.files import warn_once

Function = TypeVar("Function", bound=Callable[..., Any])

Record: TypeAlias = Any
"""One row of a structured array. Its fields are those of a dtype in a ``layout`` module."""

Array: TypeAlias = Any
"""An array as a kernel sees it."""

_loaded: dict[tuple[Any, Any], Any] = {}
"""For each function and signature that have been reached, the dispatcher that owns their code."""
_compilations = itertools.count(1)

if hasattr(os, "register_at_fork"):  # or a child could inherit the lock of a thread that was compiling
    os.register_at_fork(
        before=COMPILER_LOCK.acquire,
        after_in_parent=COMPILER_LOCK.release,
        after_in_child=COMPILER_LOCK.release,
    )


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, once for each set of argument types."""
    _note_version(function)
    dispatchers: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = _type_key(arguments)
        if key not in dispatchers:
            dispatchers[key] = _load(function, _types_of(arguments))
        return dispatchers[key](*arguments)

    return cast(Function, call)


def step_kernel(function: Function) -> Function:
    """Compile a function that Python calls at every step, where a look at the types would take longer than the work.

    The types are those of the first call. Later ones must be the same, so a user's array is never passed.
    """
    _note_version(function)
    entry_point = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal entry_point
        if entry_point is None:
            signature = _types_of(arguments)
            entry_point = _load(function, signature).compile(signature)
        return entry_point(*arguments)

    return cast(Function, call)


def lane_kernel(function: Function) -> Function:
    """Do as :func:`step_kernel` does, once for each type of record that the argument ``lanes`` has."""
    _note_version(function)
    place = list(inspect.signature(function).parameters).index("lanes")
    entry_points: dict[int, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        lane_bytes = arguments[place].itemsize
        if lane_bytes not in entry_points:
            signature = _types_of(arguments)
            entry_points[lane_bytes] = _load(function, signature).compile(signature)
        return entry_points[lane_bytes](*arguments)

    return cast(Function, call)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, once for all of them, and only if a call is ever reached.

    It returns a number or nothing.
    """
    _note_version(function)
    defer(function, _load_routine)
    return function


def inline(function: Function) -> Function:
    """Compile a small function that only kernels call, into each of its callers."""
    return cast(Function, _wrap(function, forceinline=True, **ROUTINE_OPTIONS))


def array_view(function: Function) -> Function:
    """Compile a function that gives a kernel an array at some address.

    Without numba's runtime no function can return an array, so its code is put in place of each call.
    """
    return cast(Function, _wrap(function, inline="always", **ROUTINE_OPTIONS))


def loaded_count() -> int:
    """Count the kernels and routines that this process has compiled, or loaded from the cache."""
    return len(_loaded)


def _note_version(function: Callable[..., Any]) -> None:
    """Hash a function's source now, as the file may have changed by the first call."""
    kernel_cache.source_version(Path(inspect.getfile(function)))


def _types_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(numba.typeof(argument) for argument in arguments)


def _type_key(value: Any) -> Hashable:
    """Give a key that differs wherever numba's type does. It is many times quicker to make than that type."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_type_key, value)
    return cast(Hashable, (type(value), getattr(value, "dtype", None)))


@contextlib.contextmanager
def _numba_setting(name: str, value: object) -> Iterator[None]:
    """Change one of numba's settings for the length of a block, while no other thread compiles."""
    with COMPILER_LOCK:
        usual = getattr(numba.config, name)
        setattr(numba.config, name, value)
        try:
            yield
        finally:
            setattr(numba.config, name, usual)


def _wrap(function: Callable[..., Any], **options: bool | str) -> Any:
    """Wrap a function for numba, even under ``NUMBA_DISABLE_JIT``, as Python cannot run a kernel's intrinsics."""
    njit: Any = numba.njit
    with _numba_setting("DISABLE_JIT", 0):
        return njit(nogil=True, error_model="numpy", **KERNEL_OPTIONS, **options)(function)


def _load_routine(function: Callable[..., Any], signature: Any) -> Any:
    return _load(function, signature, **ROUTINE_OPTIONS)


def _load(function: Callable[..., Any], signature: Any, **options: bool) -> Any:
    """Give the dispatcher for a function and a signature, which is made once in a process."""
    with COMPILER_LOCK:
        if (function, signature) not in _loaded:
            # numba's compiler would otherwise take in a changed environment midway, and undo the setting below.
            numba.config.reload_config()
            # numba compiles its own functions, such as min, on the way.
            with _numba_setting("DISABLE_JIT", 0):
                _loaded[function, signature] = _compile(function, signature, **options)
        return _loaded[function, signature]


def _compile(function: Callable[..., Any], signature: Any, **options: bool) -> Any:
    """Make a dispatcher that holds a function's code for one signature, through the cache if that works."""
    entry = kernel_cache.entry_path(function, signature)
    dispatcher = None
    if entry:
        try:
            with tempfile.TemporaryDirectory(prefix="lob-gym-", ignore_cleanup_errors=True) as private:
                with _numba_setting("CACHE_DIR", private):
                    dispatcher = _wrap(function, cache=True, **options)
                folder = Path(dispatcher.stats.cache_path)
                if folder.is_relative_to(private):  # any other folder has neither checksums nor versions
                    _compile_through(entry, folder, dispatcher, signature)
        except OSError as error:
            kernel_cache.warn_uncached(error.strerror or str(error))
        except RuntimeError:
            if dispatcher is not None:  # otherwise it is numba's way to say that it can write nowhere
                raise
            kernel_cache.warn_uncached("the temporary folder cannot be written")
    if dispatcher is None or not dispatcher.signatures:
        dispatcher = _wrap(function, **options)
        with _showing_progress():
            dispatcher.compile(signature)
    return dispatcher


def _compile_through(entry: Path, folder: Path, dispatcher: Any, signature: Any) -> None:
    """Give numba the files of a cache entry in its own folder, and keep whatever it then has to compile."""
    is_cached = kernel_cache.restore(entry, folder)
    with contextlib.nullcontext() if is_cached else _showing_progress():
        dispatcher.compile(signature)
    if dispatcher.stats.cache_misses:
        kernel_cache.store(entry, folder)


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Say that a kernel is being compiled, and count them on a terminal that no progress bar has taken over."""
    warn_once("lob-gym is compiling kernels that no earlier run has needed. That takes some seconds.")
    if sys.stderr is not sys.__stderr__ or not os.isatty(2):
        yield
        return
    line = f"Compiling kernel {next(_compilations)}"
    print(line, end="\r", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(" " * len(line), end="\r", file=sys.stderr, flush=True)
