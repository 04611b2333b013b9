"""A numba pipeline that optimises a kernel and all that it calls together, once.

numba's own optimises and emits each function again inside every caller. For kernels ten calls deep, that is two fifths
of the time to compile them.
"""

import functools
import gc
import itertools
import logging
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler

JITCodeLibrary: Any = codegen.JITCodeLibrary
Compiler: Any = compiler.Compiler
_finished = itertools.count()
_UNUSED_PASSES = {
    "with_lifting",
    "inline_closure_likes",
    "rewrite_semantic_constants",
    "Rewrite dynamic raises",
    "make_function_op_code_to_jit_function",
    "find_literally",
    "literal_unroll",
    "LiteralPropagation",
    "nopython_rewrites",
    "dump_parfor_diagnostics",
}


@functools.cache
def _announce() -> None:
    logging.getLogger("lob_gym").warning(
        "lob-gym is compiling kernels. That takes some seconds, and is done once."
    )


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """The code of one function, and the ``parts`` that are inlined into it."""

    def __init__(self, generator: Any, name: str) -> None:
        super().__init__(generator, name)
        self.order, self.parts = 0, set[_Library]()
        self.enable_object_caching()

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, _Part):
            self.parts |= {library, *library.parts}
        else:
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Whole(_Library):
    def finalize(self) -> None:
        # The linker takes only what is already called for, so callers come first.
        for part in sorted(self.parts, key=lambda part: -part.order):
            JITCodeLibrary.add_linking_library(self, part)
        super().finalize()

    def _optimize_final_module(self) -> None:
        for value in (*self._final_module.functions, *self._final_module.global_variables):
            if value.linkage.name == "linkonce_odr":
                value.linkage = "internal"
        super()._optimize_final_module()


class _Part(_Library):
    """It is neither optimised nor turned into machine code until a whole takes it in."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self.order, self._finalized = next(_finished), True


class Linking(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [one for one in pipeline.passes if one[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        _announce()
        state = self.state
        kind = _Part if state.flags.forceinline else _Whole
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        collecting = gc.isenabled()
        gc.disable()  # compiling makes many objects, which the collector would go through again and again
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()
