"""Measuring the gain from pretraining, by training the user's pipeline with and without a run's weights."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spacy.tokens import DocBin
from thinc.api import Config
from threadpoolctl import threadpool_limits

from ..checkpoint.folder import BEST, CONFIG, EVALUATION, LAST, TRAIN_CONFIG, RunFolder, epoch_after
from ..config.handoff import training_config
from ..config.load import load_training_settings
from ..config.pipeline import build_pipeline
from ..config.tree import lookup
from ..engines.device import use_device
from ..errors import ConfigError, InputError, suggest
from ..events import Emit, Notice, RunWarning
from ..tasks.tok2vec.weights import load_weights, read_weights
from ..utils.files import digest, write_file, writing
from ..utils.process_pool import map_in_workers
from ..utils.processes import available_cpus
from .finetune import Trial, finetune
from .results import BASELINE, SCORE, Evaluation, summarise

# For --checkpoint.
_ALL = "all"


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    folder: Path
    train: Path
    dev: Path
    # Names in the folder, paths, or "all". With none, the best weights are used.
    checkpoints: Sequence[str]
    seeds: int
    steps: int
    overrides: Mapping[str, Any]
    gpu_id: int


def compare_weights(options: EvaluationOptions, emit: Emit) -> Evaluation:
    """Train once for each seed, from no weights and from each checkpoint. The result goes to `evaluation.json`."""
    checkpoints = _read_checkpoints(RunFolder(options.folder), options.checkpoints)
    _check_labelled("--train", options.train)
    _check_labelled("--dev", options.dev)
    # Refuse a folder that can't be written to, before the time is spent.
    with writing(options.folder / EVALUATION):
        tempfile.TemporaryFile(dir=options.folder).close()
    config, processes = _training_config(options, checkpoints, emit)
    # Copies, since a run in progress may replace or remove its files.
    with tempfile.TemporaryDirectory(prefix="nlp-pretrain-") as copies:
        names: dict[Path | None, str] = {None: BASELINE}
        for index, (name, content) in enumerate(checkpoints.items()):
            copy = Path(copies, f"{index}.bin")
            write_file(copy, content)
            names[copy] = name
        trials = [Trial(path, seed) for seed in range(options.seeds) for path in names]
        emit(Notice(f"Training the pipeline {len(trials)} times, for {options.steps:,} steps each (--steps)"))
        scores_by_name: dict[str, list[dict[str, float]]] = {name: [] for name in names.values()}
        for trial, scores in _run_trials(trials, config, options, processes):
            scores_by_name[names[trial.weights]].append(scores)
            emit(Notice(f"From {names[trial.weights]}, seed {trial.seed}: {scores[SCORE]:.2f}"))
    digests = {name: digest(content) for name, content in checkpoints.items()}
    evaluation = summarise(scores_by_name, digests, train=str(options.train), dev=str(options.dev), steps=options.steps)
    write_file(options.folder / EVALUATION, json.dumps(evaluation, indent=2).encode() + b"\n")
    return evaluation


def _read_checkpoints(folder: RunFolder, wanted: Sequence[str]) -> dict[str, bytes]:
    """Each weights file's content, by its name. Of files that are equal, the first is kept."""
    # The best, the last, and then from the newest epoch down.
    files = sorted(folder.weights_files(), key=lambda name: (name != BEST, name != LAST, -(epoch_after(name) or 0)))
    if not files:
        raise InputError(f"{folder.path} holds no weights. Give the folder that a run wrote.")
    names = [name for each in wanted for name in (files if each == _ALL else [each])]
    found: dict[str, bytes] = {}
    for name in names or files[:1]:
        path = next(filter(os.path.exists, [folder.path / name, Path(name)]), None)
        if path is None or name == BASELINE:
            raise InputError(f"--checkpoint: {folder.path} has no {name}. {suggest(name, [*files, _ALL])}")
        if (content := read_weights(path)) not in found.values():
            found[name] = content
    return found


def _check_labelled(option: str, path: Path) -> None:
    """spaCy would only warn of a wrong path, and then fail to find labels."""
    if not os.path.exists(path):
        raise InputError(f"{option}: {path} does not exist.")
    if path.is_dir():
        if not any(path.rglob("*.spacy")):
            raise InputError(f"{option}: {path} holds no .spacy files.")
    elif path.suffix == ".spacy":
        try:
            is_empty = not len(DocBin().from_disk(path))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{option}: {path} is not a .spacy file, or is damaged.") from None
        if is_empty:
            raise InputError(f"{option}: {path} holds no documents.")


def _training_config(options: EvaluationOptions, checkpoints: Mapping[str, bytes], emit: Emit) -> tuple[Config, int]:
    """The config to train, and how many processes may train at once."""
    source = options.folder / TRAIN_CONFIG
    if not os.path.exists(source):
        # `spacy pretrain` leaves only this.
        source = options.folder / CONFIG
    settings, _ = load_training_settings(source, options.overrides)
    with use_device(-1, None):
        pipeline = build_pipeline(settings)
        for name, content in checkpoints.items():
            load_weights(pipeline, content, name)
    if not pipeline.other_trainable:
        raise ConfigError(f"The pipeline in {source} has only a tok2vec. Add the components that you mean to train.")
    if pipeline.unused_warning:
        emit(RunWarning(pipeline.unused_warning))
    config = training_config(settings, pipeline, options.folder / BEST)
    for name, path in (("train", options.train), ("dev", options.dev)):
        config["paths"][name] = str(path)
        reader = lookup(config, lookup(settings.config, f"training.{name}_corpus")) or {}
        if "path" in reader:
            reader["path"] = f"${{paths.{name}}}"
        if reader.get("@readers") == "spacy.Corpus.v1" and not (path.is_dir() or path.suffix == ".spacy"):
            raise InputError(f"--{name}: {path} is not a .spacy file. Make one with `python -m spacy convert`.")
    return config, settings.run.threads or available_cpus()


def _run_trials(
    trials: Sequence[Trial], config: Config, options: EvaluationOptions, processes: int
) -> Iterable[tuple[Trial, dict[str, float]]]:
    task = partial(finetune, config, steps=options.steps, gpu_id=options.gpu_id)
    with use_device(options.gpu_id, None), threadpool_limits(1):
        if options.gpu_id >= 0 or processes == 1:
            yield from ((trial, task(trial)) for trial in trials)
        else:
            yield from map_in_workers(task, trials, processes)
