"""Run as a module, this compiles the engines' kernels for aarch64 on any machine, into a folder of assembly.

It builds the engines as a run does. Kernels for Arm can't run here, so their phases are skipped. llvmlite has
no assembler for another processor, so LLVM's intrinsic stands in for our one line of assembly.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from nlp_pretrain.utils.imports import torch_hidden

with torch_hidden():
    import thinc.api  # noqa: F401

from nlp_pretrain.jit import target

target.IS_ARM, target.FEATURES, target.LANES, target.N_VECTORS = True, frozenset({"dotprod"}), 8, 16

from nlp_pretrain.jit import compiling, pipelines  # noqa: E402
from nlp_pretrain.jit.internals import binding, ir, njit  # noqa: E402

FOLDER = Path(sys.argv[1])
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
MACHINE = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("neoverse-n1", opt=1)
host_kernel = compiling.kernel
names = set()


class Compiled(BaseException):
    """Ends the compilation before Numba emits code for the host."""


class ArmLibrary(pipelines.KernelPipeline.library_class):
    def _optimize_final_module(self):
        module = self._final_module
        module.triple, module.data_layout = MACHINE.triple, str(MACHINE.target_data)
        builder = binding.create_pass_builder(MACHINE, binding.create_pipeline_tuning_options(speed_level=1))
        builder.getModulePassManager().run(module, builder)
        with (FOLDER / f"{self.name}.s").open("a") as file:
            file.write(MACHINE.emit_assembly(module))
        raise Compiled


class ArmPipeline(pipelines.KernelPipeline):
    library_class = ArmLibrary


def arm_kernel(function):
    name = function.__qualname__
    names.add(name)
    cross = njit(pipeline_class=ArmPipeline, **compiling._OPTIONS)(function)
    # A kernel that neither is recorded nor replays one gives Python a result, and holds no instruction of Arm's.
    is_skipped = function.__name__ == "_fill_record" or ".inference." in function.__module__
    run = (lambda *arguments: None) if is_skipped else njit(**compiling._OPTIONS)(function)

    def call(*arguments):
        if name in names:
            names.remove(name)
            with suppress(Compiled):
                cross(*arguments)
        return run(*arguments)

    call.awaits_cache = lambda: False
    return call


def sdot(builder, assembly, sums, *operands):
    assert "sdot" in assembly
    as_bytes = (builder.bitcast(operand, ir.VectorType(ir.IntType(8), 16)) for operand in operands)
    return builder.call_llvm("aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *as_bytes)


def build_engines():
    import spacy

    from nlp_pretrain.annotation.doc_batch import DocBatch
    from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
    from nlp_pretrain.engines.fused.cpu.example import build_example
    from nlp_pretrain.engines.fused.cpu.gemm import arithmetic
    from nlp_pretrain.engines.fused.cpu.rows import add_rows
    from nlp_pretrain.engines.fused.specs import EMBED_SPECS, HEAD_SPECS, LAYER_SPECS, match_network
    from nlp_pretrain.engines.inference import Backend, fuse
    from nlp_pretrain.engines.inference.encoder import Encoder
    from nlp_pretrain.jit.calls import CallSequence, Phase
    from nlp_pretrain.jit.thread_pool import ThreadPool

    from ....support import Project, make_texts
    from ....tasks.pipeline import toy

    arithmetic._accumulate = sdot
    CallSequence([]).run()
    ThreadPool(1).run(Phase([]))
    ThreadPool.run = lambda self, phase, meanwhile=lambda: None: meanwhile()
    for embed, layer in zip(EMBED_SPECS, LAYER_SPECS, strict=True):
        example = build_example(embed, layer, HEAD_SPECS)
        network = example.network
        spec = match_network(network.encoder, network.heads)
        engine = CpuEngine(
            spec, network.parameters, example.targets, example.data, pool=ThreadPool(1), precision="int8"
        )
        engine.train(example.batch, 1.0)
    settings = {"run.engine": "fused", "run.precision": "int8", "run.max_steps": 1, "run.threads": 1}
    for name in ("tok2vec", "pipeline"):
        (FOLDER / name).mkdir()
    Project(FOLDER / "tok2vec", make_texts(60)).run(settings)
    project = toy.PipelineProject(FOLDER / "pipeline", toy.config(["tagger", "parser", "ner", "spancat"]))
    project.run(settings | {"paths.raw_text": None, "run.student.held_out_share": 0.0})
    CallSequence.run = lambda self: None
    Encoder._check = lambda *arguments: None
    nlp = spacy.load(project.pipeline)
    for name in ("tok2vec", "parser", "ner"):
        fuse(nlp.get_pipe(name), Backend("int8"))(DocBatch([nlp.make_doc("Ada likes")]))
    Backend("int8").dense(np.zeros((2, 2), "f")).argmax(np.zeros((1, 2), "f"))
    # Only an adapted pipeline has this one.
    add_rows(np.zeros((1, 16), "f"), np.zeros(1, np.int64), np.zeros((1, 16), "f"))


compiling.kernel = arm_kernel
compiling.check_once = lambda *arguments: None
build_engines()
print("Not compiled:", *sorted(names))
