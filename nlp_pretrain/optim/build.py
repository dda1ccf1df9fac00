"""Choosing the implementation of the config's optimizer: our kernels for plain Adam, and otherwise Thinc's code."""

from thinc.api import Optimizer

from ..config.functions import resolve
from ..config.tree import Section
from ..engines.base import warn_of_fallback
from ..engines.parameters import Parameters
from ..errors import ConfigError, PretrainError, brief
from ..events import Emit, ignore
from ..jit.thread_pool import ThreadPool
from .base import FlatOptimizer
from .cuda_adam import CudaAdam, check_cuda_adam
from .registered import AdamW
from .thinc import ThincOptimizer


def resolve_optimizer(block: Section) -> Optimizer:
    optimizer = resolve(block, "pretraining.optimizer")
    if not isinstance(optimizer, Optimizer):
        raise ConfigError("pretraining.optimizer must build a Thinc Optimizer.")
    return optimizer


def build_optimizer(
    optimizer: Optimizer,
    parameters: Parameters,
    pool: ThreadPool,
    max_norm: float | None = None,
    *,
    engine: str = "auto",
    emit: Emit = ignore,
) -> FlatOptimizer:
    """`max_norm` clips the whole gradient.

    `engine` is as `run.engine`. Under "generic" none of our kernels run. If they fail their check, "auto" falls back
    to Thinc's code with a warning, and "fused" raises.
    """
    if engine == "generic" or parameters.shims or not _is_plain_adam(optimizer):
        return ThincOptimizer(optimizer, parameters, max_norm)
    try:
        if parameters.device:
            check_cuda_adam(parameters.device, parameters.ops)
        else:
            # These import Numba.
            from ..jit.compiling import check_once
            from .cpu_adam import CpuAdam, check_cpu_adam

            check_once(check_cpu_adam)
    except PretrainError:
        raise
    # The errors of Numba, LLVM and CuPy have no common base.
    except Exception as error:
        problem = f"The fused Adam can't be used on this {'GPU' if parameters.device else 'CPU'}: {brief(error)}."
        warn_of_fallback(problem, replacement="Thinc's optimizer", is_required=engine == "fused", emit=emit)
        return ThincOptimizer(optimizer, parameters, max_norm)
    if parameters.device:
        return CudaAdam(optimizer, parameters, max_norm, device=parameters.device)
    return CpuAdam(optimizer, parameters, max_norm, pool=pool)


def _is_plain_adam(optimizer: Optimizer) -> bool:
    if type(optimizer) not in (Optimizer, AdamW) or optimizer.use_radam:
        return False
    # At a beta of zero, which a schedule may reach, Thinc switches to SGD.
    return min(optimizer.b1, optimizer.b2) > 0 and not {"b1", "b2"} & set(optimizer.schedules)
