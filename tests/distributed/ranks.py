"""Settings for runs on several ranks, ways to inject faults into them, and ways to compare their results."""

import os
import time

import numpy as np
import pytest
import torch.distributed as dist

from ..support import outcome, tensors

OPTIMIZER = "pretraining.optimizer"
# 11 batches in an epoch, so the last step is ragged for two ranks and for three.
SMALL = {"pretraining.batcher.size": 60, "pretraining.max_epochs": 2, "run.precision": "fp32"}
TWO = SMALL | {"run.workers": 2}
ENDLESS = TWO | {"pretraining.max_epochs": 10_000, "run.keep_last": 0}
# Adam would hide a gradient of the wrong size.
SGD = {f"{OPTIMIZER}.@optimizers": "nlp_pretrain.SGD.v1", f"{OPTIMIZER}.grad_clip": 0}

starts_ranks = [pytest.mark.slow, pytest.mark.usefixtures("forked_ranks")]


def inject(monkeypatch, owner, name, action, *, rank=None, call=None):
    """Run `action` before a function: on one rank or on all, and before one call, counted from 1, or before each."""
    original = getattr(owner, name)
    n_calls = 0

    def wrapper(*arguments, **options):
        nonlocal n_calls
        if dist.is_initialized() and rank in (None, dist.get_rank()):
            n_calls += 1
            if call in (None, n_calls):
                action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapper)


def record_calls(project, monkeypatch, owner, name, label=""):
    """Gives a function for the sorted list of the rank that made each call."""
    path = project.write(f"calls-of-{label}{name}", "")

    def record():
        with path.open("a") as file:
            file.write(f"{dist.get_rank()} ")

    inject(monkeypatch, owner, name, record)
    return lambda: sorted(map(int, path.read_text().split()))


def signal_self(signal_number):
    return lambda: os.kill(os.getpid(), signal_number)


def hang():
    time.sleep(600)


def armed(watchdogs, action):
    """The action, with hangs detected from then on."""

    def arm_and_act():
        watchdogs.value = True
        action()

    return arm_and_act


def roughly(value):
    return pytest.approx(value, rel=1e-4) if isinstance(value, float) else value


def assert_alike(folder, other):
    """The two runs have the same weights and log, to rounding."""
    weights, log, _ = outcome(folder)
    other_weights, other_log, _ = outcome(other)
    assert weights.keys() == other_weights.keys()
    for name in weights:
        for own, others in zip(tensors(weights[name]), tensors(other_weights[name]), strict=True):
            np.testing.assert_allclose(own, others, atol=2e-5)
    assert log == [{key: roughly(value) for key, value in entry.items()} for entry in other_log]
