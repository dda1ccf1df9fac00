"""How threads take tasks without the GIL: from a board that they all watch.

Tickets are numbered on from one phase to the next, so a thread that comes late can't take an old one. A phase is over
when its tasks are done, whoever did them, so nothing waits for a thread that is asleep.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .calls import KERNEL_FAILED, address_at, run_task
from .compiling import kernel
from .simd import Code, instructions

# Places on the board. Those that different threads write are in different cache lines.
_NEXT, _DONE, _STOP, _START, _TASKS, _YIELD, _FAILED, _CLOSED = 0, 16, *range(32, 38)
# What `work` returns, if not the number of a task for Python to run.
FINISHED, IDLE = -1, -2
# A few milliseconds' worth. That spans the gaps in a step, and waking a thread takes longer than most of them.
_PATIENCE = 5000


def new_board() -> Any:
    board: Any = np.zeros(48, np.intp)
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    board[_YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value
    return board


def check(board: Any) -> None:
    if board[_FAILED]:
        raise RuntimeError(KERNEL_FAILED)


def close(board: Any) -> None:
    board[_CLOSED] = 1


def has_tickets(board: Any) -> bool:
    return bool(board[_NEXT] < board[_STOP])


@instructions(lambda board, place: types.intp)
def _read(code: Code, board: Any, place: Any) -> Any:
    return code.load_atomic(code.pointer(0, board, place), "acquire", 8)


@instructions(lambda board, place, amount: types.void)
def _add(code: Code, board: Any, place: Any, amount: Any) -> None:
    code.atomic_rmw("add", code.pointer(0, board, place), amount, "acq_rel")


@instructions(lambda board, place, ticket: types.boolean)
def _take(code: Code, board: Any, place: Any, ticket: Any) -> Any:
    following = code.add(ticket, ticket.type(1))
    return code.extract_value(code.cmpxchg(code.pointer(0, board, place), ticket, following, "acq_rel", "acquire"), 1)


@instructions(lambda address: types.void)
def _call(code: Code, address: Any) -> None:
    code.call(code.inttoptr(address, ir.FunctionType(ir.IntType(32), []).as_pointer()), [])


@kernel
def post(board: Any, tasks: int, count: int) -> None:
    """`tasks` is the address of a phase's, or 0 if they are for Python to run."""
    board[_START], board[_TASKS], board[_FAILED] = board[_STOP], tasks, 0
    _add(board, (_STOP,), count)


@kernel
def work(board: Any, thread: int, n_done: int) -> int:
    """`n_done` is 1 after a task that Python ran. Only thread 0, which posts, is told that a phase is finished."""
    _add(board, (_DONE,), n_done)
    waited = 0
    while waited < _PATIENCE and (thread == 0 or not _read(board, (_CLOSED,))):
        ticket = _read(board, (_NEXT,))
        if ticket >= _read(board, (_STOP,)):
            if thread == 0 and _read(board, (_DONE,)) == ticket:
                return FINISHED
            # Where threads outnumber cores, this lets one that has work run.
            _call(board[_YIELD])
            waited += 1
        elif _take(board, (_NEXT,), ticket):
            if not board[_TASKS]:
                return ticket - board[_START]
            if not run_task(address_at(board[_TASKS], ticket - board[_START]), thread):
                board[_FAILED] = 1
            _add(board, (_DONE,), 1)
            waited = 0
    return IDLE
