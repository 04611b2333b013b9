"""How kernels are compiled: without the GIL, cached on disk, and unable to allocate."""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import platformdirs
from numba.core.compiler_lock import global_compiler_lock

from lob_gym.deferred import defer, general
from lob_gym.linking import Linking

Function = TypeVar("Function", bound=Callable[..., Any])

Record: TypeAlias = Any
"""One row of a structured array. Its fields are those of a dtype in a ``layout`` module."""

Array: TypeAlias = Any
"""An array as a kernel sees it."""


_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.M)
_ROOT = Path(__file__).parents[1]
_loaded: dict[tuple[Any, Any], Any] = {}
"""The code of each routine that has been reached, by signature."""
if hasattr(os, "register_at_fork"):  # or a child could inherit the lock of a thread that was compiling
    _lock: Any = global_compiler_lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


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
def _version(source: Path) -> str:
    """A hash of the file and of all that it imports, however indirectly.

    numba notices a change only in the file of the function that it caches, not in those that it calls.
    """
    sources = [source]
    for path in sources:
        sources += [other for other in dict.fromkeys(_imported(path)) if other not in sources]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _cache_folder(source: Path) -> str | None:
    """A writable folder for this version of the file. Given any other, numba would pick one that names no version."""
    root = os.environ.get("NUMBA_CACHE_DIR") or Path(platformdirs.user_cache_dir("lob-gym"), "kernels")
    for folder in (Path(parent, _version(source)) for parent in (root, source.parent / "__pycache__")):
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return str(folder)
    return None


def _compile(function: Function, **options: bool | str) -> Function:
    jit: Any = numba.njit
    return cast(
        Function,
        jit(
            nogil=True,
            error_model="numpy",
            _nrt=False,
            pipeline_class=Linking,
            no_cfunc_wrapper=True,
            **options,
        )(function),
    )


def _cached(function: Function, **options: bool) -> Function:
    if not (folder := _cache_folder(Path(inspect.getfile(function)))):
        return _compile(function, **options)
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        dispatcher: Any = _compile(function, cache=True, **options)
    finally:
        config.CACHE_DIR = usual
    cache, load = dispatcher._cache, dispatcher._cache.load_overload

    def load_unless_damaged(*arguments: Any) -> Any:
        try:
            return load(*arguments)
        except (EOFError, pickle.UnpicklingError):
            return cache.flush()

    cache.load_overload = load_unless_damaged
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls.

    numba's runtime is off, so the kernel cannot allocate, and threads that share an array do not
    contend for its reference count.
    """
    return _cached(function)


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
        if (function, signature) not in _loaded:
            dispatcher: Any = _cached(function, no_cpython_wrapper=True)
            dispatcher.compile(signature)
            _loaded[function, signature] = dispatcher.overloads[signature.args]
        code = _loaded[function, signature]
        return int(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, once for all of them, and only if a call is ever reached.

    It returns a number or nothing.
    """
    _version(Path(inspect.getfile(function)))  # now, as the file may have changed by the first call
    defer(function, _address)
    return function


def inline(function: Function) -> Function:
    """Compile a small function that only kernels call, into each of its callers."""
    dispatcher: Any = _compile(function, no_cpython_wrapper=True, forceinline=True)
    usual = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: usual(tuple(map(general, types)), named)
    return cast(Function, dispatcher)


def expanded(function: Function) -> Function:
    """Like :func:`inline`, for a function that returns an array, which without the runtime a call cannot."""
    return _compile(function, inline="always")
