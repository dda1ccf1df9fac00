"""Running `nlp-pretrain` in a process of its own, with real signals, streams and exit statuses.

On Linux that process is a fork of this one, which saves importing spaCy. It inherits what this process has imported,
registered or patched, so a test of start-up itself passes `fresh=True`. Elsewhere it is always a new interpreter.
"""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from nlp_pretrain.cli import main

CAN_FORK = sys.platform == "linux"
# Only to catch a hang. A command may have to compile the kernels on a busy machine.
TIMEOUT = 240


def run_program(*arguments, **options):
    """`nlp-pretrain ARGUMENTS`, to its end. It gives `returncode`, `stdout` and `stderr`, as `subprocess.run` does."""
    with start_program(*arguments, **options) as program:
        return program.wait()


def run_training(project, *arguments, **options):
    return run_program(*training_arguments(project, *arguments), **options)


def training_arguments(project, *arguments, out=None):
    overrides = [each for name, value in project.overrides().items() for each in (f"--{name}", value)]
    return [project.config, out or project.out, *overrides, *arguments]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


@contextmanager
def start_program(*arguments, input="", env=None, stdout=None, fresh=False):
    """The running program. Leaving the context kills it, and every process that it has started.

    `env` has variables to add, and `stdout` is a file descriptor to write to in place of capturing the output.
    """
    arguments = [str(argument) for argument in arguments]
    environment = os.environ | (env or {})
    with ExitStack() as stack:
        # Files never fill up, as pipes do while nobody reads them.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "stdin").write_bytes(input.encode())
        modes = {"stdin": "rb", "stdout": "ab", "stderr": "ab"}
        streams = {name: stack.enter_context((folder / name).open(mode)).fileno() for name, mode in modes.items()}
        if stdout is not None:
            streams["stdout"] = stdout
        if fresh or not CAN_FORK:
            command = [sys.executable, "-m", "nlp_pretrain", *arguments]
            process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
        else:
            process = Fork(_main, arguments, environment, list(streams.values()))
        try:
            yield Program(arguments, process, folder)
        finally:
            _kill_session(process)


class Program:
    def __init__(self, arguments, process, folder):
        self.pid = process.pid
        self._arguments = arguments
        self._process = process
        self._folder = folder

    def output(self, name="stdout"):
        """All that it has written so far."""
        return (self._folder / name).read_bytes().decode(errors="replace").replace(os.linesep, "\n")

    def wait_until(self, condition):
        """It fails at once if the program ends first."""
        wait_until(lambda: condition() or self._process.poll() is not None)
        assert condition(), self.output() + self.output("stderr")

    def wait(self):
        wait_until(lambda: self._process.poll() is not None)
        return subprocess.CompletedProcess(self._arguments, self._process.poll(), self.output(), self.output("stderr"))


class Fork:
    """A function in a fork of this process, in a session of its own. Leaving the context kills that session."""

    def __init__(self, function, *arguments):
        def run():
            os.setsid()
            # A collection would copy every page that holds an object of the parent's.
            gc.freeze()
            function(*arguments)

        self._process = multiprocessing.get_context("fork").Process(target=run)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _kill_session(self)

    def poll(self):
        return self._process.exitcode

    def kill(self):
        self._process.kill()

    def wait(self):
        wait_until(lambda: self.poll() is not None)
        return self.poll()


def have_exited(processes):
    """For psutil's processes. An orphan stays a zombie where nothing reaps it."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return not any(map(is_running, processes))


def _main(arguments, environment, descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    # pytest has replaced these with objects of its own.
    sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
    sys.stdout = os.fdopen(1, "w", encoding="utf-8", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
    sys.argv = ["nlp-pretrain", *arguments]
    os.environ.update(environment)
    main()


def _kill_session(process):
    process.kill()
    if os.name == "posix":
        # macOS refuses where only zombies are left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
