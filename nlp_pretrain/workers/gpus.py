"""Which GPU each worker takes."""

from contextlib import suppress

import torch
import torch.distributed as dist

from ..engines.device import count_gpus
from ..errors import ConfigError
from ..notices import Caution, Emit
from ..training.job import Job
from .group import Group

_USE_CPUS = "To use CPUs, give --gpu-id -1."
_NEEDS = (
    "workers on GPUs need CuPy, and a build of torch with NCCL that can see a GPU.\n"
    f"Install the cuda12x or cuda13x extra, and torch for CUDA. {_USE_CPUS}"
)


def take_gpu(job: Job, group: Group, emit: Emit) -> int:
    """Exchange: this worker's GPU, counting from `--gpu-id`, or -1 for the CPU."""
    first = job.gpu_id
    count = _usable_gpus() if job.may_take_gpus or first >= 0 else 0
    offers = group.gather((count, group.local_size))
    if job.may_take_gpus and all(gpus >= workers for gpus, workers in offers):
        first = 0
    elif job.may_take_gpus and any(gpus for gpus, _ in offers):
        emit(Caution("There is not a GPU for each worker, so all use CPUs. For GPUs, start fewer workers."))
    elif job.may_take_gpus and _sees_a_gpu():
        emit(Caution(f"This machine has a GPU, but all workers use CPUs: {_NEEDS}"))
    if len(set(group.gather(first >= 0))) > 1:
        raise ConfigError("Some workers were given GPUs and some the CPU. Give every machine the same --gpu-id.")
    if first < 0:
        return -1
    if not count:
        raise ConfigError(f"--gpu-id {first}: {_NEEDS}")
    if first + group.local_size > count:
        raise ConfigError(
            f"--gpu-id {first}: this machine's {group.local_size} workers need GPUs {first} to "
            f"{first + group.local_size - 1}, and it has {count}, numbered from 0.\nStart fewer workers. {_USE_CPUS}"
        )
    group.use_gpu(gpu_id := first + group.rank - group.leader)
    return gpu_id


def _sees_a_gpu() -> bool:
    with suppress(ConfigError):
        return bool(torch.cuda.device_count() or count_gpus())
    return False


def _usable_gpus() -> int:
    with suppress(ConfigError):
        if dist.is_nccl_available():
            return min(torch.cuda.device_count(), count_gpus())
    return 0
