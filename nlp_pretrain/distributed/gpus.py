"""Which GPU each worker takes."""

from contextlib import suppress

import torch
import torch.distributed as dist

from ..engines.device import count_gpus
from ..errors import ConfigError
from ..events import Emit, RunWarning
from .process_group import ProcessGroup

_USE_CPUS = "To use CPUs, give --gpu-id -1."
_NEEDS = (
    "workers on GPUs need CuPy, and a build of torch with NCCL that can see a GPU.\n"
    f"Install the cuda12x or cuda13x extra, and torch for CUDA. {_USE_CPUS}"
)


def select_gpu(gpu_id: int | None, group: ProcessGroup, emit: Emit) -> int:
    """Exchange: this worker's GPU, counting from `--gpu-id`, or -1 for the CPU."""
    first = -1 if gpu_id is None else gpu_id
    count = _usable_gpus() if gpu_id is None or first >= 0 else 0
    offers = group.all_gather_object((count, group.local_world_size))
    if gpu_id is None and all(gpus >= workers for gpus, workers in offers):
        first = 0
    elif gpu_id is None and any(gpus for gpus, _ in offers):
        emit(RunWarning("There is not a GPU for each worker, so all use CPUs. For GPUs, start fewer workers."))
    elif gpu_id is None and _sees_a_gpu():
        emit(RunWarning(f"This machine has a GPU, but all workers use CPUs: {_NEEDS}"))
    if len(set(group.all_gather_object(first >= 0))) > 1:
        raise ConfigError("Some workers were given GPUs and some the CPU. Give every machine the same --gpu-id.")
    if first < 0:
        return -1
    if not count:
        raise ConfigError(f"--gpu-id {first}: {_NEEDS}")
    if first + group.local_world_size > count:
        raise ConfigError(
            f"--gpu-id {first}: this machine's {group.local_world_size} workers need GPUs {first} to "
            f"{first + group.local_world_size - 1}, and it has {count}, numbered from 0.\n"
            f"Start fewer workers. {_USE_CPUS}"
        )
    own = first + group.rank - group.local_main_rank
    group.use_gpu(own)
    return own


def _sees_a_gpu() -> bool:
    with suppress(ConfigError):
        return bool(torch.cuda.device_count() or count_gpus())
    return False


def _usable_gpus() -> int:
    with suppress(ConfigError):
        if dist.is_nccl_available():
            return min(torch.cuda.device_count(), count_gpus())
    return 0
