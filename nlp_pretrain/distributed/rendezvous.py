"""Joining the other workers, and leaving them so that none is left waiting."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import psutil
import torch.distributed as dist

from ..errors import ConfigError, PretrainError, brief
from ..utils.signals import DeferredSignals
from .environment import LAUNCHER_VARIABLES, RankInfo
from .failures import Failure, Lost
from .process_group import ProcessGroup
from .watchdog import GRACE_SECONDS, TICK, Watchdog

# Workers start together, and differ only in how long their imports take.
JOIN_SECONDS = 45
_LOOPBACK = "127.0.0.1"


@contextmanager
def join_ranks(rank_info: RankInfo, last_words: Callable[[PretrainError], None]) -> Iterator[ProcessGroup]:
    """If any worker fails, all raise its error. One whose main thread can't says its `last_words`, and exits."""
    store, members = _meet(rank_info)
    launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None

    def abandon(failure: Failure) -> None:
        # Even its last words may get stuck, on a full pipe or in a user's logger.
        threading.Timer(4 * GRACE_SECONDS, os._exit, [failure.error.exit_status]).start()
        try:
            last_words(_conclude(failure, rank_info))
            if failure.silent is not None:
                _kill_if_beside(members[failure.silent], rank_info)
        finally:
            os._exit(failure.error.exit_status)

    watchdog = Watchdog(store, rank_info, lambda: launcher not in (None, os.getppid()), abandon)
    group = None
    try:
        group = ProcessGroup(rank_info, [member["leader"] for member in members], store, watchdog)
        yield group
    except BaseException as error:
        own = Failure.of(error, rank_info.rank)
        earliest = watchdog.settle(own)
        # An error that all workers came to together, such as divergence, is not one worker's.
        if rank_info.rank == 0 and str(own.error) == str(earliest.error):
            earliest = replace(earliest, witness=0)
        _leave(group, watchdog)
        raise _conclude(earliest, rank_info) from None
    _leave(group, watchdog)


def _meet(rank_info: RankInfo) -> tuple[Any, list[dict[str, Any]]]:
    """The store, and what each worker says of itself."""
    if not dist.is_available():
        raise ConfigError("Several workers need torch.distributed, which this build of torch lacks.")
    _choose_interface(rank_info)
    timeout = timedelta(seconds=JOIN_SECONDS)
    member = {"leader": rank_info.rank - rank_info.local_rank, "pid": os.getpid()}
    keys = [f"member/{rank}" for rank in range(rank_info.size)]
    try:
        store: Any
        if rank_info.file:
            store = dist.FileStore(str(rank_info.file), -1)
            store.set_timeout(timeout)
        else:
            store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        # A launcher's store outlives a restart of its workers, and a script may make several runs.
        attempt = (store.add("nlp-pretrain", 1) - 1) // rank_info.size
        store = dist.PrefixStore(f"nlp-pretrain/{attempt}", store)
        store.set(keys[rank_info.rank], json.dumps(member))
        store.wait(keys, timeout)
        return store, [json.loads(store.get(key)) for key in keys]
    except (RuntimeError, ValueError) as error:
        advice = (
            f"\nThe environment's {', '.join(LAUNCHER_VARIABLES)} make this process worker {rank_info.rank}. "
            "Check that the others started and can reach that address or, to run alone, unset WORLD_SIZE."
        )
        failed = f"The {rank_info.size} workers did not all meet within {JOIN_SECONDS} seconds ({brief(error, 200)})."
        raise Lost(failed + advice * (not rank_info.is_local)) from None


def _choose_interface(rank_info: RankInfo) -> None:
    """Gloo listens at the host name's address, which other machines can reach. On one machine they need not."""
    if rank_info.is_local or os.environ.get("LOCAL_WORLD_SIZE") == str(rank_info.size):
        for name, addresses in psutil.net_if_addrs().items():
            if any(each.address == _LOOPBACK for each in addresses):
                os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)


def _leave(group: ProcessGroup | None, watchdog: Watchdog) -> None:
    # Still watched, since NCCL may wait for a worker that is gone.
    if group:
        group.close()
    watchdog.stop()


def _conclude(failure: Failure, rank_info: RankInfo) -> PretrainError:
    """This worker's error. Under torchrun, where no parent of ours picks one, all but one are echoes."""
    error = failure.as_told_by(rank_info.rank)
    if rank_info.is_local:
        return error
    first_may_be_gone = failure.silent == 0 or isinstance(error, Lost)
    error.is_echo = rank_info.rank != 0 and not (first_may_be_gone and rank_info.rank == failure.witness)
    # torchrun sends its workers SIGTERM when one ends, and the store may end with the first. So the others get time
    # to read the error, and then the first to show it.
    with DeferredSignals(counts_twice=False):
        time.sleep(GRACE_SECONDS + 6 * TICK if error.is_echo else 2 * TICK)
    return error


def _kill_if_beside(member: dict[str, Any], rank_info: RankInfo) -> None:
    """torchrun would give a silent worker half a minute to heed SIGTERM."""
    if not rank_info.is_local and member["leader"] == rank_info.rank - rank_info.local_rank:
        with suppress(psutil.Error):
            if (process := psutil.Process(member["pid"])).ppid() == os.getppid():
                process.kill()
