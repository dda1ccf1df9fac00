"""`pretrain()`: builds the parts of a run from a config, and wires them together."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thinc.api import Optimizer
from threadpoolctl import threadpool_limits

from .config.functions import import_code, resolve
from .config.handoff import training_config
from .config.load import ConfigSource, Settings, load_settings
from .config.pipeline import build_pipeline
from .config.tree import config_text, lookup
from .data.cache import Cache
from .data.corpus import Corpus
from .data.order import MAX_VALID_WORDS, Batches
from .data.prepare import prepare_corpus
from .data.vectors import WordVectors
from .engines.build import Learner, build_engine, build_learner, why_not_fused
from .engines.device import use_device
from .errors import ConfigError
from .notices import Caution, Emit
from .reporting.log import log_event
from .threads import Team, available_cpus
from .training.budget import Budget
from .training.checkpoints import Checkpoints
from .training.events import Finished, Started
from .training.folder import BEST, CONFIG, TRAIN_CONFIG, RunFolder
from .training.identity import identify
from .training.loop import Loop
from .training.optimizers import ThincUpdater, Updater, is_plain_adam
from .training.resume import Start, choose_start
from .training.state import Origin
from .training.summary import summarise
from .training.weights import load_weights

PathLike = str | os.PathLike[str]


def pretrain(
    config: ConfigSource,
    output_dir: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    code_paths: PathLike | Sequence[PathLike] = (),
    gpu_id: int = -1,
    resume_path: PathLike | None = None,
    epoch_resume: int | None = None,
    skip_last: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Pretrain the config's tok2vec layer, write the results to `output_dir`, and return the summary.

    `config` is a path or a loaded config, and `overrides` maps dotted names to values. The other arguments
    are the command's options. Nothing is printed: warnings go to the `nlp_pretrain` logger, and failures
    are raised as `PretrainError`.
    """
    job = Job(
        config=config,
        output_dir=Path(output_dir),
        overrides=overrides or {},
        code_paths=[Path(path) for path in ([code_paths] if isinstance(code_paths, str | os.PathLike) else code_paths)],
        gpu_id=gpu_id,
        resume_path=None if resume_path is None else Path(resume_path),
        epoch_resume=epoch_resume,
        skip_last=skip_last,
        overwrite=overwrite,
    )
    return run_job(job, log_event)


@dataclass(frozen=True)
class Job:
    config: ConfigSource
    output_dir: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)
    code_paths: Sequence[Path] = ()
    gpu_id: int = -1
    resume_path: Path | None = None
    epoch_resume: int | None = None
    skip_last: bool = False
    overwrite: bool = False


def run_job(job: Job, emit: Emit) -> dict[str, Any]:
    began = time.perf_counter()
    origin = _origin(job, emit)
    for path in job.code_paths:
        import_code(path)
    settings = load_settings(job.config, job.overrides)
    folder = RunFolder(job.output_dir)
    folder.check_usable()
    threads = settings.run.threads or available_cpus()
    with ExitStack() as stack:
        stack.enter_context(use_device(job.gpu_id, lookup(settings.config, "training.gpu_allocator")))
        stack.enter_context(threadpool_limits(1))
        team = stack.enter_context(closing(Team(threads)))
        cache = stack.enter_context(closing(Cache(settings.run.cache_dir, emit)))

        pipeline = build_pipeline(settings)
        learner = build_learner(settings, pipeline, resolve(settings.objective, "pretraining.objective"))
        not_fused = why_not_fused(learner, settings)
        updater = _build_updater(settings, learner, team)
        corpus = prepare_corpus(settings, pipeline.nlp, cache, threads, _word_limit(settings, folder, origin), emit)
        batches, vectors, budget = (
            Batches(corpus, settings),
            WordVectors(corpus.lexicon),
            Budget.from_settings(settings),
        )
        identity = identify(settings, learner, corpus, vectors.fingerprint if learner.uses_vectors else None)

        # A new folder is made only once nothing can be refused.
        if existed := folder.path.exists():
            stack.enter_context(folder.locked())
        start = choose_start(folder, identity, origin, budget, emit)
        _load(start, learner, updater)
        engine = build_engine(learner, settings, corpus.lexicon, vectors, team)
        configs = {
            CONFIG: config_text(settings.written),
            TRAIN_CONFIG: config_text(training_config(settings, pipeline, folder.path / BEST)),
        }
        if not existed:
            stack.enter_context(folder.created())

        record, weights = start.record, start.weights
        checkpoints = Checkpoints(folder, record, start.best_weights, configs, job.skip_last)
        facts = {
            "engine": engine.name,
            "precision": "fp32",
            "threads": threads,
            "corpus": _describe(corpus, batches),
        }
        spent = budget.spent(record.progress)
        # In mid-epoch, the loop has yet to validate and log the run's end.
        is_finished = bool(spent) and (record.has_stopped or record.progress.batch == 0)
        if spent and is_finished and not record.has_stopped:
            record.summary = summarise(record, spent, facts)
        if start.is_continuation and weights:
            checkpoints.publish(weights)
        checkpoints.open(emit)
        del start, weights

        if not is_finished:
            device = f"GPU {job.gpu_id}" if job.gpu_id >= 0 else f"{threads} CPU thread{'s' * (threads > 1)}"
            size = sum(math.prod(tensor.shape) for tensor in learner.parameters.tensors)
            emit(Started(engine.name, not_fused, device, size, batches.train_words, batches.valid_words))
            # The fused engine gives each thread a shard. The generic one has only BLAS's threads.
            stack.enter_context(threadpool_limits(threads if not_fused else 1))
            record.progress.prepare_seconds += time.perf_counter() - began
            Loop(record, batches, engine, updater, pipeline.saved, checkpoints, settings, facts, emit).run()
    summary = record.summary or {}
    emit(Finished(summary, folder.path / TRAIN_CONFIG, was_already=is_finished))
    return summary


def _origin(job: Job, emit: Emit) -> Origin:
    if job.gpu_id < -1:
        raise ConfigError(f"--gpu-id {job.gpu_id}: it must be -1, for the CPU, or a GPU's number.")
    if job.epoch_resume is not None and job.epoch_resume < 0:
        raise ConfigError(f"--epoch-resume {job.epoch_resume}: it must be 0 or more.")
    if job.resume_path is None:
        if job.epoch_resume is not None:
            emit(Caution("--epoch-resume has no effect without --resume-path."))
        return Origin(job.overwrite)
    # The name is kept, even that of a link, since it may tell the epoch.
    path = job.resume_path
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return Origin(job.overwrite, str(path), job.epoch_resume)


def _word_limit(settings: Settings, folder: RunFolder, origin: Origin) -> int | None:
    """How far to read a user's own reader, which may be endless."""
    saved = None if origin.overwrite else next(folder.records(), None)
    if saved and settings.reader["@readers"] in saved.identity.reading.values():
        # As far as before, so that a run with another budget has the same corpus.
        return saved.identity.words + (not saved.identity.was_cut)
    words, share = settings.run.max_words, settings.run.valid_share
    return words and words + min(MAX_VALID_WORDS, math.ceil(2 * words * share / (1 - share)))


def _build_updater(settings: Settings, learner: Learner, team: Team) -> Updater:
    optimizer, parameters = resolve(settings.optimizer, "pretraining.optimizer"), learner.parameters
    if not isinstance(optimizer, Optimizer):
        raise ConfigError("pretraining.optimizer must build a Thinc Optimizer.")
    if not is_plain_adam(optimizer) or parameters.shims or parameters.ops.device_type != "cpu":
        return ThincUpdater(optimizer, parameters)
    # Importing it loads or compiles its kernels.
    from .training.adam import FusedAdam

    return FusedAdam(optimizer, parameters, team)


def _load(start: Start, learner: Learner, updater: Updater) -> None:
    if start.weights is not None:
        load_weights(learner.pipeline.saved, start.weights, start.source)
        learner.parameters.adopt()
    if start.arrays is not None:
        updater.from_arrays(start.arrays, start.with_optimizer)
    updater.advance_schedules(start.record.progress.step)


def _describe(corpus: Corpus, batches: Batches) -> dict[str, Any]:
    tally = corpus.facts["tally"]
    return {key: tally[key] for key in ("texts", "words", "skipped", "split")} | {"valid_words": batches.valid_words}
