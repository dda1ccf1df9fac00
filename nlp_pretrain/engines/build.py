"""Choosing the engine for a network. The fused one is used if it can run the network, and passes its check."""

from collections.abc import Mapping

from thinc.api import Model

from ..config import memory
from ..config.load import Settings
from ..data.batch import Batch
from ..errors import ConfigError, PretrainError, brief
from ..events import Emit, RunWarning
from ..jit.thread_pool import ThreadPool
from ..objectives import Targets, TrainingData
from .base import Engine, KernelError, warn_of_fallback
from .fused.cuda.check import check_cuda_engine
from .fused.cuda.device import CudaDevice
from .fused.cuda.engine import CudaEngine
from .fused.matching import UnsupportedModel
from .fused.specs import NetworkSpec, match_network
from .generic import CustomObjectiveEngine, GenericEngine
from .network import Network
from .parameters import Parameters


def build_network(
    encoder: Model, heads: Mapping[str, Model], settings: Settings, *, has_custom_objective: bool = False
) -> Network:
    """Move the initialized models' parameters into one store."""
    may_launch_kernels = encoder.ops.device_type == "gpu" and settings.run.engine != "generic"
    parameters = Parameters(encoder, heads, CudaDevice(settings.run.precision) if may_launch_kernels else None)
    return Network(encoder=encoder, heads=heads, parameters=parameters, has_custom_objective=has_custom_objective)


def check_engine(network: Network, settings: Settings) -> None:
    """Refuse an engine or a precision that can't be had, before any time is spent on the corpus."""
    _match(network, settings)


def build_engine(
    network: Network,
    targets: Mapping[str, Targets],
    data: TrainingData,
    settings: Settings,
    *,
    pool: ThreadPool,
    probe: Batch,
    emit: Emit,
) -> Engine:
    """`targets` are by the name of the head. The fused engine is first tried on `probe`."""
    network.set_dropout(0.0)
    engine = _choose_engine(network, targets, data, settings, pool=pool, probe=probe, emit=emit)
    # Only now, since loading weights also loads the rate that they were saved with.
    network.set_dropout(float(settings.pretraining.dropout))
    if engine.fallback_reason and settings.run.precision not in ("auto", engine.precision):
        emit(RunWarning(f'run.precision = "{settings.run.precision}" has no effect: the generic engine runs in fp32.'))
    return engine


def _choose_engine(
    network: Network,
    targets: Mapping[str, Targets],
    data: TrainingData,
    settings: Settings,
    *,
    pool: ThreadPool,
    probe: Batch,
    emit: Emit,
) -> Engine:
    lexicon = data.corpus.lexicon
    parameters = network.parameters
    spec, fallback_reason = _match(network, settings)
    if not parameters.device:
        memory.check_batch([network.encoder], len(probe), "pretraining.batcher.size", is_fused=spec is not None)
    if network.has_custom_objective:
        return CustomObjectiveEngine(network, lexicon, fallback_reason)
    generic = GenericEngine(network, targets, lexicon, fallback_reason)
    if spec is None:
        return generic

    if parameters.device:
        try:
            on_gpu = CudaEngine(spec, parameters, targets, data, device=parameters.device, emit=emit)
            check_cuda_engine(on_gpu, generic, parameters, probe)
            return on_gpu
        # CuPy's errors, from the driver and from cuBLAS, are of these types too.
        except (KernelError, RuntimeError, MemoryError) as error:
            problem = f"The fused engine can't be used on this GPU: {brief(error)}."
    else:
        try:
            # These import Numba, which may fail too.
            from ..jit.compiling import announce_compilation
            from .fused.cpu.check import check_cpu_kernels
            from .fused.cpu.engine import CpuEngine, cpu_precision

            precision = cpu_precision(settings.run.precision)
            with announce_compilation(emit):
                check_cpu_kernels(spec, precision)
                on_cpu = CpuEngine(spec, parameters, targets, data, pool=pool, precision=precision)
                on_cpu.warm_up(probe)
            return on_cpu
        except PretrainError:
            raise
        # The errors of Numba and LLVM have no common base.
        except Exception as error:
            problem = f"The fused engine can't be used on this CPU: {brief(error)}."

    warn_of_fallback(problem, replacement="The generic engine", is_required=settings.run.engine == "fused", emit=emit)
    generic.fallback_reason = "the fused one failed its check"
    return generic


def _match(network: Network, settings: Settings) -> tuple[NetworkSpec | None, str | None]:
    """The network's specs for the fused engine, or else the reason for using the generic one."""
    run = settings.run
    if run.engine == "generic":
        return None, "run.engine asks for it"
    try:
        if network.has_custom_objective:
            raise UnsupportedModel("its objective is your own")
        spec = match_network(network.encoder, network.heads)
    except UnsupportedModel as reason:
        if run.engine == "fused":
            raise ConfigError(
                f'run.engine = "fused" can\'t run this model: {reason}.\nUse "auto" or "generic".'
            ) from None
        return None, f"the fused one can't run this model: {reason}"
    if run.precision == "fp16" and not network.parameters.device:
        raise ConfigError('run.precision = "fp16" is for GPUs. Use "auto", or give --gpu-id.')
    return spec, None
