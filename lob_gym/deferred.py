"""Calls from a kernel to code that is compiled, or loaded from the cache, only when the call is first made."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, get_type_hints

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin

_RESULTS = {type(None): types.none, bool: types.boolean, int: types.int64, float: types.float64}
Finder = Callable[[Any, Any], int]
"""Gives the address of a function's code for a signature."""


def general(kind: Any) -> Any:
    """The type under which an argument is passed, so that constants and narrow integers need no code of their own."""
    kind = types.unliteral(kind)
    return types.int64 if kind in types.signed_domain else kind


def defer(function: Callable[..., Any], find: Finder) -> None:
    """Let kernels call ``function``. They learn its result's type from its annotation, and so need not read it."""

    class Typing(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, named: Any) -> Any:
            return _RESULTS[get_type_hints(function)["return"]](*map(general, arguments))

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, result = context.call_conv, signature.return_type
        finder, slot = _finder(context, builder.module, function, signature, find)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
            builder.call(finder, [])
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
                convention.return_exc(builder)
        kind = convention.get_function_type(result, signature.args)
        code = builder.bitcast(builder.load(slot), kind.as_pointer())
        status, value = convention.call_function(builder, code, result, signature.args, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    templates.infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)


def _finder(context: Any, module: Any, function: Any, signature: Any, find: Finder) -> tuple[Any, Any]:
    """A function that takes the GIL and stores the code's address, or leaves Python's exception set; and that store."""
    digest = hashlib.sha256(f"{function.__module__}{signature}".encode()).hexdigest()[:16]
    name = f"{function.__name__}.{digest}"
    if name not in module.globals:
        slot = cgutils.add_global_variable(module, cgutils.voidptr_t, f"{name}.address")
        finder = ir.Function(module, ir.FunctionType(ir.VoidType(), []), name)
        slot.initializer, slot.linkage, finder.linkage = (
            cgutils.voidptr_t(None),
            "linkonce_odr",
            "linkonce_odr",
        )
        finder.attributes.update(("cold", "noinline"))
        builder = ir.IRBuilder(finder.append_basic_block())
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        job = python.unserialize(python.serialize_object(functools.partial(find, function, signature)))
        with builder.if_then(cgutils.is_not_null(builder, job)):
            address = python.call_function_objargs(job, [])
            with builder.if_then(cgutils.is_not_null(builder, address)):
                builder.store(python.long_as_voidptr(address), slot)
            python.decref(address)
        python.decref(job)
        python.gil_release(gil)
        builder.ret_void()
    return module.globals[name], module.globals[f"{name}.address"]
