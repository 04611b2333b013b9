"""Finding the few events that can affect a resting order, a block of them at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from lob_gym.data.layout import BOTTOM, FLOOR, HIGH, LEFT, LOW, TOP
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import CONSERVATIVE
from lob_gym.sim.kernels.reading import bound_of, bounds_at

BLOCK = 32
_AT_ONCE = 8
_trailing_zeros: Any = trailing_zeros


def _compare(_typing: Any, address: Any, stride: Any, price: Any, ahead: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, long = ir.IntType(32), ir.IntType(64)
        vector, (address, stride, price, ahead) = ir.VectorType(word, _AT_ONCE), arguments

        def passes(first: int, field: int, relation: str, value: Any) -> Any:
            start = builder.add(builder.add(address, builder.mul(stride, long(field))), long(4 * first))
            values = builder.load(builder.inttoptr(start, vector.as_pointer()), align=4)
            one = builder.insert_element(vector(None), builder.trunc(value, word), word(0))
            return builder.icmp_signed(relation, values, builder.shuffle_vector(one, one, vector(None)))

        masks = [long(0), long(0)]
        for first in range(0, BLOCK, _AT_ONCE):
            within = builder.and_(passes(first, LOW, "<=", price), passes(first, HIGH, ">=", price))
            reached = builder.and_(within, passes(first, LEFT, "<", ahead))
            for k, flags in enumerate((reached, passes(first, FLOOR, ">", price))):
                bits = builder.zext(builder.bitcast(flags, ir.IntType(_AT_ONCE)), long)
                masks[k] = builder.or_(masks[k], builder.shl(bits, long(first)))
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(*[types.int64] * 4), generate


_compare_block: Any = intrinsic(_compare)
"""The loop of :func:`_compare_rest` in vector instructions, which LLVM does not find by itself."""


@inline
def _bits(reached: int, unseen: int) -> int:
    return reached | (unseen & ~(unseen >> 1))


@routine
def _compare_rest(tape: Record, sign: int, price: int, ahead: int, first: int) -> int:
    """For the events that are left at the tape's end, which fill no block."""
    reached = unseen = 0
    for i in range(first, tape.count):
        within = bound_of(tape, sign, LOW, i) <= price <= bound_of(tape, sign, HIGH, i)
        reached |= int(within and bound_of(tape, sign, LEFT, i) < ahead) << (i - first)
        unseen |= int(bound_of(tape, sign, FLOOR, i) > price) << (i - first)
    return _bits(reached, unseen)


@inline
def relevant_to(tape: Record, lane: Record, first: int, last: int) -> int:
    """Bit j is set if event ``first + j``, up to ``last`` and within a block, can affect a lane's resting order.

    Those are the events that reach its price, and those that may bring that back into view. To the conservative queue,
    a change in the size shown there matters only if it leaves less than is ahead.
    """
    price = max(BOTTOM, min(lane.price, TOP - 1))
    ahead = min(lane.ahead, TOP) if tape.queue == CONSERVATIVE and not lane.added else TOP
    if first + BLOCK <= tape.count:
        reached, unseen = _compare_block(
            bounds_at(tape, lane.sign, LOW, first), tape.bound_bytes, price, ahead
        )
        events = _bits(reached, unseen)
    else:
        events = _compare_rest(tape, lane.sign, price, ahead, first)
    return events & ((1 << min(BLOCK, last - first + 1)) - 1)


@inline
def lowest(bits: int) -> int:
    """The number of the lowest set bit."""
    return int(_trailing_zeros(bits))
