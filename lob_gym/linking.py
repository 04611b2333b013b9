"""A numba pipeline that optimises a kernel and all that is inlined into it together, once.

numba's own optimises and emits each function by itself, and then again inside every caller.
"""

import contextlib
import gc
import itertools
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler
from numba.core.runtime.nrt import rtsys
from numba.core.targetconfig import ConfigStack

from lob_gym.files import warn_once

JITCodeLibrary: Any = codegen.JITCodeLibrary
Compiler: Any = compiler.Compiler
Flags: Any = compiler.Flags
_parts, _wholes = itertools.count(), itertools.count(1)
_UNUSED_PASSES = {
    # For closures, ``with``, ``raise``, literal types and array expressions, none of which a kernel has.
    "inline_closure_likes",
    "make_function_op_code_to_jit_function",
    "with_lifting",
    "Rewrite dynamic raises",
    "rewrite_semantic_constants",
    "dead_branch_prune",
    "find_literally",
    "literal_unroll",
    "LiteralPropagation",
    "nopython_rewrites",
    # For freeing variables, which without numba's runtime hold nothing; and for reports.
    "ir_legalization",
    "annotate_types",
    "nopython_supported_feature_validation",
    "dump_parfor_diagnostics",
}


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """The code of one function, and the ``parts`` that are inlined into it."""

    def __init__(self, generator: Any, name: str) -> None:
        super().__init__(generator, name)
        self.parts = set[_Part]()
        self.enable_object_caching()

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, _Part):
            self.parts |= {library, *library.parts}
        elif library is not rtsys.library:  # numba's runtime, which is off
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
            if value.linkage.name == "linkonce_odr":  # so that what has been inlined is dropped
                value.linkage = "internal"
        made = self._codegen._module_pass_manager(opt=2)  # level 3 takes longer, and gives no faster code
        manager, *builder = made if isinstance(made, tuple) else [made]  # a pair from numba 0.62 on
        manager.run(self._final_module, *builder)


class _Part(_Library):
    """It is neither optimised nor turned into machine code until a whole takes it in."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self.order, self._finalized = next(_parts), True


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Show progress on a terminal that no progress bar has taken over, and keep the garbage collector waiting."""
    warn_once("lob-gym is compiling kernels that no earlier run has needed. That takes some seconds.")
    with contextlib.ExitStack() as undo:
        if sys.stderr is sys.__stderr__ and os.isatty(2):
            print(line := f"Compiling kernel {next(_wholes)}", end="\r", file=sys.stderr, flush=True)
            undo.callback(print, " " * len(line), end="\r", file=sys.stderr, flush=True)
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        yield


class _Flags(Flags):  # type: ignore[misc]
    """What numba's own functions, such as ``min``, inherit. It looks them up by these, so one object serves all."""

    __hash__ = object.__hash__


_INHERITED: Any = _Flags()
_INHERITED.nrt, _INHERITED.forceinline = False, True


@contextlib.contextmanager
def _inheriting() -> Iterator[None]:
    with ConfigStack().enter(_INHERITED):
        yield


class Linking(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [one for one in pipeline.passes if one[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        pipeline.run = _inheriting()(pipeline.run)
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state, inlined = self.state, self.state.flags.forceinline
        state.library = (_Part if inlined else _Whole)(state.targetctx.codegen(), function.__qualname__)
        with contextlib.nullcontext() if inlined else _compiling():
            return super().compile_extra(function)
