"""Setting up the process group, and tearing it down so that no rank is left waiting."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import TypedDict

import psutil
import torch.distributed as dist

from ..errors import ConfigError, PretrainError, brief
from ..utils.signals import DeferredSignals
from . import timeouts
from .environment import LAUNCHER_VARIABLES, RankInfo
from .failures import ConnectionLost, ErrorCallback, Failure
from .process_group import ProcessGroup
from .watchdog import Watchdog

_LOOPBACK = "127.0.0.1"


class _Peer(TypedDict):
    """What each rank writes to the store at the rendezvous."""

    local_main_rank: int
    pid: int


@contextmanager
def init_process_group(rank_info: RankInfo, on_error: ErrorCallback) -> Iterator[ProcessGroup]:
    """If any rank fails inside, all raise its error. A rank whose main thread is blocked calls `on_error` and exits."""
    store, peers = _rendezvous(rank_info)

    def abort(failure: Failure) -> None:
        # The callback may itself block, on a full pipe or in a user's logger.
        threading.Timer(4 * timeouts.GRACE_PERIOD, os._exit, [failure.error.exit_status]).start()
        try:
            on_error(_final_error(failure, rank_info))
            if failure.unresponsive_rank is not None:
                _kill_if_sibling(peers[failure.unresponsive_rank], rank_info)
        finally:
            os._exit(failure.error.exit_status)

    watchdog = Watchdog(store, rank_info, abort)
    group = None
    try:
        group = ProcessGroup(rank_info, [peer["local_main_rank"] for peer in peers], store, watchdog)
        yield group
    except BaseException as error:
        own = Failure.from_exception(error, rank_info.rank)
        first = watchdog.report_failure(own)
        # An error that all ranks raise together, such as divergence, is not blamed on the one that was quickest.
        if rank_info.rank == 0 and str(own.error) == str(first.error):
            first = replace(first, reporting_rank=0)
        _tear_down(group, watchdog)
        raise _final_error(first, rank_info) from None
    _tear_down(group, watchdog)


def _rendezvous(rank_info: RankInfo) -> tuple[dist.Store, list[_Peer]]:
    """Connect to the store, and wait until all ranks have. The peers are in the order of their ranks."""
    if not dist.is_available():
        raise ConfigError("Several workers need torch.distributed, which this build of torch lacks.")
    _use_loopback_if_one_machine(rank_info)
    timeout = timedelta(seconds=timeouts.RENDEZVOUS)
    own = _Peer(local_main_rank=rank_info.local_main_rank, pid=os.getpid())
    keys = [f"peer/{rank}" for rank in range(rank_info.world_size)]
    try:
        if rank_info.is_spawned:
            store = dist.FileStore(str(rank_info.store_path), -1)
            store.set_timeout(timeout)
        else:
            store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        # torchrun's store outlives a restart of its ranks, and a script may make several runs.
        attempt = (store.add("nlp-pretrain", 1) - 1) // rank_info.world_size
        store = dist.PrefixStore(f"nlp-pretrain/{attempt}", store)
        store.set(keys[rank_info.rank], json.dumps(own))
        store.wait(keys, timeout)
        return store, [json.loads(store.get(key)) for key in keys]
    except (RuntimeError, ValueError) as error:
        message = (
            f"The {rank_info.world_size} workers did not all connect within {timeouts.RENDEZVOUS} seconds "
            f"({brief(error, 200)})."
        )
        if not rank_info.is_spawned:
            message += (
                f"\nThe environment's {', '.join(LAUNCHER_VARIABLES)} make this process worker {rank_info.rank}. "
                "Check that the others started and can reach that address or, to run alone, unset WORLD_SIZE."
            )
        raise ConnectionLost(message) from None


def _use_loopback_if_one_machine(rank_info: RankInfo) -> None:
    """By default, Gloo listens at the host name's address, which other machines can reach."""
    if rank_info.is_spawned or os.environ.get("LOCAL_WORLD_SIZE") == str(rank_info.world_size):
        for name, addresses in psutil.net_if_addrs().items():
            if any(each.address == _LOOPBACK for each in addresses):
                os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)


def _tear_down(group: ProcessGroup | None, watchdog: Watchdog) -> None:
    # The watchdog stops last, since NCCL may wait for a rank that is gone.
    if group:
        group.close()
    watchdog.stop()


def _final_error(failure: Failure, rank_info: RankInfo) -> PretrainError:
    """The error that this rank ends with. Under torchrun, it is marked so that only one rank shows it."""
    error = failure.error_for(rank_info.rank)
    if rank_info.is_spawned:
        # Our launcher chooses among the ranks' errors.
        return error
    main_may_be_gone = failure.unresponsive_rank == 0 or isinstance(error, ConnectionLost)
    shows_error = rank_info.rank == 0 or (main_may_be_gone and rank_info.rank == failure.reporting_rank)
    error.is_duplicate = not shows_error
    # torchrun sends SIGTERM as soon as any rank exits.
    with DeferredSignals(ignore_repeats=True):
        time.sleep(timeouts.BEFORE_SHOWING_ERROR if shows_error else timeouts.BEFORE_SILENT_EXIT)
    return error


def _kill_if_sibling(peer: _Peer, rank_info: RankInfo) -> None:
    """Kill an unresponsive rank that the same torchrun started, which would give it 30 seconds to heed SIGTERM."""
    if not rank_info.is_spawned and peer["local_main_rank"] == rank_info.local_main_rank:
        with suppress(psutil.Error):
            if (process := psutil.Process(peer["pid"])).ppid() == os.getppid():
                process.kill()
