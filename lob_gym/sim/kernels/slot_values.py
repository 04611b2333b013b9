"""How raw numbers are scaled for an observation's slots."""

import numpy as np

from lob_gym.jit import Array, inline
from lob_gym.sim.kernels.layout import LOGS
from lob_gym.sim.kernels.memory import array_at
from lob_gym.tasks.slots import SLOT_BOUND


@inline
def log1p_of(logs: int, count: int) -> float:
    """Give ln(1 + count), from the table at the address ``logs`` if that reaches so far."""
    if np.uint64(count) < np.uint64(LOGS):
        return array_at(logs + 4 * count, (1,), np.float32)[0]  # type: ignore[no-any-return]
    return np.log(np.float32(count + 1))  # type: ignore[no-any-return]


@inline
def log_size(logs: int, size_step: float, shares: int) -> float:
    """Give ln(1 + the size in the instrument's units), given a tape's ``logs`` and ``size_step``."""
    if size_step == 1:
        return log1p_of(logs, shares)
    return np.log1p(np.float32(shares * size_step))  # type: ignore[no-any-return]


@inline
def clip(value: float) -> float:
    """Keep a value within the bounds of the observation space."""
    return max(-SLOT_BOUND, min(SLOT_BOUND, value))


@inline
def blank(slots: Array) -> None:
    """Zero an array. This is several times as fast as assigning to a slice."""
    for slot in range(len(slots)):
        slots[slot] = 0
