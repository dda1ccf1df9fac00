"""The crew's exchanges, as collectives. A step has two: a row of figures, then the gradients."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist

from ..engines.parameters import Parameters
from ..errors import ConfigError, brief
from ..objectives import Score
from ..training.crew import Crew, Value
from ..training.signals import DeferredSignals
from .failures import GO_ON, Failure, Lost
from .seat import Seat
from .watchdog import Watchdog

# Only the watchdog can tell how long is too long.
_NO_LIMIT = timedelta(days=20)
# In floats: enough for NCCL to open the routes that gradients take.
_TRIAL_SIZE = 1 << 21
_NAME_THE_INTERFACE = "If none has, the machines can't reach each other: name their interface in GLOO_SOCKET_IFNAME."


class Group(Crew):
    """All goes through Gloo but the arrays on a GPU, so that the host never has to wait for the card."""

    def __init__(self, seat: Seat, leaders: Sequence[int], store: Any, watchdog: Watchdog) -> None:
        """`leaders` has, for each worker, the rank of its machine's first."""
        self.rank, self.size, self.leader = seat.rank, seat.size, leaders[seat.rank]
        self.local_size, self.machines = leaders.count(self.leader), len(set(leaders))
        # A signal to the whole job comes twice, since the launcher passes it on.
        self.signals = DeferredSignals(counts_twice=False)
        self.watchdog = watchdog
        self._clock, self._signal = 0.0, 0
        self._gpus: Any = None
        with self._exchanging(_NAME_THE_INTERFACE if self.machines > 1 else GO_ON), _output_dropped():
            dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size, timeout=_NO_LIMIT)

    def use_gpu(self, gpu_id: int) -> None:
        """Exchange: from now on, the parameters are on GPUs."""
        try:
            torch.cuda.set_device(gpu_id)
            trial = torch.ones(_TRIAL_SIZE, device=f"cuda:{gpu_id}")
        except RuntimeError as error:
            raise ConfigError(f"torch can't use GPU {gpu_id} ({brief(error)}).") from None
        self.meet()
        # NCCL connects on first use, and where it can't it may wait forever. Only here are all known to be ready.
        with self._exchanging(), self.watched():
            self._gpus = dist.new_group(backend="nccl", timeout=_NO_LIMIT)
            dist.all_reduce(trial, group=self._gpus)
            trial[0].item()

    @property
    def stop_signal(self) -> int | None:
        return self._signal or None

    def clock(self) -> float:
        return self._clock

    def pool(self, score: Score, parameters: Parameters | None = None) -> Score:
        reached = np.zeros(0) if parameters is None else parameters.reached
        own = np.concatenate([(time.perf_counter(), self.signals.received or 0, *astuple(score)), reached])
        rows = np.empty((self.size, len(own)))
        with self._exchanging():
            dist.all_gather(list(torch.from_numpy(rows)), torch.from_numpy(own))
        self._clock, self._signal = float(rows[0, 0]), int(rows[:, 1].max())
        loss, tokens, correct, guesses, *flags = rows[:, 2:].sum(axis=0).tolist()
        if parameters is not None:
            parameters.reached[:] = flags
        return Score(loss, int(tokens), correct, int(guesses))

    def sum_gradients(self, parameters: Parameters) -> None:
        with self._exchanging(), _stream_of(parameters):
            dist.all_reduce(torch.from_dlpack(parameters.gradients), group=self._gpus)

    def level(self, parameters: Parameters) -> None:
        with self._exchanging(), _stream_of(parameters):
            dist.broadcast(torch.from_dlpack(parameters.values), src=0, group=self._gpus)

    def gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        with self._exchanging():
            dist.all_gather_object(values, value)
        return values

    def from_first(self, value: Value | None) -> Value:
        box = [value]
        with self._exchanging():
            dist.broadcast_object_list(box, src=0)
        return cast(Value, value if self.is_first else box[0])

    def beat(self) -> None:
        self.watchdog.beat()

    def watched(self) -> AbstractContextManager[None]:
        return self.watchdog.timed(True)

    def unhurried(self) -> AbstractContextManager[None]:
        return self.watchdog.timed(False)

    def close(self) -> None:
        """Closing the connections is what frees the workers that wait for this one."""
        self._gpus = None
        dist.destroy_process_group()

    @contextmanager
    def _exchanging(self, advice: str = GO_ON) -> Iterator[None]:
        try:
            with self.unhurried():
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


def _stream_of(parameters: Parameters) -> AbstractContextManager[Any]:
    """NCCL takes its turn in torch's current stream, so that has to be CuPy's. Their default ones are the same."""
    pointer = parameters.ops.device_type == "gpu" and parameters.ops.xp.cuda.get_current_stream().ptr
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
