"""Assigning a GPU to each rank."""

from contextlib import suppress

import torch
import torch.distributed as dist

from ..engines.device import count_gpus
from ..errors import ConfigError
from ..events import Emit, RunWarning
from .process_group import ProcessGroup

_CPU_ADVICE = "To use CPUs, give --gpu-id -1."
_REQUIREMENTS = (
    "workers on GPUs need a build of torch with NCCL that can see a GPU and, but for a transformer, CuPy.\n"
    f"Install the cuda12x or cuda13x extra, and torch for CUDA. {_CPU_ADVICE}"
)


def select_gpu(gpu_id: int | None, group: ProcessGroup, emit: Emit, *, needs_cupy: bool = True) -> int:
    """Collective: this rank's GPU, which is `gpu_id + local rank`, or -1 for the CPU.

    With no `gpu_id`, the ranks use GPUs from 0 if every machine has enough, and otherwise CPUs.
    """
    first_gpu = -1 if gpu_id is None else gpu_id
    count = _count_usable_gpus if needs_cupy else _count_torch_gpus
    n_gpus = count() if gpu_id is None or gpu_id >= 0 else 0
    machines = group.all_gather_object((n_gpus, group.local_world_size))
    if gpu_id is None:
        if all(gpus >= ranks for gpus, ranks in machines):
            first_gpu = 0
        elif any(gpus for gpus, _ in machines):
            emit(RunWarning("There is not a GPU for each worker, so all use CPUs. For GPUs, start fewer workers."))
        elif _has_any_gpu():
            emit(RunWarning(f"This machine has a GPU, but all workers use CPUs: {_REQUIREMENTS}"))
    if len(set(group.all_gather_object(first_gpu >= 0))) > 1:
        raise ConfigError("Some workers were given GPUs and some the CPU. Give every machine the same --gpu-id.")
    if first_gpu < 0:
        return -1
    if not n_gpus:
        raise ConfigError(f"--gpu-id {first_gpu}: {_REQUIREMENTS}")
    last_gpu = first_gpu + group.local_world_size - 1
    if last_gpu >= n_gpus:
        raise ConfigError(
            f"--gpu-id {first_gpu}: this machine's {group.local_world_size} workers need GPUs {first_gpu} to "
            f"{last_gpu}, and it has {n_gpus}, numbered from 0.\nStart fewer workers. {_CPU_ADVICE}"
        )
    own_gpu = first_gpu + group.rank - group.local_main_rank
    group.init_nccl(own_gpu)
    return own_gpu


def _has_any_gpu() -> bool:
    with suppress(ConfigError):
        return bool(torch.cuda.device_count() or count_gpus())
    return False


def _count_torch_gpus() -> int:
    """None count unless torch has NCCL."""
    return torch.cuda.device_count() if dist.is_nccl_available() else 0


def _count_usable_gpus() -> int:
    """Those that both CuPy and torch can see."""
    with suppress(ConfigError):
        if count := _count_torch_gpus():
            return min(count, count_gpus())
    return 0
