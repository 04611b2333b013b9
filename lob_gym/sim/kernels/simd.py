"""Hot loops in vector instructions, which LLVM does not find by itself, as numba intrinsics."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lob_gym.data.layout import FLOOR, HIGH, LEFT, LOW, PRICE, SIZE
from lob_gym.tasks.slots import BOOK_LEVELS, SLOT_BOUND

BLOCK = 32
"""The number of events whose bounds are compared in one call."""
_WIDTH = 8
"""The number of 32-bit words that one instruction compares."""
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOAT32 = ir.FloatType()


def _load_words(builder: Any, address: Any, count: int) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(_INT32, count).as_pointer()), align=4)


def _pick(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    """Make a vector of the elements at these places of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(places))(places))


def _repeat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return _pick(builder, vector, vector, [0] * count)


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


def _write_prices(_typing: Any, same: Any, opposite: Any, mid: Any, per_tick: Any, slots: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        same_address, opposite_address, mid, per_tick, slots = arguments
        count = 2 * BOOK_LEVELS
        same = _load_words(builder, same_address, count)
        opposite = _load_words(builder, opposite_address, count)
        in_turn = [2 * level + count * side for level in range(BOOK_LEVELS) for side in range(2)]
        prices = _pick(builder, same, opposite, [place + PRICE for place in in_turn])
        sizes = _pick(builder, same, opposite, [place + SIZE for place in in_turn])

        from_mid = builder.fsub(
            builder.sitofp(prices, ir.VectorType(mid.type, count)), _repeat(builder, mid, count)
        )
        ticks = builder.fptrunc(
            builder.fmul(from_mid, _repeat(builder, per_tick, count)), ir.VectorType(_FLOAT32, count)
        )
        for relation, bound in (("<", SLOT_BOUND), (">", -SLOT_BOUND)):
            bounds = _repeat(builder, _FLOAT32(bound), count)
            ticks = builder.select(builder.fcmp_ordered(relation, ticks, bounds), ticks, bounds)
        ticks = builder.select(builder.icmp_signed("!=", sizes, sizes.type(None)), ticks, ticks.type(None))
        row = _pick(builder, ticks, ticks, [slot // 2 for slot in range(2 * count)])
        builder.store(row, builder.inttoptr(slots, row.type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.float64, types.float64, types.int64), generate


compare_block: Any = intrinsic(_compare_block)
"""Gives a bit for each of a block's events that reaches a price, and one for each before which that was out of view."""
lowest_bit: Any = intrinsic(_lowest_bit)
"""Gives the number of the lowest bit that is set."""
write_prices: Any = intrinsic(_write_prices)
"""Writes the price slots of ten narrow levels a side, given their addresses. The size slots must follow."""
