"""Reaching memory by its address, as numba intrinsics."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64
"""The length of a line of the processor's cache."""


def _array_at(_typing: Any, address: Any, shape: Any, dtype: Any) -> Any:
    array_type = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        extents = cgutils.unpack_tuple(builder, arguments[1])
        item_bytes = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
        strides = [context.get_constant(types.intp, item_bytes)]
        for extent in reversed(extents[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=extents, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(types.int64, types.UniTuple(types.intp, len(shape)), dtype), generate


def _address_of(_typing: Any, record: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(record), generate


def _prefetch(_typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading = word(0)
        into_every_cache = word(3)
        as_data = word(1)
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, into_every_cache, as_data])
        return context.get_dummy_value()

    return types.void(types.int64), generate


def _stream_zeros(_typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), LINE_BYTES // 8)
        store = builder.store(line(None), builder.inttoptr(arguments[0], line.as_pointer()), align=LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.void(types.int64), generate


array_at: Any = intrinsic(_array_at)
"""Gives the array at an address. It is ``numba.carray`` for code that is compiled without numba's runtime."""
address_of: Any = intrinsic(_address_of)
"""Gives the address of a record."""
prefetch: Any = intrinsic(_prefetch)
"""Starts loading an address into the cache. It never faults, whatever the address."""
stream_zeros: Any = intrinsic(_stream_zeros)
"""Zeroes the cache line that starts at an address, without bringing it into the cache."""
