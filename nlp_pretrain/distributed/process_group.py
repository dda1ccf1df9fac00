"""The crew's exchanges, as collectives. A step has two: a row of figures, then the gradients."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from thinc.types import Floats1d

from ..engines.device import current_stream
from ..errors import ConfigError, brief
from ..utils.signals import DeferredSignals
from .communicator import Communicator, Value
from .environment import RankInfo
from .failures import GO_ON, Failure, Lost
from .watchdog import Watchdog

# Only the watchdog can tell how long is too long.
_NO_LIMIT = timedelta(days=20)
# In floats: enough for NCCL to open the routes that gradients take.
_TRIAL_SIZE = 1 << 21
_NAME_THE_INTERFACE = "If none has, the machines can't reach each other: name their interface in GLOO_SOCKET_IFNAME."


class ProcessGroup(Communicator):
    """All goes through Gloo but the arrays on a GPU, so that the host never has to wait for the card."""

    def __init__(self, rank_info: RankInfo, leaders: Sequence[int], store: Any, watchdog: Watchdog) -> None:
        """`leaders` has, for each worker, the rank of its machine's first."""
        self.rank, self.world_size, self.local_main_rank = rank_info.rank, rank_info.size, leaders[rank_info.rank]
        self.local_world_size, self.n_machines = leaders.count(self.local_main_rank), len(set(leaders))
        # A signal to the whole job comes twice, since the launcher passes it on.
        self.signals = DeferredSignals(counts_twice=False)
        self.watchdog = watchdog
        self._clock, self._signal = 0.0, 0
        self._gpus: Any = None
        with self._exchanging(_NAME_THE_INTERFACE if self.n_machines > 1 else GO_ON), _output_dropped():
            dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.world_size, timeout=_NO_LIMIT)

    def use_gpu(self, gpu_id: int) -> None:
        """Exchange: from now on, the parameters are on GPUs."""
        try:
            torch.cuda.set_device(gpu_id)
            trial = torch.ones(_TRIAL_SIZE, device=f"cuda:{gpu_id}")
        except RuntimeError as error:
            raise ConfigError(f"torch can't use GPU {gpu_id} ({brief(error)}).") from None
        self.barrier()
        # NCCL connects on first use, and where it can't it may wait forever. Only here are all known to be ready.
        with self._exchanging(), self.monitored():
            self._gpus = dist.new_group(backend="nccl", timeout=_NO_LIMIT)
            dist.all_reduce(trial, group=self._gpus)
            trial[0].item()

    @property
    def stop_signal(self) -> int | None:
        return self._signal or None

    def clock(self) -> float:
        return self._clock

    def all_reduce_scalars(self, values: Sequence[float]) -> list[float]:
        own = np.array([time.perf_counter(), self.signals.received or 0, *values], np.float64)
        by_rank = np.empty((self.world_size, len(own)))
        with self._exchanging():
            dist.all_gather(list(torch.from_numpy(by_rank)), torch.from_numpy(own))
        self._clock = float(by_rank[0, 0])
        self._signal = int(by_rank[:, 1].max())
        return by_rank[:, 2:].sum(axis=0).tolist()

    def all_reduce(self, array: Floats1d) -> None:
        with self._exchanging(), _cupys_stream():
            dist.all_reduce(torch.from_dlpack(array), group=self._gpus)

    def broadcast(self, array: Floats1d) -> None:
        with self._exchanging(), _cupys_stream():
            dist.broadcast(torch.from_dlpack(array), src=0, group=self._gpus)

    def all_gather_object(self, value: Value) -> list[Value]:
        values = [value] * self.world_size
        with self._exchanging():
            dist.all_gather_object(values, value)
        return values

    def broadcast_object(self, value: Value) -> Value:
        received = [value]
        with self._exchanging():
            dist.broadcast_object_list(received, src=0)
        return value if self.is_main else received[0]

    def heartbeat(self) -> None:
        self.watchdog.heartbeat()

    def monitored(self) -> AbstractContextManager[None]:
        return self.watchdog.timed(True)

    def unmonitored(self) -> AbstractContextManager[None]:
        return self.watchdog.timed(False)

    def close(self) -> None:
        """Closing the connections is what frees the workers that wait for this one."""
        self._gpus = None
        dist.destroy_process_group()

    @contextmanager
    def _exchanging(self, advice: str = GO_ON) -> Iterator[None]:
        try:
            with self.unmonitored():
                yield
        except RuntimeError as error:
            lost = _lost(self.rank, error, advice)
            raise self.watchdog.settle(Failure(lost, self.rank)).as_told_by(self.rank) from None


def _lost(rank: int, error: RuntimeError, advice: str) -> Lost:
    if re.search("NCCL|CUDA", str(error)):
        # NCCL gives the cause last.
        cause = brief(error, 1000)
        return Lost(f"Worker {rank} can't exchange with the other GPUs ({cause}).\nNCCL_DEBUG=INFO tells more. {GO_ON}")
    # Gloo starts with a place in its own source, and ends with guesses.
    cause = re.sub(r"^\[.*?\] |\. .*", "", brief(error))
    return Lost(f"Worker {rank} lost contact with another, which may have died ({cause}).\n{advice}")


def _cupys_stream() -> AbstractContextManager[Any]:
    """NCCL takes its turn in torch's current stream, so that has to be CuPy's. Their default ones are the same."""
    pointer = current_stream()
    return torch.cuda.stream(torch.cuda.ExternalStream(pointer)) if pointer else nullcontext()


@contextmanager
def _output_dropped() -> Iterator[None]:
    """Some releases of Gloo print a line from every worker as they connect."""
    output = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)
