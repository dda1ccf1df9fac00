"""A spawned rank's process: its entry point, and the launcher's handle on it.

Keep this module quick to import, so that a new process sets its signal handlers early.
"""

import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..errors import PretrainError
from ..events import Emit, Event
from ..utils import clock
from ..utils.processes import main_hidden
from ..utils.signals import set_stop_handler
from .environment import RankInfo
from .failures import ErrorCallback, Failure, exit_error

# Neither CUDA nor macOS survives a fork.
START_METHOD = "spawn"

Result = TypeVar("Result")
# What each rank runs. Its events, and its result or error, are sent to the launcher.
RankFunction = Callable[[RankInfo, Emit, ErrorCallback], Result]


class WorkerProcess(Generic[Result]):
    def __init__(self, function: RankFunction[Result], rank_info: RankInfo) -> None:
        """Start the process."""
        context: Any = multiprocessing.get_context(START_METHOD)
        self.result: Result | PretrainError | None = None
        self._rank = rank_info.rank
        self._pipe, sender = context.Pipe(duplex=False)
        # The function goes as bytes, since unpickling it imports spaCy.
        self._process = context.Process(target=_main, args=(pickle.dumps(function), rank_info, sender))
        with sender, main_hidden():
            self._process.start()

    @property
    def is_finished(self) -> bool:
        return self.result is not None and not self._process.is_alive()

    @property
    def wait_handles(self) -> list[Connection | int]:
        """For `multiprocessing.connection.wait`: one is ready when the process sends a message or exits."""
        return [self._process.sentinel, self._pipe] if self.result is None else [self._process.sentinel]

    def receive(self) -> Iterator[Event]:
        """The events that have arrived. The last message, or an exit without one, sets `result`."""
        # Read before the pipe, so that a result that is sent just before the exit is not missed.
        exit_code = self._process.exitcode
        with suppress(EOFError, OSError):
            while self.result is None and self._pipe.poll():
                if isinstance(message := self._pipe.recv(), Event):
                    yield message
                else:
                    self.result = message
        if self.result is None and exit_code is not None:
            self.result = exit_error(self._rank, exit_code)

    def send_signal(self, signal_number: int) -> None:
        # On Windows this would kill the process, which has already had Ctrl-C from the console.
        if self._process.is_alive() and os.name == "posix":
            os.kill(self._process.pid, signal_number)

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _main(pickled_function: bytes, rank_info: RankInfo, pipe: Connection) -> None:
    # Outside the training loop there is nothing to save, so a signal ends the process, and the launcher says why.
    set_stop_handler(signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=(rank_info.store_path,), daemon=True).start()
    # The watchdog's thread sends too.
    lock = threading.Lock()

    def send(message: object) -> None:
        with lock, suppress(BrokenPipeError):
            pipe.send(message)

    try:
        with clock.excluding_suspensions():
            function = pickle.loads(pickled_function)
            send(function(rank_info, send, send))
    except BaseException as error:
        send(Failure.from_exception(error, rank_info.rank).error)


def _exit_with_parent(store_path: Path) -> None:
    """If the launcher is killed, remove its temporary folder and exit."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(store_path.parent, ignore_errors=True)
        os._exit(1)
