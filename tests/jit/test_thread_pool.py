"""Recorded calls, and the threads that replay them."""

import gc
import signal
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from nlp_pretrain.jit.calls import CallSequence, Phase, Slot, deref, recorded
from nlp_pretrain.jit.compiling import kernel
from nlp_pretrain.jit.thread_pool import ThreadPool


@recorded
def multiply_and_add(totals, place, factor, terms):
    totals[place] = totals[place] * factor + terms[0]


@recorded
def count_for_thread(thread, counts):
    counts[thread] += 1


@recorded
def refuse(number):
    if number < 0:
        raise ValueError


@recorded
def add_up(ref, total):
    total[0] = 0
    for index in range(len(deref(ref))):
        total[0] += deref(ref)[index]


@kernel
def count_and_linger(counts, turns):
    counts[0] += 1
    for _ in range(turns):
        counts[1] = counts[1] / 3 + 1


def test_a_sequence_makes_its_calls_in_turn_with_what_their_arrays_now_hold():
    totals, terms = np.zeros(2), np.ones(1)
    task = CallSequence([multiply_and_add(totals, 1, 0.0, terms), multiply_and_add(totals, 1, 10.0, np.full(1, 7.0))])
    gc.collect()
    assert totals.tolist() == [0, 0]
    task.run()
    assert totals.tolist() == [0, 17]
    terms[0] = 2
    task.run()
    assert totals.tolist() == [0, 27]


@pytest.mark.parametrize("size", [1, 2, 64])
def test_each_task_runs_once_before_the_next_phase_starts(size):
    totals, counts, one = np.zeros(100), np.zeros(size), np.ones(1)
    adding = Phase([multiply_and_add(totals, place, 1.0, one), count_for_thread(counts)] for place in range(100))
    with closing(ThreadPool(size)) as pool:
        for done in range(1, 300):
            assert pool.run(adding, meanwhile=lambda: "planned") == "planned"
            assert totals.tolist() == [done] * 100
            pool.run(Phase([]))
    assert counts.sum() == 100 * 299


def test_workers_run_tasks_while_the_calling_thread_is_busy():
    counts, deadline = np.zeros(3), time.monotonic() + 60

    def wait():
        while counts.sum() < 10 and time.monotonic() < deadline:
            time.sleep(0.001)

    with closing(ThreadPool(3)) as pool:
        pool.run(Phase([count_for_thread(counts)] for _ in range(10)), meanwhile=wait)
    assert (counts[0], counts.sum()) == (0, 10)


def test_a_kernel_that_fails_is_not_passed_over():
    totals = np.zeros(1)
    calls = [refuse(-1), multiply_and_add(totals, 0, 1.0, np.ones(1))]
    with pytest.raises(RuntimeError, match="kernel failed"):
        CallSequence(calls).run()
    with closing(ThreadPool(2)) as pool, pytest.raises(RuntimeError, match="kernel failed"):
        pool.run(Phase([calls]))
    assert totals[0] == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_an_error_from_a_signals_handler_is_kept_and_the_kernel_runs_once():
    def handler(*_):
        raise TimeoutError

    counts = np.zeros(2)
    count_and_linger(counts, 1)
    before = signal.signal(signal.SIGVTALRM, handler)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            count_and_linger(counts, 10**8)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert counts[0] == 2


def test_threads_that_slept_are_woken_and_end_when_it_closes():
    before, counts, deadline = threading.active_count(), np.zeros(3), time.monotonic() + 60
    phase = Phase([count_for_thread(counts)] for _ in range(3))

    def wait():
        while counts.sum() < 3 and time.monotonic() < deadline:
            time.sleep(0.001)

    with closing(ThreadPool(3)) as pool:
        for _ in range(3):
            counts.fill(0)
            pool.run(phase, meanwhile=wait)
            assert (counts[0], counts.sum()) == (0, 3)
            time.sleep(0.1)
    assert threading.active_count() == before


def test_errors_are_passed_on_once_the_phase_is_over():
    totals = np.zeros(1)
    with closing(ThreadPool(3)) as pool, pytest.raises(ZeroDivisionError):
        pool.run(Phase([[multiply_and_add(totals, 0, 1.0, np.ones(1))]]), meanwhile=lambda: 1 // 0)
    assert totals[0] == 1


def test_prefetching_draws_one_item_ahead_and_only_when_asked():
    drawn, seen, pool = [], [], ThreadPool(1)
    for item in pool.prefetch(drawn.append(number) or number for number in range(4)):
        for _ in range(2 if item % 2 else 0):
            pool.run_deferred()
        seen.append((item, len(drawn)))
    assert seen == [(0, 1), (1, 3), (2, 3), (3, 4)]


@pytest.mark.parametrize(
    ("is_asked", "expected"), [(True, [4, 4, 4, 7, 7, 7, 8, 8]), (False, [1, 4, 4, 4, 7, 7, 7, 8])]
)
def test_prefetching_draws_several_items_once_the_last_is_reached(is_asked, expected):
    drawn, seen, pool = [], [], ThreadPool(1)
    for item in pool.prefetch((drawn.append(number) or number for number in range(8)), 3):
        if is_asked:
            pool.run_deferred()
        seen.append((item, len(drawn)))
    assert seen == list(enumerate(expected))


def test_a_recorded_call_follows_its_slot():
    slot, total = Slot(np.float64), np.zeros(1)
    task = CallSequence([add_up(slot.ref, total)])
    for values in ([1, 2], [], np.arange(10)[::3]):
        slot.set(values)
        gc.collect()
        task.run()
        assert total[0] == sum(values)
