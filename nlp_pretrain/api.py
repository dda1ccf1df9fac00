"""The Python interface. The keywords are the commands' options, and failures are raised as `PretrainError`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Config

from .checkpoint.folder import CONFIG
from .commands.apply import ApplyOptions
from .commands.apply import apply as apply_model
from .commands.check import check as check_weights
from .commands.convert import convert as convert_labels
from .commands.evaluate import evaluate as evaluate_run
from .commands.init import init as write_config
from .commands.suggest import SuggestOptions
from .commands.suggest import suggest as suggest_texts
from .config.functions import import_code
from .config.load import ConfigSource
from .config.options import RunOptions
from .config.overrides import plain_value
from .config.schema import RunSettings, validate
from .config.trained import load_trained_pipeline
from .config.tree import assign, lookup
from .config.upgrade import OUR_READER
from .data.in_memory import store_texts
from .errors import ConfigError, InputError
from .evaluation.comparison import EvaluationOptions
from .events import Emit
from .inference.language import fuse_language
from .inference.pipeline import InferenceOptions
from .labels.listing import Listing
from .labels.output.files import Output
from .recipes import InitOptions
from .recipes.language import language_config
from .reporting.console import with_console_lines
from .reporting.log import log_event, observing
from .reporting.page import write_report
from .run import run
from .utils.processes import available_cpus

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def pretrain(
    config: ConfigSource | Language,
    output_dir: PathLike,
    *,
    texts: Iterable[str | Doc] | None = None,
    overrides: Mapping[str, Any] | None = None,
    code_paths: Paths = (),
    gpu_id: int | None = None,
    resume_path: PathLike | None = None,
    epoch_resume: int | None = None,
    skip_last: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Make the config's run, write the results to `output_dir`, and return the summary.

    `config` is a path, a loaded config or a pipeline, and `overrides` maps dotted names to values. `texts` replace
    the config's raw text. Warnings go to the `nlp_pretrain` logger. Progress is printed only in a notebook, unless
    `progress` says otherwise.
    """
    options = RunOptions(
        config=language_config(config, Path(output_dir)) if isinstance(config, Language) else config,
        output_dir=Path(output_dir),
        overrides=_plain(overrides),
        code_paths=_paths(code_paths),
        gpu_id=gpu_id,
        resume_path=None if resume_path is None else Path(resume_path),
        epoch_resume=epoch_resume,
        skip_last=skip_last,
        overwrite=overwrite,
    )
    with observing(progress) as observer:
        return dict(run(options if texts is None else _with_texts(options, texts, log_event), observer))


def init(
    path: PathLike,
    *,
    source: PathLike | None = None,
    lang: str | None = None,
    pipeline: str | Sequence[str] | None = None,
    train: Paths | None = None,
    dev: PathLike | None = None,
    teacher: PathLike | None = None,
    vectors: PathLike | None = None,
    preset: str = "small",
    encoding: str | None = None,
    text_field: str | None = None,
    label_field: str | None = None,
    labels: Listing | None = None,
    overwrite: bool = False,
    code_paths: Paths = (),
) -> Config:
    """Write a config with the best recipe that we know, and return it. `source` is the command's `--from`."""
    names = {"source": source, "dev": dev, "teacher": teacher, "vectors": vectors}
    text = write_config(
        Path(path),
        log_event,
        overwrite=overwrite,
        code_paths=_paths(code_paths),
        lang=lang,
        pipeline=pipeline,
        train=None if train is None else _names(train),
        preset=preset,
        encoding=encoding,
        text_field=text_field,
        label_field=label_field,
        labels=labels,
        **{name: None if value is None else os.fspath(value) for name, value in names.items()},
    )
    return Config().from_str(text, interpolate=False)


def convert(
    source: PathLike,
    output: PathLike | None = None,
    *,
    lang: str | None = None,
    pipeline: str | Sequence[str] | None = None,
    labels: Listing | None = None,
    format: str | None = None,
    encoding: str | None = None,
    text_field: str | None = None,
    label_field: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Read the labels in `source`, write them to `output` if it is given, and return what was found."""
    options = InitOptions.of(
        train=[os.fspath(source)],
        lang=lang,
        pipeline=pipeline,
        encoding=encoding,
        text_field=text_field,
        label_field=label_field,
        labels=labels,
    )
    return dict(
        convert_labels(options, None if output is None else Path(output), format, log_event, overwrite=overwrite)
    )


def evaluate(
    folder: PathLike,
    *,
    train: Paths,
    dev: PathLike,
    curve: bool = False,
    checkpoint: Paths = (),
    seeds: int = 3,
    steps: int | None = None,
    vectors: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    code_paths: Paths = (),
    gpu_id: int = -1,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Compare a run's result with its alternatives. It writes `evaluation.json`, and returns its content."""
    options = EvaluationOptions(
        folder=Path(folder),
        train=_paths(train),
        dev=Path(dev),
        checkpoints=[str(each) for each in _paths(checkpoint)],
        seeds=seeds,
        steps=steps,
        overrides=_plain(overrides),
        gpu_id=gpu_id,
        curve=curve,
        vectors=None if vectors is None else os.fspath(vectors),
        code_paths=_paths(code_paths),
    )
    with observing(progress) as observer:
        return dict(evaluate_run(options, with_console_lines(observer)))


def apply(
    model: PathLike,
    texts: Paths,
    output: PathLike,
    *,
    lang: str | None = None,
    pipeline: str | Sequence[str] | None = None,
    labels: Listing | None = None,
    format: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    code_paths: Paths = (),
    gpu_id: int = -1,
    overwrite: bool = False,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Annotate the files of `texts` with a model, and write each record with its answers to `output`.

    It returns the counts of `texts`, `skipped` texts and `words`, the `seconds`, and the names of the components that
    were `fused` and `unfused`.
    """
    options = ApplyOptions(
        model=os.fspath(model),
        texts=_names(texts),
        output=Output(Path(output), format),
        overwrite=overwrite,
        lang=lang,
        pipeline=pipeline,
        labels=labels,
        overrides=_plain(overrides),
        code_paths=_paths(code_paths),
        gpu_id=gpu_id,
    )
    with observing(progress) as observer:
        return dict(apply_model(options, with_console_lines(observer)))


def suggest(
    folder: PathLike,
    output: PathLike,
    *,
    n: int = 100,
    texts: Paths = (),
    mistakes: bool = False,
    format: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    code_paths: Paths = (),
    overwrite: bool = False,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Write the `n` raw texts that are most worth labelling, or with `mistakes` the labels most likely to be wrong.

    `folder` is a pipeline run's. It returns the number of `texts` that were written, and of `candidates` for them.
    """
    options = SuggestOptions(
        folder=Path(folder),
        output=Output(Path(output), format),
        overwrite=overwrite,
        count=n,
        texts=_names(texts),
        mistakes=mistakes,
        overrides=_plain(overrides),
        code_paths=_paths(code_paths),
    )
    with observing(progress) as observer:
        return dict(suggest_texts(options, with_console_lines(observer)))


def load(
    model: PathLike, *, precision: str = "auto", threads: int = 0, code_paths: Paths = (), **options: Any
) -> Language:
    """A trained pipeline whose `pipe` and call run on the fused engine, and set `span._.score`.

    `precision` and `threads` are as in `[run]`, and other options go to `spacy.load`. It runs on a GPU after
    `spacy.require_gpu()`.
    """
    run = validate(RunSettings, {"precision": precision, "threads": threads}, "run")
    for path in _paths(code_paths):
        import_code(path)
    nlp = load_trained_pipeline(os.fspath(model), **options)
    return fuse_language(
        nlp, InferenceOptions(precision=run.precision, threads=run.threads or available_cpus()), log_event
    )


def check(
    weights: PathLike, config: ConfigSource, *, overrides: Mapping[str, Any] | None = None, code_paths: Paths = ()
) -> list[str]:
    """The reasons why `spacy train` would not use the weights. It raises `InputError` if they don't fit the config."""
    return check_weights(Path(weights), config, _plain(overrides), _paths(code_paths)).warnings


def report(*folders: PathLike) -> Path:
    """Write `report.html` to the first of these runs' folders, and return its path."""
    if not folders:
        raise InputError("report needs the folder of at least one run.")
    return write_report(_paths(folders))


def _paths(paths: Paths) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _names(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _plain(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: plain_value(each) for name, each in (overrides or {}).items()}


def _with_texts(options: RunOptions, texts: Iterable[object], emit: Emit) -> RunOptions:
    """The config's file reader keeps its settings. Any other reader is replaced."""
    settings = options.load_settings()
    where = settings.pretraining.corpus
    if options.overrides.get("paths.raw_text") or options.overrides.get(f"{where}.path"):
        raise ConfigError("Give either texts, or the path of the raw text.")
    earlier = None
    if not options.overwrite and (options.output_dir / CONFIG).is_file():
        earlier = lookup(Config().from_disk(options.output_dir / CONFIG, interpolate=False), "paths.raw_text")
    config = settings.written.copy()
    if where in (settings.config["training"][f"{name}_corpus"] for name in ("train", "dev")):
        where = config["pretraining"]["corpus"] = "corpora.pretrain"
    reader = settings.reader if settings.reader["@readers"] == OUR_READER else {"@readers": OUR_READER}
    assign(config, where, {**reader, "path": "${paths.raw_text}"})
    path = store_texts(texts, settings.run, earlier, emit)
    return replace(options, config=config, overrides={"paths.raw_text": str(path.absolute())})
