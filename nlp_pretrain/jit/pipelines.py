"""Numba compiler pipelines that spend LLVM's time only where it makes a kernel faster."""

import gc
from typing import Any

from .internals import Compiler, JITCodeLibrary, binding, config


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """One run of LLVM's passes. Numba's earlier one is for reference counting, which kernels don't do."""
        options = binding.create_pipeline_tuning_options(speed_level=int(config.OPT))  # type: ignore[attr-defined]
        options.loop_vectorization = True
        # Loops are over a row's few vectors, so unrolling adds more set-up than it saves. Those of a constant length
        # were unrolled with their own function.
        options.loop_unrolling = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _InlinedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimize a function and emit its machine code, and then do both again in each of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # Callers get a copy that has the definitions.
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _Pipeline(Compiler):  # type: ignore[misc]
    library_class: Any

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class KernelPipeline(_Pipeline):
    library_class = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        """Nearly all of the compiler's objects live until it ends, so the collector would scan them for nothing."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class InlinedPipeline(_Pipeline):
    library_class = _InlinedLibrary
