"""Reading single fields of agent states and outcomes, at the pace of one environment's steps."""

import struct
from collections.abc import Callable
from typing import Any, Literal

from lob_gym.sim.kernels.layout import AGENT_STATE, OUTCOME


def field_reader(kind: Literal["outcome", "state"], *names: str) -> Callable[[Any, int], tuple[Any, ...]]:
    """Reads fields of one record, which must be named in the order of its layout. It is far faster than indexing."""
    dtype, layout, end = OUTCOME if kind == "outcome" else AGENT_STATE, "=", 0
    fields: Any = dtype.fields
    for field, offset in (fields[name] for name in names):
        layout, end = f"{layout}{offset - end}x{'q' if field.kind == 'i' else 'd'}", offset + field.itemsize
    unpack, size = struct.Struct(layout).unpack_from, dtype.itemsize
    return lambda records, lane: unpack(records, lane * size)
