"""Choosing the implementation of the config's optimizer."""

from thinc.api import Optimizer

from ..config.functions import resolve
from ..config.tree import Section
from ..engines.parameters import Parameters
from ..errors import ConfigError
from ..jit.thread_pool import ThreadPool
from .base import FlatOptimizer
from .cuda_adam import CudaAdam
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
    may_fuse: bool = True,
) -> FlatOptimizer:
    """Our own kernels for plain Adam if `may_fuse`, and otherwise Thinc's code. `max_norm` clips the whole gradient."""
    if not may_fuse or parameters.shims or not _is_plain_adam(optimizer):
        return ThincOptimizer(optimizer, parameters, max_norm)
    if parameters.card:
        parameters.card.compile()
        return CudaAdam(optimizer, parameters, max_norm, parameters.card)
    # Importing it imports Numba.
    from .cpu_adam import CpuAdam

    return CpuAdam(optimizer, parameters, max_norm, pool)


def _is_plain_adam(optimizer: Optimizer) -> bool:
    if type(optimizer) not in (Optimizer, AdamW) or optimizer.use_radam:
        return False
    # At a beta of zero, which a schedule may reach, Thinc turns to plain descent.
    return min(optimizer.b1, optimizer.b2) > 0 and not {"b1", "b2"} & set(optimizer.schedules)
