"""`pretrain()`: builds the parts of a run from a config, and wires them together."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from .config.functions import import_code, resolve
from .config.handoff import training_config
from .config.load import ConfigSource, load_settings
from .config.pipeline import build_pipeline
from .config.tree import lookup
from .data.cache import Cache
from .data.order import Batches
from .data.prepare import prepare_corpus
from .data.vectors import WordVectors
from .engines.build import build_engine, build_learner, why_not_fused
from .engines.device import use_device
from .notices import Emit
from .reporting.log import log_event
from .threads import Team, available_cpus
from .training.budget import Budget
from .training.checkpoints import Checkpoints
from .training.events import Finished, Started
from .training.folder import BEST, CONFIG, TRAIN_CONFIG, RunFolder
from .training.identity import identify
from .training.job import Job
from .training.loop import Loop
from .training.optimizers import build_updater
from .training.resume import choose_start, word_limit
from .training.summary import run_facts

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


def run_job(job: Job, emit: Emit) -> dict[str, Any]:
    """`pretrain`, with a reporter of the caller's choice."""
    began = time.perf_counter()
    origin = job.origin(emit)
    for path in job.code_paths:
        import_code(path)
    settings = load_settings(job.config, job.overrides)
    folder = RunFolder(job.output_dir)
    folder.check_usable()
    with ExitStack() as stack:
        stack.enter_context(use_device(job.gpu_id, lookup(settings.config, "training.gpu_allocator")))
        stack.enter_context(threadpool_limits(1))
        team = stack.enter_context(closing(Team(settings.run.threads or available_cpus())))
        cache = stack.enter_context(closing(Cache(settings.run.cache_dir, emit)))

        pipeline = build_pipeline(settings)
        learner = build_learner(settings, pipeline, resolve(settings.objective, "pretraining.objective"))
        not_fused = why_not_fused(learner, settings)
        updater = build_updater(resolve(settings.optimizer, "pretraining.optimizer"), learner.parameters, team)
        corpus = prepare_corpus(settings, pipeline.nlp, cache, team.size, word_limit(settings, folder, origin), emit)
        batches, vectors = Batches(corpus, settings), WordVectors(corpus.lexicon)
        identity = identify(settings, learner, corpus, vectors.fingerprint if learner.uses_vectors else None)

        if existed := folder.path.exists():
            stack.enter_context(folder.locked())
        start = choose_start(folder, identity, origin, Budget.from_settings(settings), emit)
        start.load(pipeline.saved, updater)
        engine = build_engine(learner, settings, corpus.lexicon, vectors, team)
        configs = {CONFIG: settings.written, TRAIN_CONFIG: training_config(settings, pipeline, folder.path / BEST)}
        checkpoints = Checkpoints(folder, start.record, start.best_weights, configs, job.skip_last)
        facts = run_facts(engine.name, team.size, corpus, batches)
        loop = Loop(start.record, batches, engine, updater, pipeline.saved, checkpoints, settings, facts, emit)

        # Nothing can be refused from here on, so the folder may now be written to.
        if not existed:
            stack.enter_context(folder.created())
        was_finished = loop.settle_if_finished()
        checkpoints.open(start.weights if start.is_continuation else None, emit)
        # Its arrays are as large as the model and the optimizer together.
        del start
        if not was_finished:
            size = learner.parameters.count
            emit(Started(engine.name, not_fused, job.gpu_id, team.size, size, batches.train_words, batches.valid_words))
            # The fused engine gives each thread a shard. The generic one has only BLAS's threads.
            stack.enter_context(threadpool_limits(team.size if not_fused else 1))
            loop.record.progress.prepare_seconds += time.perf_counter() - began
            loop.run()
    summary = loop.record.summary or {}
    emit(Finished(summary, folder.path / TRAIN_CONFIG, was_finished))
    return summary
