"""How kernels are compiled: without the GIL, cached on disk, and unable to allocate."""

import contextlib
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from lob_gym import kernel_cache
from lob_gym.deferred import defer, general
from lob_gym.linking import Linking

Function = TypeVar("Function", bound=Callable[..., Any])

Record: TypeAlias = Any
"""One row of a structured array. Its fields are those of a dtype in a ``layout`` module."""

Array: TypeAlias = Any
"""An array as a kernel sees it."""


_loaded: dict[tuple[Any, Any], Any] = {}
"""For each function and signature that have been reached, the dispatcher that owns their code."""
if hasattr(os, "register_at_fork"):  # or a child could inherit the lock of a thread that was compiling
    _lock: Any = global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextlib.contextmanager
def _numba_setting(name: str, value: object) -> Iterator[None]:
    """Change one of numba's settings for the length of a block, while no other thread compiles."""
    with global_compiler_lock:
        usual = getattr(numba.config, name)
        setattr(numba.config, name, value)
        try:
            yield
        finally:
            setattr(numba.config, name, usual)


def _dispatcher(function: Callable[..., Any], **options: bool | str) -> Any:
    """Wrap a function for numba, even under ``NUMBA_DISABLE_JIT``: Python cannot run a kernel's intrinsics."""
    jit: Any = numba.njit
    with _numba_setting("DISABLE_JIT", 0):
        return jit(
            nogil=True,
            error_model="numpy",
            _nrt=False,
            pipeline_class=Linking,
            no_cfunc_wrapper=True,
            **options,
        )(function)


def _cached(function: Callable[..., Any], signature: Any, **options: bool) -> Any:
    """Make a dispatcher that holds a function's code for one signature, from the cache if that works."""
    entry = kernel_cache.entry_path(function, signature)
    dispatcher = None
    if entry:
        try:
            with tempfile.TemporaryDirectory(prefix="lob-gym-", ignore_cleanup_errors=True) as private:
                with _numba_setting("CACHE_DIR", private):
                    dispatcher = _dispatcher(function, cache=True, **options)
                folder = Path(dispatcher.stats.cache_path)
                if folder.is_relative_to(private):  # any other folder has neither checksums nor versions
                    kernel_cache.restore(entry, folder)
                    dispatcher.compile(signature)
                    if dispatcher.stats.cache_misses:
                        kernel_cache.store(entry, folder)
        except OSError as error:
            kernel_cache.warn_uncached(error.strerror or str(error))
        except RuntimeError:
            if dispatcher is not None:  # otherwise it is numba's way to say that it can write nowhere
                raise
            kernel_cache.warn_uncached("the temporary folder cannot be written")
    if dispatcher is None or not dispatcher.signatures:
        dispatcher = _dispatcher(function, **options)
        dispatcher.compile(signature)
    return dispatcher


def _code(function: Callable[..., Any], signature: Any, **options: bool) -> Any:
    """Give numba's compiled result for a function and signature, which is made once in a process."""
    with global_compiler_lock:
        if (function, signature) not in _loaded:
            # numba's compiler would otherwise take in a changed environment midway, and undo the setting below.
            numba.config.reload_config()
            # numba compiles its own functions, such as min, on the way.
            with _numba_setting("DISABLE_JIT", 0):
                _loaded[function, signature] = _cached(function, signature, **options)
        (code,) = _loaded[function, signature].overloads.values()
        return code


def _note_version(function: Callable[..., Any]) -> None:
    """Hash a function's source now, as the file may have changed by the first call."""
    kernel_cache.source_version(Path(inspect.getfile(function)))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls.

    numba's runtime is off, so the kernel cannot allocate, and threads that share an array do not
    contend for its reference count.
    """
    _note_version(function)
    dispatcher = _dispatcher(function)

    def compile_through_cache(signature: Any) -> Any:
        with global_compiler_lock:
            code = _code(function, signature)
            if code.signature.args not in dispatcher.signatures:
                dispatcher.add_overload(code)
            return code.entry_point

    dispatcher.compile = compile_through_cache
    return cast(Function, dispatcher)


def direct(compiled: Function) -> Function:
    """A kernel without numba's look at each argument's type, which takes longer than a small kernel does.

    The types are those of the first call. Later ones must be the same, so a user's array is never passed.
    """
    dispatcher: Any = compiled
    entry = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return cast(Function, call)


def _address(function: Callable[..., Any], signature: Any) -> int:
    with global_compiler_lock:
        code = _code(function, signature, no_cpython_wrapper=True)
        return int(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, once for all of them, and only if a call is ever reached.

    It returns a number or nothing.
    """
    _note_version(function)
    defer(function, _address)
    return function


def inline(function: Function) -> Function:
    """Compile a small function that only kernels call, into each of its callers."""
    dispatcher = _dispatcher(function, no_cpython_wrapper=True, forceinline=True)
    usual = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: usual(tuple(map(general, types)), named)
    return cast(Function, dispatcher)


def expanded(function: Function) -> Function:
    """Like :func:`inline`, for a function that returns an array, which without the runtime a call cannot."""
    return cast(Function, _dispatcher(function, inline="always"))
