"""`evaluate`: compare a run's result with what the user would otherwise do."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from spacy.language import Language
from threadpoolctl import threadpool_limits

from ..checkpoint.folder import BEST, EVALUATION, LAST, RunFolder, epoch_after
from ..config.functions import import_code
from ..config.trained import load_trained_pipeline
from ..engines.device import use_device
from ..errors import InputError, PretrainError, suggest
from ..evaluation.comparison import Checkpoint, Comparison, EvaluationOptions
from ..evaluation.finetune import spacy_errors
from ..evaluation.results import PIPELINE, RESERVED, SOURCE, TEACHER, Evaluation, Measurement
from ..events import Emit, RunWarning
from ..tasks.tok2vec.weights import read_weights
from ..teachers import Teacher
from ..utils.files import write_file, writing
from .stored_run import StoredRun, open_run

# For --checkpoint.
_ALL = "all"


def evaluate(options: EvaluationOptions, emit: Emit) -> Evaluation:
    """The result also goes to `evaluation.json`."""
    for path in options.code_paths:
        import_code(path)
    folder = options.folder
    checkpoints = _read_checkpoints(RunFolder(folder), options.checkpoints)
    stored = _open(folder, options.overrides)
    # Refuse a folder that can't be written to, before the time is spent.
    with writing(folder / EVALUATION):
        tempfile.TemporaryFile(dir=folder).close()
    with tempfile.TemporaryDirectory(prefix="nlp-pretrain-") as scratch, use_device(options.gpu_id, None):
        run = stored.settings if stored.run.task == "pipeline" else stored.run
        comparison = Comparison(options, run, checkpoints, Path(scratch), emit)
        measurements, curve = comparison.train()
        # Last, since a process can't safely fork once a teacher has run.
        with threadpool_limits(1):
            finished = dict(_measure_finished(stored, comparison, options.gpu_id))
    evaluation = comparison.conclude(measurements, finished, curve)
    write_file(folder / EVALUATION, json.dumps(evaluation, indent=2).encode() + b"\n")
    return evaluation


def _open(folder: Path, overrides: Mapping[str, Any]) -> StoredRun:
    task = open_run(folder).run.task
    if task == "transformer":
        raise InputError(
            f"{folder} holds a transformer's run, which evaluate can't score.\n"
            "Run spacy train on its train.cfg, and again with --paths.transformer set to the model that it began as."
        )
    # The others are for train.cfg, which the user may have added to. Only a pipeline run is made again.
    return open_run(
        folder, {name: each for name, each in overrides.items() if task == "pipeline" or name.startswith("run.")}
    )


def _read_checkpoints(folder: RunFolder, wanted: Sequence[str]) -> dict[str, Checkpoint]:
    """By their names. Of files that are equal, the first is kept."""
    # The best, the last, and then from the newest epoch down.
    files = sorted(folder.weights_files(), key=lambda name: (name != BEST, name != LAST, -(epoch_after(name) or 0)))
    if not files:
        raise InputError(f"{folder.path} holds no weights. Give the folder that a run wrote.")
    names = [name for each in wanted for name in (files if each == _ALL else [each])]
    found: dict[str, Checkpoint] = {}
    for name in names or files[:1]:
        path = next(filter(os.path.exists, [folder.path / name, Path(name)]), None)
        if path is None or name in RESERVED:
            raise InputError(f"--checkpoint: {folder.path} has no {name}. {suggest(name, [*files, _ALL])}")
        if (content := read_weights(path)) not in (each.content for each in found.values()):
            found[name] = Checkpoint(path, content)
    return found


def _measure_finished(stored: StoredRun, comparison: Comparison, gpu_id: int) -> Iterator[tuple[str, Measurement]]:
    """The models that the run started from, learned from and left. One that is gone is named, and left out."""
    dev, sources = comparison.dev, comparison.sources
    openers: dict[str, Callable[[], AbstractContextManager[Language | Teacher]]] = {
        f"{SOURCE} {number}" if len(sources) > 1 else SOURCE: partial(_open_source, name)
        for number, name in enumerate(sources, 1)
    }
    if stored.run.task == "pipeline":
        openers |= {TEACHER: partial(stored.teacher, gpu_id)} if stored.run.teacher.model else {}
        openers[PIPELINE] = lambda: nullcontext(stored.pipeline())
    for key, opener in openers.items():
        try:
            with spacy_errors(), opener() as model:
                if isinstance(model, Language):
                    measurement = dev.measure(model, has_own_tokenizer=key != PIPELINE)
                else:
                    docs = model.annotate([example.predicted for example in dev.examples])
                    measurement = dev.measure_docs(
                        docs, size=model.size, words_per_second=dev.speed(model.annotate), nlp=model.nlp
                    )
        except PretrainError as error:
            comparison.emit(RunWarning(f"There is no row for the {key}. {error}"))
        else:
            yield key, measurement


def _open_source(name: str) -> AbstractContextManager[Language]:
    return nullcontext(load_trained_pipeline(name))
