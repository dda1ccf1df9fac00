"""Fine-tuning, as a task for the `Trainer`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from thinc.api import Config

from ...checkpoint.results import TaskSummary
from ...checkpoint.schema import RunIdentity
from ...checkpoint.start import StartPoint
from ...data.sampler import StepBatches
from ...errors import PretrainError
from ...events import TrainingStarted
from ...huggingface.transformer import model_errors
from ...optim.base import GradNorm
from ...optim.registered import create_adamw
from ...optim.schedules import Scheduler, create_warmup_decay
from ...optim.torch_adam import TorchAdam
from ...training.task import DataSizes, Split, Task
from ...utils.stats import LossStats
from .adapters import RATE_FACTOR, is_adapter
from .batching import Batch, Example, epoch_batches
from .network import EncoderWithHeads
from .recipe import Recipe


class _SeededBatch(NamedTuple):
    texts: Batch
    # For its masks and dropout.
    seed: int

    @property
    def words(self) -> int:
        return sum(len(example) for text in self.texts for example in text)


class FineTuningTask(Task[_SeededBatch]):
    """It holds nothing out, so its last weights are its result."""

    test_digest = None
    has_steady_loss = False
    optimizer: TorchAdam

    def __init__(self, network: EncoderWithHeads, examples: Sequence[Example], recipe: Recipe, key: str) -> None:
        """`key` is a digest of all that the training depends on."""
        self._network = network
        self._examples = examples
        self._recipe = recipe
        self._parameters = network.trained_parameters()
        schedule = create_warmup_decay(recipe.learn_rate, recipe.warmup_share)
        settings = create_adamw(schedule, recipe.weight_decay, beta2=0.98, use_averages=False)
        factors = {
            name: recipe.head_learn_rate / recipe.learn_rate for name in self._parameters if name.startswith("heads.")
        } | dict.fromkeys(filter(is_adapter, self._parameters), RATE_FACTOR)
        self.optimizer = TorchAdam(
            settings, self._parameters, recipe.max_gradient_norm, scales_loss=False, rate_factors=factors
        )
        self.scheduler = Scheduler(settings)
        self.identity = RunIdentity(
            corpora={}, reading={}, shapes={}, vectors_digest=None, model={"key": key}, optimizer={}, training={}
        )
        batches = self._batches(0)
        self._first = batches[0]
        epoch = sum(batch.words for batch in batches)
        self.sizes = DataSizes(
            epoch=epoch, step=self._first.words, valid=0, test=0, min_valid_interval=epoch * recipe.epochs + 1
        )

    def setup(self, start: StartPoint) -> None:
        if start.state_dict is not None:
            self.load_state_dict(start.state_dict)

    def train_steps(self, epoch: int, first_batch: int) -> Iterator[StepBatches[_SeededBatch]]:
        return (StepBatches([batch], 1, batch.words) for batch in self._batches(epoch)[first_batch:])

    def eval_batches(self, split: Split) -> Iterator[_SeededBatch]:
        return iter(())

    def forward_backward(self, step: StepBatches[_SeededBatch]) -> LossStats:
        with torch.enable_grad(), model_errors("in fine-tuning"):
            (loss := self._loss(step.own_batches[0])).backward()
        if not math.isfinite(value := loss.item()):
            raise self._diverged()
        return LossStats(value, 1)

    def optimizer_step(self) -> GradNorm:
        if (norm := self.optimizer.step()) is None:
            raise self._diverged()
        return norm

    def evaluate(self, batches: Iterator[_SeededBatch]) -> LossStats:
        return LossStats()

    def fixed_batch_loss(self) -> LossStats:
        with torch.no_grad(), model_errors("in fine-tuning"):
            return LossStats(self._loss(self._first).item(), 1)

    def has_finite_weights(self) -> bool:
        return all(each.isfinite().all() for each in self._parameters.values())

    def export(self) -> bytes:
        """The weights are large, and the state has them."""
        return b""

    def training_config(self, weights: Path) -> Config:
        return Config()

    def start_event(self) -> TrainingStarted:
        device = self._network.transformer.device
        return TrainingStarted(
            engine="torch",
            precision="fp32",
            fallback_reason=None,
            gpu_id=-1 if device.type == "cpu" else device.index,
            threads=torch.get_num_threads(),
            workers=1,
            layers={},
            train_words=self.sizes.epoch,
            valid_words=0,
        )

    def summary(self, best_loss: float | None) -> TaskSummary:
        return {
            "engine": "torch",
            "precision": "fp32",
            "threads": torch.get_num_threads(),
            "workers": 1,
            "corpus": {
                "texts": len(self._examples),
                "words": self.sizes.epoch,
                "split": 0,
                "skipped": {},
                "valid_words": 0,
                "partial": False,
            },
        }

    def _batches(self, epoch: int) -> list[_SeededBatch]:
        batches = epoch_batches(self._examples, self._recipe.batch_words, epoch)
        seeds = np.random.default_rng([1, epoch]).integers(2**32, size=len(batches)).tolist()
        return list(map(_SeededBatch, batches, seeds))

    def _loss(self, batch: _SeededBatch) -> torch.Tensor:
        with seeded(batch.seed, self._network.transformer.device):
            return self._network.loss(batch.texts, self._recipe)

    def _diverged(self) -> PretrainError:
        rate = self._recipe.learn_rate
        return PretrainError(f"The teacher's fine-tuning diverged. Set run.teacher.learn_rate below {rate:.2g}.")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of `device`, and then put them back as they were."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        yield
