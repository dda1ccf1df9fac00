"""Ranks are real processes on loopback. They are forked, which saves their imports and lets a test inject a fault."""

import gc
import multiprocessing
import socket
import sys

import pytest
import torch
import torch.distributed as dist

from nlp_pretrain.distributed import timeouts, worker
from nlp_pretrain.distributed.environment import LAUNCHER_VARIABLES
from nlp_pretrain.distributed.watchdog import Watchdog

from ..support import Project, make_texts
from .ranks import SMALL


@pytest.fixture(scope="session")
def loaded_kernels(tmp_path_factory):
    """A run in this process, so that its forks don't each load the kernels."""
    Project(tmp_path_factory.mktemp("kernels"), make_texts(60)).run(SMALL | {"run.max_steps": 1})


@pytest.fixture
def forked_ranks(request, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("forks processes that have loaded torch")
    request.getfixturevalue("loaded_kernels")
    monkeypatch.setattr(worker, "START_METHOD", "fork")
    # OpenMP's threads, which another test may have started, don't survive a fork.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # A collection in a fork would copy every page that holds an object of this process's.
    gc.freeze()
    yield
    gc.unfreeze()
    torch.set_num_threads(threads)
    survivors = multiprocessing.active_children()
    for process in survivors:
        process.kill()
        process.join()
    assert not survivors


@pytest.fixture
def watchdogs(monkeypatch):
    """Shorter waits for a test of hangs. No rank detects one until any of them sets the `.value` of this flag.

    So `run.hang_seconds` can be 1, however long a slow machine takes to reach the fault.
    """
    is_armed = multiprocessing.RawValue("b", False)
    detect = Watchdog._detect_failure
    monkeypatch.setattr(Watchdog, "_detect_failure", lambda self: detect(self) if is_armed.value else None)
    monkeypatch.setattr(timeouts, "GRACE_PERIOD", 0.75)
    return is_armed


@pytest.fixture
def torchrun_environment(monkeypatch):
    """A function for the variables that torchrun gives a rank. Their store listens on loopback only."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    # Nothing here terminates the other ranks when one exits.
    monkeypatch.setattr(timeouts, "BEFORE_SHOWING_ERROR", 0)
    monkeypatch.setattr(timeouts, "BEFORE_SILENT_EXIT", 0)

    def environment(*, rank, local_rank, world_size):
        values = map(str, [rank, local_rank, world_size, "127.0.0.1", store.port])
        agent = {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RUN_ID": "test", "GLOO_SOCKET_IFNAME": "lo"}
        return dict(zip(LAUNCHER_VARIABLES, values, strict=True)) | agent

    return environment
