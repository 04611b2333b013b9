"""Hot loops in vector instructions, which LLVM does not find by itself. Their scalar forms serve other cases."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lob_gym.data.layout import FLOOR, HIGH, LEFT, LOW, PRICE, SIZE
from lob_gym.sim.kernels.layout import BOOK_LEVELS, SLOT_BOUND

BLOCK = 32
"""Events whose bounds are compared in one call."""
LINE_BYTES = 64
_AT_ONCE = 8
_WORD, _LONG, _SINGLE = ir.IntType(32), ir.IntType(64), ir.FloatType()


def _words(builder: Any, address: Any, count: int) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(_WORD, count).as_pointer()), align=4)


def _picked(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_WORD, len(places))(places))


def _repeated(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(None), value, _WORD(0))
    return _picked(builder, one, one, [0] * count)


def _compare_block(_typing: Any, address: Any, stride: Any, price: Any, ahead: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, stride, price, ahead = arguments

        def passes(first: int, field: int, relation: str, value: Any) -> Any:
            start = builder.add(builder.add(address, builder.mul(stride, _LONG(field))), _LONG(4 * first))
            values = _repeated(builder, builder.trunc(value, _WORD), _AT_ONCE)
            return builder.icmp_signed(relation, _words(builder, start, _AT_ONCE), values)

        masks = [_LONG(0), _LONG(0)]
        for first in range(0, BLOCK, _AT_ONCE):
            within = builder.and_(passes(first, LOW, "<=", price), passes(first, HIGH, ">=", price))
            reached = builder.and_(within, passes(first, LEFT, "<", ahead))
            for k, flags in enumerate((reached, passes(first, FLOOR, ">", price))):
                bits = builder.zext(builder.bitcast(flags, ir.IntType(_AT_ONCE)), _LONG)
                masks[k] = builder.or_(masks[k], builder.shl(bits, _LONG(first)))
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(*[types.int64] * 4), generate


def _write_prices(_typing: Any, same: Any, opposite: Any, mid: Any, per_tick: Any, slots: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (*sides, mid, per_tick, slots), count = arguments, 2 * BOOK_LEVELS
        same, opposite = (_words(builder, side, count) for side in sides)
        in_turn = [2 * level + count * side for level in range(BOOK_LEVELS) for side in range(2)]
        prices, sizes = (
            _picked(builder, same, opposite, [at + field for at in in_turn]) for field in (PRICE, SIZE)
        )
        ticks = builder.fsub(
            builder.sitofp(prices, ir.VectorType(mid.type, count)), _repeated(builder, mid, count)
        )
        ticks = builder.fptrunc(
            builder.fmul(ticks, _repeated(builder, per_tick, count)), ir.VectorType(_SINGLE, count)
        )
        for relation, bound in (("<", SLOT_BOUND), (">", -SLOT_BOUND)):
            bounds = _repeated(builder, _SINGLE(bound), count)
            ticks = builder.select(builder.fcmp_ordered(relation, ticks, bounds), ticks, bounds)
        ticks = builder.select(builder.icmp_signed("!=", sizes, sizes.type(None)), ticks, ticks.type(None))
        row = _picked(builder, ticks, ticks, [slot // 2 for slot in range(2 * count)])
        builder.store(row, builder.inttoptr(slots, row.type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.float64, types.float64, types.int64), generate


def _stream_zeros(_typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(_LONG, LINE_BYTES // 8)
        store = builder.store(line(None), builder.inttoptr(arguments[0], line.as_pointer()), align=LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([_WORD(1)]))
        return context.get_dummy_value()

    return types.void(types.int64), generate


stream_zeros: Any = intrinsic(_stream_zeros)
"""Zero the cache line that starts at an address, without bringing it into the cache."""
compare_block: Any = intrinsic(_compare_block)
"""A bit for each of a block's events that reaches a price, and one for each before which that was out of view."""
write_prices: Any = intrinsic(_write_prices)
"""The price slots of ten narrow levels a side, given their addresses. The size slots must be written afterwards."""
