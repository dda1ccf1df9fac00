"""Did pretraining help? The user's pipeline is trained from no weights and from the run's."""

import json
import os
import statistics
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
from .finetune import SCORE, Trial, finetune

NO_WEIGHTS = "none"
ALL = "all"


@dataclass(frozen=True)
class Request:
    folder: Path
    train: Path
    dev: Path
    checkpoints: Sequence[str]
    seeds: int
    steps: int
    overrides: Mapping[str, Any]
    gpu_id: int


def evaluate(request: Request, emit: Emit) -> dict[str, Any]:
    """Returns what it writes to `evaluation.json`."""
    checkpoints = _read_checkpoints(RunFolder(request.folder), request.checkpoints)
    for option, path in (("--train", request.train), ("--dev", request.dev)):
        _check_labelled(option, path)
    with writing(request.folder / EVALUATION):
        tempfile.TemporaryFile(dir=request.folder).close()
    config, processes = _config(request, checkpoints, emit)
    # Copies, since a run in progress may replace or remove its files.
    with tempfile.TemporaryDirectory(prefix="nlp-pretrain-") as copies:
        names: dict[Path | None, str] = {None: NO_WEIGHTS}
        for index, (name, content) in enumerate(checkpoints.items()):
            write_file(copy := Path(copies, f"{index}.bin"), content)
            names[copy] = name
        trials = [Trial(path, seed) for seed in range(request.seeds) for path in names]
        emit(Notice(f"Training the pipeline {len(trials)} times, for {request.steps:,} steps each (--steps)"))
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in names.values()}
        for trial, scores in _run(trials, config, request, processes):
            runs[names[trial.weights]].append(scores)
            emit(Notice(f"From {names[trial.weights]}, seed {trial.seed}: {scores[SCORE]:.2f}"))
    result = _summarise(request, runs, checkpoints)
    write_file(request.folder / EVALUATION, json.dumps(result, indent=2).encode() + b"\n")
    return result


def _read_checkpoints(folder: RunFolder, wanted: Sequence[str]) -> dict[str, bytes]:
    """By name. Of files that are equal, the first is kept."""
    files = sorted(folder.weights_files(), key=lambda name: (name != BEST, name != LAST, -(epoch_after(name) or 0)))
    if not files:
        raise InputError(f"{folder.path} holds no weights. Give the folder that a run wrote.")
    found: dict[str, bytes] = {}
    for name in [each for word in wanted for each in (files if word == ALL else [word])] or files[:1]:
        path = next(filter(os.path.exists, [folder.path / name, Path(name)]), None)
        if path is None or name == NO_WEIGHTS:
            raise InputError(f"--checkpoint: {folder.path} has no {name}. {suggest(name, [*files, ALL])}")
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


def _config(request: Request, checkpoints: Mapping[str, bytes], emit: Emit) -> tuple[Config, int]:
    """The config to train, and how many processes may train at once. `spacy pretrain` leaves only config.cfg."""
    source = next(filter(os.path.exists, [request.folder / TRAIN_CONFIG]), request.folder / CONFIG)
    settings, _ = load_training_settings(source, request.overrides)
    with use_device(-1, None):
        pipeline = build_pipeline(settings)
        for name, content in checkpoints.items():
            load_weights(pipeline, content, name)
    if not pipeline.other_trainable:
        raise ConfigError(f"The pipeline in {source} has only a tok2vec. Add the components that you mean to train.")
    if pipeline.why_unused:
        emit(RunWarning(pipeline.why_unused))
    config = training_config(settings, pipeline, request.folder / BEST)
    for name, path in (("train", request.train), ("dev", request.dev)):
        config["paths"][name] = str(path)
        reader = lookup(config, lookup(settings.config, f"training.{name}_corpus")) or {}
        if "path" in reader:
            reader["path"] = f"${{paths.{name}}}"
        if reader.get("@readers") == "spacy.Corpus.v1" and not (path.is_dir() or path.suffix == ".spacy"):
            raise InputError(f"--{name}: {path} is not a .spacy file. Make one with `python -m spacy convert`.")
    return config, settings.run.threads or available_cpus()


def _run(
    trials: Sequence[Trial], config: Config, request: Request, processes: int
) -> Iterable[tuple[Trial, dict[str, float]]]:
    task = partial(finetune, config, steps=request.steps, gpu_id=request.gpu_id)
    with use_device(request.gpu_id, None), threadpool_limits(1):
        if request.gpu_id >= 0 or processes == 1:
            yield from ((trial, task(trial)) for trial in trials)
        else:
            yield from map_in_workers(task, trials, processes)


def _summarise(
    request: Request, runs: Mapping[str, list[dict[str, float]]], checkpoints: Mapping[str, bytes]
) -> dict[str, Any]:
    results: dict[str, Any] = {
        name: {
            "digest": digest(checkpoints[name]) if name in checkpoints else None,
            "scores": {metric: _spread([run.get(metric, 0.0) for run in each]) for metric in each[0]},
        }
        for name, each in runs.items()
    }
    means = {name: result["scores"][SCORE]["mean"] for name, result in results.items()}
    best = max(checkpoints, key=means.__getitem__)
    return {
        "train": str(request.train),
        "dev": str(request.dev),
        "steps": request.steps,
        "seeds": request.seeds,
        "best": best,
        "gain": means[best] - means[NO_WEIGHTS],
        "results": results,
    }


def _spread(values: list[float]) -> dict[str, Any]:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "deviation": deviation, "values": values}
