"""The `Task` of masked language modelling."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from thinc.api import Config

from ...checkpoint.folder import TRANSFORMER
from ...checkpoint.manager import PreviousRun
from ...checkpoint.results import TaskSummary
from ...checkpoint.schema import RunIdentity
from ...checkpoint.start import StartPoint
from ...config.handoff import transformer_training_config
from ...config.load import Settings
from ...data.batch import Batch
from ...data.corpus import Corpus
from ...data.sampler import StepBatches
from ...engines.masked_lm.batching import Group, Masker
from ...engines.masked_lm.engine import MaskedLMEngine
from ...engines.masked_lm.loading import Description, load_masked_lm
from ...errors import ConfigError, InputError
from ...events import Notice, RunWarning, TrainingStarted
from ...optim.build import resolve_optimizer
from ...optim.schedules import Scheduler
from ...optim.torch_adam import TorchAdam, check_optimizer
from ...training.task import Runtime
from ...utils.stats import LossStats
from ..corpora import corpus_identities, corpus_summary
from ..identity import flat_block, raw_text_identity
from ..raw_text_task import RawTextTask
from .export import TransformerExporter

# Tokens in one pass, with padding.
_CPU_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 16_384
_PROBE_WORDS = 150
_START_LOSS = "start_valid_loss"


def check_settings(settings: Settings) -> None:
    if not settings.run.transformer.model:
        raise ConfigError(
            'run.task = "transformer" needs run.transformer.model.\n'
            "Write the config with: nlp-pretrain init NEW.cfg --from MODEL"
        )
    check_optimizer(resolve_optimizer(settings.optimizer))


class TransformerTask(RawTextTask):
    """The loss is the cross-entropy of a masked subword, so the perplexity is its exponential."""

    # From `setup` on.
    optimizer: TorchAdam

    def __init__(
        self,
        description: Description,
        corpus: Corpus,
        settings: Settings,
        runtime: Runtime,
        previous: PreviousRun,
        threads: int,
    ) -> None:
        super().__init__(corpus, settings, runtime)
        self._corpus = corpus
        self._threads = threads
        comm = runtime.comm
        own = settings.run.transformer
        runtime.emit(Notice(f"Loading the transformer, {own.model}"))
        self._loaded = loaded = load_masked_lm(
            description, own, dropout=settings.pretraining.dropout, seed=settings.seed, emit=runtime.emit
        )
        self._engine = MaskedLMEngine(loaded.model, settings.run.precision, runtime.gpu_id)
        self._masker = Masker(
            loaded.tokenizer,
            max_length=loaded.max_length,
            group_tokens=own.batch_tokens or (_CPU_BATCH_TOKENS if runtime.gpu_id < 0 else _GPU_BATCH_TOKENS),
            whole_words=own.whole_word_masks,
        )
        if own.whole_word_masks and not self._masker.masks_whole_words:
            runtime.emit(RunWarning("This model's tokenizer doesn't tell where words are, so subwords are masked."))
        self._fixed = self._first_groups()
        self._engine.calibrate(self._fixed[0])
        self._thinc_optimizer = resolve_optimizer(settings.optimizer)
        self.scheduler = Scheduler(self._thinc_optimizer)
        self.exporter = TransformerExporter(loaded)
        identity = self._identity()
        stages = comm.run_on_main(lambda: previous.stages if previous.can_continue(identity) else {})
        if _START_LOSS not in stages:
            parts = comm.all_gather_object(self.evaluate(self.eval_batches("valid")))
            stages = {_START_LOSS: sum(parts, LossStats()).mean}
        self.identity = replace(identity, stages=stages)

    def setup(self, start: StartPoint) -> None:
        engine = self._engine
        if start.weights is not None:
            engine.load_weights_file(start.weights, start.source)
        max_norm = self._settings.run.clip_global_norm
        self.optimizer = TorchAdam(
            self._thinc_optimizer, engine.trained, max_norm, scales_loss=engine.precision == "fp16"
        )
        if start.state_dict is not None:
            self.optimizer.load_state_dict(start.state_dict, with_optimizer=start.with_optimizer)
        self.scheduler.step(start.metadata.progress.step)
        if self._comm.world_size > 1:
            with self._comm.collective():
                engine.replicate(self._comm.array_group, self._fixed[0])

    def forward_backward(self, step: StepBatches[Batch]) -> LossStats:
        comm = self._comm
        groups = [group for batch in step.own_batches for group in self._masker.groups(batch)]
        (tokens,) = comm.all_reduce_scalars([sum(len(group.labels) for group in groups)])
        if not tokens:
            return LossStats()
        # The ranks' gradients are averaged. One with no text must still take part, and adds zeros.
        scale = self.optimizer.loss_scale * comm.world_size / tokens if groups else 0.0
        seed = step.own_batches[0].seed if groups else 0
        own = self._engine.backward(
            groups or self._fixed[:1], scale, seed=seed, heartbeat=comm.heartbeat, collective=comm.collective
        )
        (loss,) = comm.all_reduce_scalars([own if groups else 0.0])
        return LossStats(loss, int(tokens))

    def evaluate(self, batches: Iterator[Batch]) -> LossStats:
        return sum((self._engine.evaluate(self._masker.groups(batch)) for batch in batches), LossStats())

    def fixed_batch_loss(self) -> LossStats:
        return self._engine.evaluate(self._fixed)

    def has_finite_weights(self) -> bool:
        return self._engine.has_finite_weights()

    def export(self) -> bytes:
        return self._engine.weights_file()

    def training_config(self, weights: Path) -> Config:
        return transformer_training_config(self._settings, weights.with_name(TRANSFORMER))

    def start_event(self) -> TrainingStarted:
        body = f"{self._loaded.model.base_model_prefix}."
        trained = self._engine.trained.items()
        return TrainingStarted(
            engine="torch",
            precision=self._engine.precision,
            fallback_reason=None,
            gpu_id=self._runtime.gpu_id,
            threads=self._threads,
            workers=self._comm.world_size,
            layers={name if name.startswith(body) else f"head.{name}": each.numel() for name, each in trained},
            train_words=self.sizes.epoch,
            valid_words=self.sizes.valid,
            encoder="transformer",
        )

    def summary(self, best_loss: float | None) -> TaskSummary:
        return {
            "engine": "torch",
            "precision": self._engine.precision,
            "threads": self._threads,
            "workers": self._comm.world_size,
            "corpus": self._with_discarded(corpus_summary(self._corpus.train, self.sizes.valid)),
            "start_perplexity": _perplexity(self.identity.stages[_START_LOSS]),
            "perplexity": _perplexity(best_loss),
        }

    def _first_groups(self) -> list[Group]:
        """Of the first words, as a fixed batch that is quick to score."""
        first = self.sampler.first
        if not (groups := self._masker.groups(first.truncate(_PROBE_WORDS)) or self._masker.groups(first)):
            raise InputError("The transformer's tokenizer finds no subword in the corpus's first batch.")
        return groups

    def _identity(self) -> RunIdentity:
        own = self._settings.run.transformer
        return raw_text_identity(
            self._settings,
            self._corpus,
            corpus_identities(self._corpus, {}),
            blocks={},
            reading={},
            shapes={name: list(each.shape) for name, each in self._engine.trained.items()},
            vectors_digest=None,
            teacher=None,
            # By its weights, so that it may move or be renamed.
            model=flat_block(
                "run.transformer", {"model": self._loaded.fingerprint[:16], "freeze_layers": own.freeze_layers}
            ),
            training=flat_block("run.transformer", own.model_dump(include={"max_length", "whole_word_masks"})),
        )


def _perplexity(loss: float | None) -> float | None:
    return None if loss is None else math.exp(min(loss, 700))
