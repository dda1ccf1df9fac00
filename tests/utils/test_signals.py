import os
import signal
import threading

import pytest

from nlp_pretrain.events import StepFinished
from nlp_pretrain.utils import signals
from nlp_pretrain.utils.signals import DeferredSignals

from ..support import posix_only


@pytest.fixture
def set_handler():
    """`signal.signal`, undone after the test."""
    before = {number: signal.getsignal(number) for number in signals.STOP_SIGNALS}
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_run_leaves_an_ignored_sigint_ignored(project, set_handler):
    set_handler(signal.SIGINT, signal.SIG_IGN)
    handlers = set()

    def observe(event):
        if isinstance(event, StepFinished):
            handlers.add(signal.getsignal(signal.SIGINT))
            signal.raise_signal(signal.SIGINT)

    assert project.run({"run.max_steps": 3}, observe=observe)["stop_reason"] == "max_steps"
    assert handlers == {signal.getsignal(signal.SIGINT)} == {signal.SIG_IGN}


@posix_only
@pytest.mark.slow
def test_a_launchers_late_copy_of_a_signal_does_not_kill_a_rank_that_has_saved(set_handler):
    copies = []
    set_handler(signal.SIGTERM, lambda *_: copies.append("reached the earlier handler"))
    forwarder = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM])
    with DeferredSignals(ignore_repeats=True):
        signal.raise_signal(signal.SIGTERM)
        forwarder.start()
    forwarder.join()
    assert not copies
