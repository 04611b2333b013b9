"""Memory for a large step's results, which is used again once nothing refers to it.

The allocator may hand back such a block after each step, and the system must then map and zero it anew. That doubles
the time of a step, and whether it happens depends on what else the process has allocated.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_FEWEST_POOLED_ITEMS = 2**18
_MOST_SPARE_BLOCKS = 2


class _Loan:
    """The owner of a block as numpy sees it, which every view of the block keeps alive."""

    def __init__(self, block: NDArray[Any]) -> None:
        self.block = block
        self.__array_interface__ = block.__array_interface__


class ArrayPool:
    """Gives arrays of one type, which the caller may keep for as long as it likes."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._spare_blocks: deque[NDArray[Any]] = deque(maxlen=_MOST_SPARE_BLOCKS)

    def __reduce__(self) -> tuple[type, tuple[DTypeLike]]:
        return ArrayPool, (self._dtype,)

    def empty(self, shape: tuple[int, ...]) -> NDArray[Any]:
        """Give an array whose values are arbitrary."""
        if math.prod(shape) < _FEWEST_POOLED_ITEMS:
            return np.empty(shape, self._dtype)
        block = self._spare_blocks.pop() if self._spare_blocks else None
        if block is None or block.shape != shape:
            block = np.empty(shape, self._dtype)
        loan = _Loan(block)
        weakref.finalize(loan, self._spare_blocks.append, block)
        return np.asarray(loan)
