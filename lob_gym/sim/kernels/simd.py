"""The scan of a block of events in vector instructions, which LLVM does not find by itself, as numba intrinsics."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lob_gym.data.layout import FLOOR, HIGH, LEFT, LOW

BLOCK = 32
"""The number of events whose bounds are compared in one call."""
_WIDTH = 8
"""The number of 32-bit words that one instruction compares."""
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


def _load_words(builder: Any, address: Any, count: int) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(_INT32, count).as_pointer()), align=4)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, count)([0] * count))


def _compare_block(_typing: Any, address: Any, stride: Any, price: Any, ahead: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, stride, price, ahead = arguments

        def compare(first: int, field: int, relation: str, value: Any) -> Any:
            field_address = builder.add(address, builder.mul(stride, _INT64(field)))
            bounds = _load_words(builder, builder.add(field_address, _INT64(4 * first)), _WIDTH)
            return builder.icmp_signed(
                relation, bounds, _repeat(builder, builder.trunc(value, _INT32), _WIDTH)
            )

        def add_bits(mask: Any, flags: Any, first: int) -> Any:
            bits = builder.zext(builder.bitcast(flags, ir.IntType(_WIDTH)), _INT64)
            return builder.or_(mask, builder.shl(bits, _INT64(first)))

        reached = _INT64(0)
        unseen = _INT64(0)
        for first in range(0, BLOCK, _WIDTH):
            within = builder.and_(compare(first, LOW, "<=", price), compare(first, HIGH, ">=", price))
            reached = add_bits(reached, builder.and_(within, compare(first, LEFT, "<", ahead)), first)
            unseen = add_bits(unseen, compare(first, FLOOR, ">", price), first)
        return context.make_tuple(builder, signature.return_type, [reached, unseen])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64, types.int64, types.int64), generate


def _lowest_bit(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


compare_block: Any = intrinsic(_compare_block)
"""Gives a bit for each of a block's events that reaches a price, and one for each before which that was out of view."""
lowest_bit: Any = intrinsic(_lowest_bit)
"""Gives the number of the lowest bit that is set."""
