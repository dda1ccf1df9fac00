"""A lock-free queue, from which threads take the tasks of one phase at a time without the GIL.

Tasks are numbered on from one phase to the next, so a thread that comes late can't claim an old one. A phase is
finished when its tasks are, whichever threads ran them, so nothing waits for a sleeping thread.
"""

import ctypes
import sys

import numpy as np

from .arrays import Ints
from .calls import KERNEL_FAILED, Phase, address_at, replay_sequence
from .compiling import kernel
from .internals import ir, types
from .intrinsics import I32, Builder, Value, emits_ir

# Indices in the queue's state. Counters that different threads write are in different cache lines.
_NEXT = 0  # The number of the next task to claim.
_N_DONE = 16
_STOP = 32  # The number after the phase's last task.
_START = 33  # The number of its first.
_TASKS = 34  # `Phase.address`
_YIELD = 35  # The address of the system's function for yielding the processor.
_HAS_FAILED = 36
_IS_CLOSED = 37
_STATE_SIZE = 48

# A few milliseconds. That spans the gaps in a step, most of which are shorter than the time to wake a thread.
_MAX_SPINS = 5000


class WorkQueue:
    """Thread 0 submits each phase, and is the only one to learn that it is finished."""

    def __init__(self) -> None:
        self._state = np.zeros(_STATE_SIZE, np.intp)
        if sys.platform == "win32":
            yield_function = ctypes.windll.kernel32.SwitchToThread
        else:
            yield_function = ctypes.CDLL(None).sched_yield
        self._state[_YIELD] = ctypes.cast(yield_function, ctypes.c_void_p).value or 0
        # Kept alive, since the state points into it.
        self._current: Phase | None = None

    @property
    def has_tasks(self) -> bool:
        return bool(self._state[_NEXT] < self._state[_STOP])

    @property
    def is_closed(self) -> bool:
        return bool(self._state[_IS_CLOSED])

    def close(self) -> None:
        self._state[_IS_CLOSED] = 1

    def submit(self, phase: Phase) -> None:
        self._current = phase
        _submit(self._state, phase.address, phase.n_tasks)

    def work(self, thread: int) -> bool:
        """Run tasks until none has come for a while. Thread 0 stops, and returns True, once the phase is finished."""
        return bool(_work(self._state, thread, _MAX_SPINS))

    def finish(self) -> None:
        """For thread 0: work until the phase is finished."""
        while not self.work(0):
            pass
        if self._state[_HAS_FAILED]:
            raise RuntimeError(KERNEL_FAILED)


@emits_ir(lambda state, index: types.intp)
def _atomic_load(builder: Builder, state: Value, index: Value) -> Value:
    return builder.load_atomic(builder.pointer(0, state, index), "acquire", 8)


@emits_ir(lambda state, index, amount: types.void)
def _atomic_add(builder: Builder, state: Value, index: Value, amount: Value) -> None:
    builder.atomic_rmw("add", builder.pointer(0, state, index), amount, "acq_rel")


@emits_ir(lambda state, index, expected: types.boolean)
def _increment_if_equal(builder: Builder, state: Value, index: Value, expected: Value) -> Value:
    """A compare-and-swap. Returns whether it succeeded."""
    incremented = builder.add(expected, expected.type(1))
    outcome = builder.cmpxchg(builder.pointer(0, state, index), expected, incremented, "acq_rel", "acquire")
    return builder.extract_value(outcome, 1)


@emits_ir(lambda address: types.void)
def _call_c_function(builder: Builder, address: Value) -> None:
    builder.call(builder.inttoptr(address, ir.FunctionType(I32, []).as_pointer()), [])


@kernel
def _submit(state: Ints, tasks_address: int, n_tasks: int) -> None:
    state[_START] = state[_STOP]
    state[_TASKS] = tasks_address
    state[_HAS_FAILED] = 0
    _atomic_add(state, (_STOP,), n_tasks)


@kernel
def _work(state: Ints, thread: int, max_spins: int) -> bool:
    n_spins = 0
    while n_spins < max_spins and (thread == 0 or not _atomic_load(state, (_IS_CLOSED,))):
        task = _atomic_load(state, (_NEXT,))
        if task >= _atomic_load(state, (_STOP,)):
            if thread == 0 and _atomic_load(state, (_N_DONE,)) == task:
                return True
            # If threads outnumber cores, this lets one that has work run.
            _call_c_function(state[_YIELD])
            n_spins += 1
        elif _increment_if_equal(state, (_NEXT,), task):
            if not replay_sequence(address_at(state[_TASKS], task - state[_START]), thread):
                state[_HAS_FAILED] = 1
            _atomic_add(state, (_N_DONE,), 1)
            n_spins = 0
    return False
