"""How kernels read a tape, given its ``TAPE`` record."""

from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lob_gym.data.layout import BOUNDS, EVENT, PRICE, SIZE, WIDE_EVENT
from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.layout import TAPE, UNBOUNDED
from lob_gym.tick_grid import tick_above

_QUOTES = cast(Any, EVENT.fields)["bid"][1]
"""Where an event has its bid and then its ask. Indexing them spares a branch on the side, which is random."""


def _array_at(_typing: Any, address: Any, shape: Any, dtype: Any) -> Any:
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        extents = cgutils.unpack_tuple(builder, arguments[1])
        strides = [
            context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        ]
        for extent in reversed(extents[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=extents, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.UniTuple(types.intp, len(shape)), dtype), generate


def _prefetch(_typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = word(0), word(3), word(1)
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), read, keep_close, data])
        return context.get_dummy_value()

    return types.void(types.int64), generate


array_at: Any = intrinsic(_array_at)
"""The array at an address. It is ``numba.carray`` for code compiled without numba's runtime."""
prefetch: Any = intrinsic(_prefetch)
"""Start loading an address into the cache. It never faults, whatever the address."""


@inline
def half_of(sign: int) -> int:
    """The half of the book in which orders of this sign rest."""
    return (1 - sign) >> 1


@inline
def tape_of(config: Record, number: int) -> Record:
    return array_at(config.tapes, (config.tape_count,), TAPE)[np.uint64(number)]


@inline
def event_at(tape: Record, i: int) -> Record:
    """Event ``i``. Read its size with :func:`size_at`."""
    return array_at(tape.events + i * tape.event_bytes, (1,), EVENT)[0]


@inline
def size_at(tape: Record, i: int) -> int:
    if tape.wide:
        return int(array_at(tape.events + i * tape.event_bytes, (1,), WIDE_EVENT)[0].size)
    return int(event_at(tape, i).size)


@inline
def side_at(tape: Record, i: int, sign: int) -> int:
    """The address of one side of the book after event ``i``, for :func:`level_of`."""
    return int(tape.book + (2 * i + half_of(sign)) * tape.side_bytes)


@inline
def level_of(wide: int, side: int, level: int) -> tuple[int, int]:
    """The price and size at one of a tape's ``levels``, given whether that tape is ``wide``."""
    if wide:
        longs = array_at(side + 16 * level, (2,), np.int64)
        return int(longs[PRICE]), int(longs[SIZE])
    pair = array_at(side + 8 * level, (2,), np.int32)
    return int(np.int64(pair[PRICE])), int(np.int64(pair[SIZE]))


@inline
def quantity_of(tape: Record, shares: float) -> float:
    """Integer size units in the instrument's own."""
    return float(shares if tape.size_step == 1 else shares * tape.step_quantity / tape.step_units)


@inline
def tick_at(tape: Record, i: int) -> int:
    """The tick in which observations are given: that at the best bid."""
    return tick_above(tape, event_at(tape, i).bid)


@inline
def bounds_at(tape: Record, sign: int, field: int, i: int) -> int:
    """The address of one of event ``i``'s price bounds. Those of later events follow it."""
    return int(tape.bounds + (BOUNDS * half_of(sign) + field) * tape.bound_bytes + 4 * i)


@inline
def bound_of(tape: Record, sign: int, field: int, i: int) -> int:
    return int(np.int64(array_at(bounds_at(tape, sign, field, i), (1,), np.int32)[0]))


@inline
def bucket_of(tape: Record, time_ns: int) -> int:
    return int(max(0, min((time_ns - tape.origin_ns) >> tape.shift, tape.buckets - 2)))


@inline
def index_at(tape: Record, time_ns: int) -> int:
    """The last event stamped at or before ``time_ns``, which must not precede the tape."""
    clock = array_at(tape.clock, (tape.buckets,), np.int32)
    bucket = bucket_of(tape, time_ns)
    low, high = min(clock[bucket], tape.count), min(clock[bucket + 1], tape.count)
    while low < high:
        middle = (low + high) >> 1
        if event_at(tape, middle).time <= time_ns:
            low = middle + 1
        else:
            high = middle
    return int(max(low - 1, 0))


@inline
def index_from(tape: Record, i: int, time_ns: int) -> int:
    """:func:`index_at`, without reading the clock if the answer is still event ``i``."""
    return i if i + 1 < tape.count and event_at(tape, i + 1).time > time_ns else index_at(tape, time_ns)


@inline
def mid2_at(tape: Record, i: int) -> int:
    """Twice the mid, which is an integer."""
    event = event_at(tape, i)
    return int(event.bid + event.ask)


@inline
def touch_at(tape: Record, i: int, sign: int) -> tuple[int, int]:
    """The signed best price on our side, and on the other."""
    quotes, half = array_at(tape.events + i * tape.event_bytes + _QUOTES, (2,), np.int32), half_of(sign)
    return int(sign * quotes[np.uint64(half)]), int(sign * quotes[np.uint64(1 - half)])


@inline
def displayed(tape: Record, i: int, sign: int, price: int) -> int:
    """Shares shown at a signed price on the side of ``sign``; ``UNBOUNDED`` if it is deeper than the file shows."""
    side = side_at(tape, i, sign)
    for level in range(tape.levels):
        shown, size = level_of(tape.wide, side, level)
        if sign * shown <= price or size == 0:
            return size if sign * shown == price else 0
    return UNBOUNDED
