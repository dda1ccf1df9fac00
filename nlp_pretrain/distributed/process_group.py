"""The communicator for several ranks. A step has two collectives: one for its scalars, and one for its gradients."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from thinc.types import Floats1d

from ..engines.device import current_stream
from ..errors import ConfigError, brief
from ..utils import clock
from ..utils.signals import DeferredSignals
from .communicator import Communicator, Value
from .environment import RankInfo
from .failures import RESUME_ADVICE, ConnectionLost, Failure
from .watchdog import Watchdog

# Hangs are left to the watchdog.
_NO_TIMEOUT = timedelta(days=20)
# Large enough for NCCL to open the channels that the gradients will use.
_WARM_UP_FLOATS = 1 << 21
_INTERFACE_ADVICE = "If none has, the machines can't reach each other: name their interface in GLOO_SOCKET_IFNAME."


class ProcessGroup(Communicator):
    """Arrays on a GPU go through NCCL. All else goes through Gloo, so that the host never waits for the GPU."""

    def __init__(
        self, rank_info: RankInfo, local_main_ranks: Sequence[int], store: dist.Store, watchdog: Watchdog
    ) -> None:
        """Collective. `local_main_ranks[r]` is the lowest rank on rank r's machine."""
        self.rank = rank_info.rank
        self.world_size = rank_info.world_size
        self.local_main_rank = rank_info.local_main_rank
        self.local_world_size = local_main_ranks.count(self.local_main_rank)
        self.n_machines = len(set(local_main_ranks))
        # A signal to the whole job arrives twice, since the launcher forwards it.
        self.signals = DeferredSignals(ignore_repeats=True)
        self.watchdog = watchdog
        self._clock = 0.0
        self._stop_signal = 0
        # None selects the default group, which is Gloo's.
        self.array_group: dist.ProcessGroup | None = None
        with self.collective(_INTERFACE_ADVICE if self.n_machines > 1 else RESUME_ADVICE), _stdout_suppressed():
            dist.init_process_group(
                "gloo", store=store, rank=self.rank, world_size=self.world_size, timeout=_NO_TIMEOUT
            )

    def init_nccl(self, gpu_id: int) -> None:
        """Collective. From now on, the arrays for `all_reduce` and `broadcast` are on this GPU."""
        try:
            torch.cuda.set_device(gpu_id)
            warm_up = torch.ones(_WARM_UP_FLOATS, device=f"cuda:{gpu_id}")
        except RuntimeError as error:
            raise ConfigError(f"torch can't use GPU {gpu_id} ({brief(error)}).") from None
        self.barrier()
        # NCCL connects on first use, and may wait forever if it can't. After the barrier, that can be given a limit.
        with self.collective(), self.monitored():
            self.array_group = dist.new_group(backend="nccl", timeout=_NO_TIMEOUT)
            dist.all_reduce(warm_up, group=self.array_group)
            # Reading a value waits for the GPU.
            warm_up[0].item()

    @property
    def stop_signal(self) -> int | None:
        return self._stop_signal or None

    def clock(self) -> float:
        return self._clock

    def all_reduce_scalars(self, values: Sequence[float]) -> list[float]:
        # One all_gather serves three reductions: rank 0's clock, the highest signal, and the sums.
        own = np.array([clock.now(), self.signals.received or 0, *values], np.float64)
        by_rank = np.empty((self.world_size, len(own)))
        with self.collective():
            dist.all_gather(list(torch.from_numpy(by_rank)), torch.from_numpy(own))
        self._clock = float(by_rank[0, 0])
        self._stop_signal = int(by_rank[:, 1].max())
        return by_rank[:, 2:].sum(axis=0).tolist()

    def all_reduce(self, array: Floats1d) -> None:
        with self.collective(), _on_cupy_stream():
            dist.all_reduce(torch.from_dlpack(array), group=self.array_group)

    def broadcast(self, array: Floats1d) -> None:
        with self.collective(), _on_cupy_stream():
            dist.broadcast(torch.from_dlpack(array), src=0, group=self.array_group)

    def all_gather_object(self, value: Value) -> list[Value]:
        values = [value] * self.world_size
        with self.collective():
            dist.all_gather_object(values, value)
        return values

    def broadcast_object(self, value: Value) -> Value:
        received = [value]
        with self.collective():
            dist.broadcast_object_list(received, src=0)
        return value if self.is_main else received[0]

    def heartbeat(self) -> None:
        self.watchdog.record_progress()

    def monitored(self) -> AbstractContextManager[None]:
        return self.watchdog.monitoring(True)

    def unmonitored(self) -> AbstractContextManager[None]:
        return self.watchdog.monitoring(False)

    def close(self) -> None:
        """Closing the connections makes any collective that waits for this rank fail."""
        self.array_group = None
        dist.destroy_process_group()

    @contextmanager
    def collective(self, advice: str = RESUME_ADVICE) -> Iterator[None]:
        """Waiting for other ranks is not a hang. If the collective fails, the run's first failure is raised."""
        try:
            with self.unmonitored():
                yield
        except RuntimeError as error:
            own = Failure(error=_connection_lost(self.rank, error, advice), reporting_rank=self.rank)
            raise self.watchdog.report_failure(own).error_for(self.rank) from None


def _connection_lost(rank: int, error: RuntimeError, advice: str) -> ConnectionLost:
    if re.search("NCCL|CUDA", str(error)):
        # NCCL gives the cause last.
        cause = brief(error, 1000)
        return ConnectionLost(
            f"Worker {rank} can't communicate with the other GPUs ({cause}).\n"
            f"NCCL_DEBUG=INFO tells more. {RESUME_ADVICE}"
        )
    # Gloo's message starts with a place in its source, and ends with guesses.
    cause = re.sub(r"^\[.*?\] |\. .*", "", brief(error))
    return ConnectionLost(f"Worker {rank} lost contact with another, which may have died ({cause}).\n{advice}")


def _on_cupy_stream() -> AbstractContextManager[object]:
    """NCCL synchronises with torch's current stream, so that must be CuPy's. Their default streams are the same."""
    pointer = current_stream()
    return torch.cuda.stream(torch.cuda.ExternalStream(pointer)) if pointer else nullcontext()


@contextmanager
def _stdout_suppressed() -> Iterator[None]:
    """Some releases of Gloo print a line from every rank as they connect."""
    stdout = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as null:
            os.dup2(null.fileno(), 1)
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
