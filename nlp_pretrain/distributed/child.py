"""One local worker's process, from both sides. This module is quick to import, so a child is soon ready for signals."""

import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..errors import PretrainError
from ..events import Emit, Event
from ..utils.processes import main_hidden
from .environment import RankInfo
from .failures import Failure, died

# Neither CUDA nor macOS survives a fork.
START_METHOD = "spawn"

Summary = Any
# It is given its seat, a way to send events, and a way to send an error that it can't raise.
Work = Callable[[RankInfo, Emit, Callable[[PretrainError], None]], Summary]


class Child:
    def __init__(self, work: Work, rank_info: RankInfo) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.result: Summary | PretrainError | None = None
        self._rank = rank_info.rank
        self._pipe, sender = context.Pipe(duplex=False)
        # As bytes, since unpickling it imports spaCy.
        self._process = context.Process(target=_run, args=(pickle.dumps(work), rank_info, sender))
        with sender, main_hidden():
            self._process.start()

    @property
    def is_over(self) -> bool:
        return self.result is not None and not self._process.is_alive()

    @property
    def handles(self) -> list[Any]:
        """What to wait on for news of it."""
        return [self._process.sentinel] + [self._pipe] * (self.result is None)

    def events(self) -> Iterator[Event]:
        """Those that have come. Its last message, or else its death, becomes the `result`."""
        exit_code = self._process.exitcode
        with suppress(EOFError, OSError):
            while self.result is None and self._pipe.poll():
                if isinstance(message := self._pipe.recv(), Event):
                    yield message
                else:
                    self.result = message
        if self.result is None and exit_code is not None:
            self.result = died(self._rank, exit_code)

    def signal(self, number: int) -> None:
        # On Windows this would kill it, and the console has already given it Ctrl-C.
        if self._process.is_alive() and os.name == "posix":
            os.kill(self._process.pid, number)

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _run(work: bytes, rank_info: RankInfo, pipe: Any) -> None:
    # Outside the training loop there is nothing to save, so a signal ends the worker, and the parent says why.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=(rank_info,), daemon=True).start()
    lock = threading.Lock()

    def send(message: object) -> None:
        with lock, suppress(BrokenPipeError):
            pipe.send(message)

    try:
        send(pickle.loads(work)(rank_info, send, send))
    except BaseException as error:
        send(Failure.of(error, rank_info.rank).error)


def _exit_with_parent(rank_info: RankInfo) -> None:
    if (parent := multiprocessing.parent_process()) and rank_info.file:
        parent.join()
        shutil.rmtree(rank_info.file.parent, ignore_errors=True)
        os._exit(1)
