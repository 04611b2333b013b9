"""A bounded cache of columns. A column holds a feature's values at every event of a tape."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from lob_gym.data import Tape

Column: TypeAlias = NDArray[np.float32]

_CACHE_BYTES = 512 * 2**20
_columns: LRUCache[Hashable, Column] = LRUCache(_CACHE_BYTES, lambda column: column.nbytes)
# Fitted columns are kept apart, or the many columns from which one is made would push it out.
_fitted_columns: LRUCache[Hashable, Column] = LRUCache(_CACHE_BYTES // 2, lambda column: column.nbytes)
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
        column = cache.get(full_key)
    if column is None:
        column = compute()
        with _lock, contextlib.suppress(ValueError):  # the cache refuses a column larger than itself
            cache[full_key] = column
    return column
