"""The trainer, its hooks and checkpoints serve a task that has nothing of a tok2vec."""

import signal
from contextlib import nullcontext

import numpy as np
import pytest
from thinc.api import SGD, Config

from nlp_pretrain.checkpoint.schema import RunIdentity
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.data.sampler import StepBatches
from nlp_pretrain.distributed.communicator import Communicator
from nlp_pretrain.events import TrainingStarted, ignore
from nlp_pretrain.optim.schedules import Scheduler
from nlp_pretrain.training import build
from nlp_pretrain.training.budget import Budget
from nlp_pretrain.training.state import TrainerState
from nlp_pretrain.training.task import DataSizes, Runtime, Task
from nlp_pretrain.training.trainer import Hook, Trainer
from nlp_pretrain.utils.stats import LossStats

from ..support import interrupt, outcome

TARGET = np.array([3.0, -1.0])


class LeastSquares(Task):
    """Fits two numbers to noisy copies of TARGET, in four steps an epoch."""

    identity = RunIdentity(corpora={}, reading={}, shapes={}, vectors_digest=None, model={}, optimizer={}, training={})
    sizes = DataSizes(epoch=40, step=10, valid=1, test=1)
    test_digest = "fixed"

    def __init__(self):
        self.scheduler = Scheduler(SGD(0.2))
        self.weights = np.zeros(2)
        self.gradient = np.zeros(2)

    def setup(self, start):
        if start.state_dict:
            self.load_state_dict(start.state_dict)

    def train_steps(self, epoch, first_batch):
        for number in range(first_batch, 4):
            noise = np.random.default_rng([epoch, number]).normal(scale=0.01, size=2)
            yield StepBatches(own_batches=[TARGET + noise], n_batches=1, words=10)

    def eval_batches(self, split):
        yield TARGET

    def forward_backward(self, step):
        self.gradient = 2 * (self.weights - step.own_batches[0])
        return self.evaluate(step.own_batches)

    def optimizer_step(self):
        self.weights -= 0.2 * self.gradient
        return float(np.linalg.norm(self.gradient))

    def zero_grad(self):
        self.gradient.fill(0)

    def evaluate(self, batches):
        return sum((LossStats(float(((self.weights - batch) ** 2).sum()), 1) for batch in batches), LossStats())

    def fixed_batch_loss(self):
        return self.evaluate([TARGET])

    def has_finite_weights(self):
        return np.isfinite(self.weights).all()

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state_dict):
        self.weights[...] = state_dict["weights"]

    def state_dict_bytes(self):
        return self.weights.nbytes

    def export(self):
        return self.weights.tobytes()

    def training_config(self, weights):
        return Config({"paths": {}})

    def start_event(self):
        hardware = {"engine": "numpy", "precision": "fp64", "gpu_id": -1, "threads": 1, "workers": 1}
        return TrainingStarted(**hardware, fallback_reason=None, layers={}, train_words=40, valid_words=1)

    def summary(self, best_loss):
        return {"engine": "numpy"}


@pytest.fixture(autouse=True)
def least_squares(monkeypatch):
    monkeypatch.setattr("nlp_pretrain.tasks.tok2vec.open_task", lambda *arguments: nullcontext(LeastSquares()))


def test_another_task_is_trained_validated_saved_and_resumed_exactly(project):
    summary = project.run(out=project.folder / "whole")
    assert (summary["steps"], summary["words"], summary["stop_reason"]) == (12, 120, "max_epochs")
    assert summary["test"]["loss"] == summary["best"]["valid_loss"] < 1e-3
    interrupt(project, 6)
    project.run()
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert np.frombuffer(project.weights()) == pytest.approx(TARGET, abs=0.03)


class Tracer(Hook):
    def __init__(self):
        self.calls = []

    def before_step(self, trainer):
        self.calls.append("before")

    def allows_update(self, trainer, loss):
        return trainer.state.step != 1

    def after_step(self, trainer, step, stats):
        self.calls.append("step" if stats.tokens else "skipped")
        if trainer.state.step == 5:
            signal.raise_signal(signal.SIGTERM)

    def after_validation(self, trainer, validation):
        self.calls.append("validated")

    def on_epoch_end(self, trainer):
        self.calls.append(f"end{trainer.state.epoch}")

    def after_epoch_advance(self, trainer):
        self.calls.append(f"next{trainer.state.epoch}")

    def on_interrupt(self, trainer):
        self.calls.append("interrupted")


def test_the_trainer_keeps_to_its_budget_with_no_hooks(project):
    settings = load_settings(project.config, {"run.max_steps": 6})
    task = LeastSquares()
    runtime = Runtime(comm=Communicator(), gpu_id=-1, started_at=0.0, emit=ignore)
    trainer = Trainer(task, TrainerState(), Budget(settings, task.sizes, []), [], runtime)
    trainer.train()
    assert (trainer.state.step, trainer.state.epoch, trainer.state.stop_reason) == (6, 1, "max_steps")


def test_a_hook_sees_each_point_in_order_and_can_drop_an_update(project, monkeypatch):
    tracer = Tracer()
    default_hooks = build.default_hooks
    monkeypatch.setattr(build, "default_hooks", lambda *given, **named: [*default_hooks(*given, **named), tracer])
    interrupt(project, after_steps=None)
    first_epoch = "before step before skipped before step before step validated end0 next1"
    assert " ".join(tracer.calls) == f"{first_epoch} before step before interrupted"
    assert np.frombuffer(project.weights()) == pytest.approx(TARGET * (1 - 0.6**4), abs=0.03)
