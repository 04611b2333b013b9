"""Reading a step's results out of the kernels' records, at the pace of an environment's steps."""

import struct
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lob_gym.sim.kernels import summary
from lob_gym.sim.kernels.layout import AGENT_STATE, OUTCOME
from lob_gym.sim.kernels.summary import (
    BEGUN,
    DONE,
    FILLED,
    FILLED_AT_END,
    HAS_VWAP,
    PLAYING,
    PRICED,
    PRICED_AT_END,
    REWARD,
    SIGN,
    START_SECONDS,
    TAPE_NUMBER,
    TERMINATED,
    TRUNCATED,
)
from lob_gym.sim.simulator import Batch

__all__ = [
    "BEGUN",
    "DONE",
    "FILLED",
    "FILLED_AT_END",
    "HAS_VWAP",
    "PLAYING",
    "PRICED",
    "PRICED_AT_END",
    "REWARD",
    "SIGN",
    "START_SECONDS",
    "TAPE_NUMBER",
    "TERMINATED",
    "TRUNCATED",
    "field_reader",
    "summarise_step",
]


def field_reader(kind: Literal["outcome", "state"], *names: str) -> Callable[[Any, int], tuple[Any, ...]]:
    """Make a function that reads fields of one lane's record, far faster than indexing does.

    The fields must be named in the order of their layout.
    """
    dtype = OUTCOME if kind == "outcome" else AGENT_STATE
    fields: Any = dtype.fields
    layout = "="
    end = 0
    for name in names:
        field, offset = fields[name]
        layout += f"{offset - end}x"
        layout += "q" if field.kind == "i" else "d"
        end = offset + field.itemsize
    unpack = struct.Struct(layout).unpack_from
    record_bytes = dtype.itemsize
    return lambda records, lane: unpack(records, lane * record_bytes)


def summarise_step(
    batch: Batch, same_step: bool, begun_copies: int
) -> tuple[int, NDArray[np.bool_], NDArray[np.float64], NDArray[np.int64]]:
    """Make the arrays that a vector environment returns for its latest step.

    Args:
        batch: The lanes.
        same_step: Whether a lane that ends begins anew in the same step.
        begun_copies: How many rows of flags, from ``BEGUN`` on, say which lanes have begun anew.

    Returns:
        How many lanes have begun anew; and the flags, the real numbers and the whole numbers, each as [row, lane]. This
        module's constants name their rows.
    """
    count = len(batch.outcomes)
    flags = np.empty((BEGUN + begun_copies, count), np.bool_)
    reals = np.empty((2, count))
    wholes = np.empty((2, count), np.int64)
    begun_count = summary.summarise(batch.outcomes, batch.agent_states, same_step, flags, reals, wholes)
    return begun_count, flags, reals, wholes
