"""Routines: functions that a kernel calls by address, and that are compiled only when a call is first reached.

This file reaches below numba's documented API. It overrides nothing, but it calls numba's calling
convention and reads a compiled function's address. With numba's ordinary calls, every kernel compiles every rule
again: a first step takes a minute, and each further kernel half as long. ``tests/sim/test_kernel_cache.py`` fails if a
new numba changes what is used here.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, TypeAlias, get_type_hints

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import templates
from numba.extending import lower_builtin

Compile: TypeAlias = Callable[[Any, Any], Any]
"""Gives a dispatcher that holds a function's code for one signature. It must be a module's own function."""

COMPILER_LOCK: Any = global_compiler_lock
"""Held by whichever thread is compiling."""
ROUTINE_OPTIONS = {"no_cpython_wrapper": True}
"""For a function that Python never calls."""
KERNEL_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
"""For every function. Without numba's runtime, threads that share an array do not contend for its reference count."""

_RESULT_TYPES = {type(None): types.none, bool: types.boolean, int: types.int64, float: types.float64}


def defer(function: Callable[..., Any], compile_: Compile) -> None:
    """Let kernels call ``function``. They learn its result's type from its annotation, and so need not read it."""

    class Typing(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, argument_types: Any, _named: Any) -> Any:
            result_type = _RESULT_TYPES[get_type_hints(function)["return"]]
            return result_type(*map(_widen, argument_types))

    def generate_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        result_type = signature.return_type
        find_address, address = _declare(context, builder.module, function, signature, compile_)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
            builder.call(find_address, [])
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
                convention.return_exc(builder)
        function_type = convention.get_function_type(result_type, signature.args)
        code = builder.bitcast(builder.load(address), function_type.as_pointer())
        status, result = convention.call_function(builder, code, result_type, signature.args, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    templates.infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(generate_call)


def _widen(argument_type: Any) -> Any:
    """Give the type under which an argument is passed, so that constants and narrow integers share one version."""
    argument_type = types.unliteral(argument_type)
    return types.int64 if argument_type in types.signed_domain else argument_type


def _address_of(function: Callable[..., Any], signature: Any, compile_: Compile) -> int:
    with COMPILER_LOCK:
        (compiled,) = compile_(function, signature).overloads.values()
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _declare(context: Any, module: Any, function: Any, signature: Any, compile_: Compile) -> tuple[Any, Any]:
    """Add to a module, once, a variable for a routine's address and a function that sets it. Give both."""
    digest = hashlib.sha256(f"{function.__module__}{signature}".encode()).hexdigest()[:16]
    name = f"{function.__name__}.{digest}"
    if name not in module.globals:
        address = cgutils.add_global_variable(module, cgutils.voidptr_t, f"{name}.address")
        address.initializer = cgutils.voidptr_t(None)
        address.linkage = "linkonce_odr"
        find_address = ir.Function(module, ir.FunctionType(ir.VoidType(), []), name)
        find_address.linkage = "linkonce_odr"
        find_address.attributes.update(("cold", "noinline"))
        job = functools.partial(_address_of, function, signature, compile_)
        _generate_python_call(context, ir.IRBuilder(find_address.append_basic_block()), job, address)
    return module.globals[name], module.globals[f"{name}.address"]


def _generate_python_call(context: Any, builder: Any, job: Callable[[], int], address: Any) -> None:
    """Write code that takes the GIL and stores what ``job`` gives, or else leaves Python's exception set."""
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    job_object = python.unserialize(python.serialize_object(job))
    with builder.if_then(cgutils.is_not_null(builder, job_object)):
        result = python.call_function_objargs(job_object, [])
        with builder.if_then(cgutils.is_not_null(builder, result)):
            builder.store(python.long_as_voidptr(result), address)
        python.decref(result)
    python.decref(job_object)
    python.gil_release(gil)
    builder.ret_void()
