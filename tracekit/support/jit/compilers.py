"""numba's compiler, without the work that this package's code does not need.

numba optimises every function three times and makes machine code for it, then does all that again in each caller.
Here a helper stops at LLVM's intermediate form, and an entry point is optimised once, with its helpers.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.itanium_mangler import mangle
from numba.core.typed_passes import NativeLowering

from tracekit.support.jit.lowering import ShortLowering
from tracekit.support.jit.shortcuts import taking_shortcuts
from tracekit.support.jit.sources import short_digest

# These deal with closures, array expressions, `with` and lists of literals, which the package's jitted code lacks.
_NEEDLESS_PASSES = (
    *("inline_closure_likes", "nopython_rewrites", "with_lifting", "inline_inlinables", "find_literally"),
    *("literal_unroll", "LiteralPropagation", "make_function_op_code_to_jit_function", "Rewrite dynamic raises"),
    *("ir_processing", "inline_overloads", "annotate_types", "dump_parfor_diagnostics"),
    "ir_legalization",  # it marks where each variable dies, for the counting of references
)
# Left alone, LLVM fills only half of each vector on Intel's cores, and gathers where plain loads are faster.
_X86_TUNING = ",-prefer-256-bit,+prefer-no-gather,+prefer-no-scatter"


@cache
def _tuned_target(triple: str, cpu: str, features: str) -> Any:
    features += _X86_TUNING if triple.startswith("x86") else ""
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def _short_name(name: str, arguments: Any, *, abi_tags: Any = (), uid: int | None = None) -> str:
    """numba spells out the arguments' types, which for a record is every field."""
    return mangle(name, [], abi_tags=[short_digest(repr(([*map(str, arguments)], abi_tags)).encode())], uid=uid)


@contextmanager
def without_collecting() -> Iterator[None]:
    """numba makes millions of objects that stay, and looking through them is a sixth of its time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            if not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()  # these two make them old, unseen
            gc.enable()


class _Library(JITCodeLibrary):
    is_callee = False
    _linking_libraries: list[Any]

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # it only unpacks Python's arguments, but is long
                function.attributes.add("noinline")
                function.attributes.add("optnone")
            elif self.is_callee and not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        self.add_llvm_module(llvm.parse_assembly(str(module)))

    def add_linking_library(self, library: Any) -> None:
        """A caller comes before its helpers, since LLVM links in only what has been called."""
        library._ensure_finalized()
        called = [library, *library._linking_libraries] if isinstance(library, _UnfinishedLibrary) else [library]
        self._linking_libraries = [other for other in self._linking_libraries if other not in called] + called

    def _optimize_functions(self, module: Any) -> None:
        """Just enough to make it short, since each use of it is a copy."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Once a helper is private, LLVM drops the arguments that it does not use: most of each array's."""
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = True
        # These take long to compile. Without them, a short loop within a hot one has to be written out.
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(_tuned_target(*self._codegen.magic_tuple()), tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _UnfinishedLibrary(_Library):
    is_callee = True

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None) if self._finalized else self._codegen

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def finalize(self) -> None:
        """Its own helpers are linked only into the entry point."""
        self._finalize_dynamic_globals()
        self._finalized = True


class EntryCompiler(Compiler):
    library = _Library

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.targetctx.mangler = _short_name
        with without_collecting(), taking_shortcuts():
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        needed = [(step, text) for step, text in pipeline.passes if step.name() not in _NEEDLESS_PASSES]
        pipeline.passes = [(ShortLowering if step is NativeLowering else step, text) for step, text in needed]
        pipeline.finalize()
        return [pipeline]


class CalleeCompiler(EntryCompiler):
    library = _UnfinishedLibrary
