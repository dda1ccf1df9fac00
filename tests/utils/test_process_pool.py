import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from nlp_pretrain import PretrainError
from nlp_pretrain.utils import process_pool
from nlp_pretrain.utils.process_pool import map_in_workers

pytestmark = pytest.mark.slow

START_METHODS = ["fork", "spawn"] if sys.platform == "linux" else ["spawn"]
fork_only = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

# Tasks for spawned workers, which can't import this module without importing spaCy.
TASKS = """
import os

def pid(item):
    return os.getpid()

class CountCalls:
    calls = 0

    def __call__(self, item):
        self.calls += 1
        return self.calls
"""
# It has no main guard. It prints its workers' ids, and waits with the pool open.
PARENT = """
import sys
import pool_tasks
from nlp_pretrain.utils import process_pool

process_pool.START_METHOD = sys.argv[1]
process_pool.ITEMS_BEFORE_SPAWNING = 0
results = process_pool.map_in_workers(pool_tasks.pid, range(100), 2, lambda: pool_tasks.pid)
print(next(results)[1], flush=True)
sys.stdin.read()
"""


@pytest.fixture(params=START_METHODS)
def start_method(request, monkeypatch):
    monkeypatch.setattr(process_pool, "START_METHOD", request.param)
    monkeypatch.setattr(process_pool, "ITEMS_BEFORE_SPAWNING", 0)
    return request.param


@pytest.fixture
def tasks(project, monkeypatch):
    project.write("pool_tasks.py", TASKS)
    monkeypatch.syspath_prepend(project.folder)
    yield __import__("pool_tasks")
    del sys.modules["pool_tasks"]


def run(task, items, workers=2):
    return map_in_workers(task, items, workers, lambda: task)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_results_are_in_order_and_few_items_are_read_ahead(start_method):
    items = iter(range(0, -60, -1))
    n_results = 0
    for item, result in run(abs, items):
        assert (item, result) == (-n_results, n_results)
        n_results += 1
        n_read = 60 - items.__length_hint__()
        assert n_read - n_results <= 4
    assert n_results == 60


@fork_only
def test_a_task_that_cannot_be_pickled_runs_in_forked_workers():
    lock = threading.Lock()
    results = [result for _, result in map_in_workers(lambda item: (lock.locked(), os.getpid()), range(6), 2)]
    assert len(results) == 6
    assert all(not is_locked and pid != os.getpid() for is_locked, pid in results)


def test_a_workers_state_is_dropped_regularly(start_method, tasks, monkeypatch):
    monkeypatch.setattr(process_pool, "ITEMS_PER_WORKER", 3)
    calls = Counter(result for _, result in run(tasks.CountCalls(), range(12), workers=1))
    assert calls == {1: 4, 2: 4, 3: 4}


def test_a_tasks_error_is_raised_and_the_workers_end(start_method):
    with pytest.raises(ValueError, match="three"):
        list(run(int, ["1", "2", "three", "4"]))
    assert not multiprocessing.active_children()


def test_a_dead_worker_is_a_clear_error(start_method):
    with pytest.raises(PretrainError, match=r"worker process died.*--run\.threads"):
        list(run(os._exit, [1] * 6))
    assert not multiprocessing.active_children()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_worker_leaves_ctrl_c_to_its_parent(start_method):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert [result for _, result in run(signal.getsignal, [signal.SIGINT] * 3)] == [signal.SIG_IGN] * 3
    finally:
        signal.signal(signal.SIGINT, previous)


def test_workers_end_with_a_killed_parent(project, start_method, tasks):
    command = [sys.executable, project.write("parent.py", PARENT), start_method]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker_pid = int(parent.stdout.readline())
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    try:
        assert worker_pid in [child.pid for child in children]
        # The limit only catches a hang.
        deadline = time.monotonic() + 60
        while any(map(is_running, children)) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not any(map(is_running, children))
    finally:
        for child in filter(is_running, children):
            child.kill()
