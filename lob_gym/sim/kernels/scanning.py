"""Finding the few events that can affect a resting order, a block of them at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from lob_gym.data.layout import BOTTOM, FLOOR, HIGH, LEFT, LOW, TOP
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import CONSERVATIVE, UNBOUNDED
from lob_gym.sim.kernels.reading import bound_of, bounds_at

BLOCK = 32
_trailing_zeros: Any = trailing_zeros


def _compare(_typing: Any, address: Any, stride: Any, price: Any, ahead: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        column, (address, stride, price, ahead) = ir.VectorType(word, BLOCK), arguments
        masks = []
        for field, relation, value in ((LOW, "<=", price), (HIGH, ">=", price), (LEFT, "<", ahead), (FLOOR, ">", price)):
            start = builder.add(address, builder.mul(stride, stride.type(field)))
            values = builder.load(builder.inttoptr(start, column.as_pointer()), align=4)
            one = builder.insert_element(column(None), builder.trunc(value, word), word(0))
            passes = builder.icmp_signed(relation, values, builder.shuffle_vector(one, one, column(None)))
            masks.append(builder.zext(builder.bitcast(passes, ir.IntType(BLOCK)), ir.IntType(64)))
        reached = builder.and_(builder.and_(*masks[:2]), masks[2])
        return context.make_tuple(builder, signature.return_type, [reached, masks[3]])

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
def relevant(tape: Record, sign: int, price: int, ahead: int, first: int, last: int) -> int:
    """Bit j is set if event ``first + j``, up to ``last`` and within a block, can affect an order at ``price``.

    Those are the events that reach the price, and those that may bring it back into view. A change in the size shown
    there counts only if it leaves less than ``ahead``.
    """
    price, ahead = max(BOTTOM, min(price, TOP - 1)), min(ahead, TOP)
    if first + BLOCK <= tape.count:
        reached, unseen = _compare_block(bounds_at(tape, sign, LOW, first), tape.bound_bytes, price, ahead)
        events = _bits(reached, unseen)
    else:
        events = _compare_rest(tape, sign, price, ahead, first)
    return events & ((1 << min(BLOCK, last - first + 1)) - 1)


@inline
def relevant_to(tape: Record, lane: Record, first: int, last: int) -> int:
    """For a lane's resting order. Only the conservative queue is moved by no more than the least size shown."""
    ahead = lane.ahead if tape.queue == CONSERVATIVE and not lane.added else UNBOUNDED
    return relevant(tape, lane.sign, lane.price, ahead, first, last)


@inline
def lowest(bits: int) -> int:
    """The number of the lowest set bit."""
    return int(_trailing_zeros(bits))
