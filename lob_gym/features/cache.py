"""A bounded cache of columns. A column holds a feature's values at every event of a tape."""

import contextlib
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.cache import ensure_folder
from lob_gym.files import allow_open_files

Column: TypeAlias = NDArray[np.float32]

_CACHE_BYTES = 512 * 2**20
_DISK_BYTES = 16 * 2**30
_MOST_FILES = 512


def on_disk(column: Column) -> Column:
    """Copy a column into a mapped file, whose memory the system can take back. The file goes when the column does."""
    allow_open_files(2 * _MOST_FILES)
    with tempfile.TemporaryFile(dir=ensure_folder("columns")) as file:
        column.tofile(file)
        file.flush()
        return np.asarray(np.memmap(file, column.dtype, "r+", shape=column.shape))


class _SpillingCache(LRUCache[Hashable, Column]):
    """It moves to disk the columns that it has no room for, as long as their tapes live."""

    def popitem(self) -> tuple[Hashable, Column]:
        key: Any
        key, column = super().popitem()
        if key[0]() is not None:
            _spilled_columns[key] = on_disk(column)
        return key, column


_columns: LRUCache[Hashable, Column] = LRUCache(_CACHE_BYTES, lambda column: column.nbytes)
# Fitted columns are kept apart, or the many columns from which one is made would push it out.
_fitted_columns = _SpillingCache(_CACHE_BYTES // 2, lambda column: column.nbytes)
_spilled_columns: LRUCache[Hashable, Column] = LRUCache(
    _DISK_BYTES, lambda column: max(column.nbytes, _DISK_BYTES // _MOST_FILES)
)
_lock = threading.Lock()


def cached_column(tape: Tape, key: Hashable, compute: Callable[[], Column], fitted: bool = False) -> Column:
    """Look up a column, and compute it if the cache lacks it.

    Args:
        tape: The tape that the column belongs to. The cache does not keep it alive.
        key: What tells the column from the tape's others.
        compute: Makes the column.
        fitted: Whether the column is that of a fitted feature.
    """
    cache = _fitted_columns if fitted else _columns
    full_key = (weakref.ref(tape), key)
    with _lock:
        column = cache.get(full_key, _spilled_columns.get(full_key))
    if column is None:
        column = compute()
        with _lock, contextlib.suppress(ValueError):  # the cache refuses a column larger than itself
            cache[full_key] = column
    return column
