"""`evaluate`: comparing a run's result with what the user would otherwise do."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spacy.language import Language
from thinc.api import Config
from threadpoolctl import threadpool_limits

from ..checkpoint.exporter import is_exported
from ..checkpoint.folder import BEST, CONFIG, EVALUATION, LAST, TRAIN_CONFIG, TRANSFORMER, RunFolder, epoch_after
from ..checkpoint.folder import PIPELINE as PIPELINE_FOLDER
from ..config.handoff import training_config
from ..config.load import Settings, load_settings, load_training_settings
from ..config.pipeline import NoTok2Vec, build_nlp, build_pipeline
from ..config.tree import lookup
from ..engines.device import use_device
from ..errors import ConfigError, InputError, suggest
from ..events import Emit, Event, Notice, RunWarning
from ..scoring import SCORE
from ..tasks.pipeline.standalone import fit, open_inputs
from ..tasks.tok2vec.weights import load_weights, read_weights
from ..utils.files import digest, write_file, writing
from ..utils.processes import available_cpus
from ..utils.stats import format_score
from .alternatives import bag_of_words_config, measure_trained, source_findings, static_vectors_config
from .curve import CurveOptions, check_label_free, learning_curve
from .dev_set import DevSet
from .finetune import finetune, read_examples, spacy_errors
from .label_files import as_docbins, shortage_warnings, unseen
from .results import (
    BAG_OF_WORDS,
    BASELINE,
    PIPELINE,
    RESERVED,
    STOCK,
    VECTORS,
    Curve,
    Evaluation,
    Measurement,
    metric_stats,
    summarise,
)
from .trials import run_trials
from .verdict import judge

# For --checkpoint.
_ALL = "all"
# After fewer, the baseline is still far from its best.
_MIN_EPOCHS = 5
_STEPS = 600


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    folder: Path
    train: Path
    dev: Path
    # Names in the folder, paths, or "all". With none, the best weights are used.
    checkpoints: Sequence[str]
    seeds: int
    # None is 600 or, with a curve of label-free weights, a fit on the fused heads.
    steps: int | None
    overrides: Mapping[str, Any]
    gpu_id: int
    curve: bool = False
    vectors: str | None = None
    code_paths: Sequence[Path] = ()

    def __post_init__(self) -> None:
        for name, value in (("seeds", self.seeds), ("steps", _STEPS if self.steps is None else self.steps)):
            if not isinstance(value, int) or value < 1:
                raise ConfigError(f"--{name} {value}: it must be a whole number, 1 or more.")


def compare_weights(options: EvaluationOptions, emit: Emit) -> Evaluation:
    """The result also goes to `evaluation.json`."""
    if is_exported(options.folder / TRANSFORMER):
        raise InputError(
            f"{options.folder} holds a transformer's run, which evaluate can't score.\n"
            "Run spacy train on its train.cfg, and again with --paths.transformer set to the model that it began as."
        )
    checkpoints = _read_checkpoints(RunFolder(options.folder), options.checkpoints)
    # Refuse a folder that can't be written to, before the time is spent.
    with writing(options.folder / EVALUATION):
        tempfile.TemporaryFile(dir=options.folder).close()
    with tempfile.TemporaryDirectory(prefix="nlp-pretrain-") as scratch, use_device(options.gpu_id, None):
        evaluation = _Comparison(options, checkpoints, Path(scratch), emit).run()
    write_file(options.folder / EVALUATION, json.dumps(evaluation, indent=2).encode() + b"\n")
    return evaluation


class _Comparison:
    def __init__(self, options: EvaluationOptions, checkpoints: dict[str, bytes], scratch: Path, emit: Emit) -> None:
        """All that can be refused is, before anything is trained."""
        self._options = options
        self._checkpoints = checkpoints
        self._scratch = scratch
        self._observer = emit
        self._warnings: list[str] = []
        # `spacy pretrain` leaves no train.cfg.
        source = next(filter(os.path.exists, [options.folder / TRAIN_CONFIG]), options.folder / CONFIG)
        self._settings, _ = load_training_settings(source, options.overrides)
        self._run = self._run_settings()
        self._processes = self._settings.run.threads or available_cpus()
        with use_device(-1, None):
            self._config, nlp = self._baseline_config(source)
            self._set_labels(nlp)
        self._steps = options.steps or _STEPS
        # The table is then the curve's last point, and takes a quarter of the time.
        self._uses_heads = options.curve and options.steps is None and self._run.run.task != "pipeline"
        if options.curve:
            self._check_curve()
        initialised, train, dev = read_examples(self._config, options.gpu_id)
        dev = unseen(dev, train, self._run, nlp, self._emit)
        with spacy_errors():
            self._dev = DevSet(initialised, dev, train)
        self._configs = self._trial_configs()
        n_words = sum(len(example.reference) for example in train)
        for warning in shortage_warnings(n_words, RunFolder(options.folder).read_summary()):
            self._emit(RunWarning(warning))

    def run(self) -> Evaluation:
        options = self._options
        measurements = self._train()
        curve = self._curve(measurements.get(STOCK, measurements[BASELINE])) if options.curve else None
        # Last, since a process can't safely fork once a teacher has run.
        with threadpool_limits(1):
            trained = dict(measure_trained(RunFolder(options.folder), self._run, self._dev, options.gpu_id, self._emit))
        measurements |= {name: [measurement] for name, measurement in trained.items()}
        source = source_findings(trained)
        digests = {name: digest(content) for name, content in self._checkpoints.items()}
        results = {name: summarise(by_seed, digests.get(name), source) for name, by_seed in measurements.items()}
        means = {name: result["scores"][SCORE]["mean"] for name, result in results.items()}
        best = max(digests, key=means.__getitem__, default=None)
        if not (own := [name for name in results if name in digests or name == PIPELINE]):
            raise InputError(f"{options.folder} has neither a tok2vec's weights nor a pipeline to evaluate.")
        verdict = judge(results, measurements, own, self._configs)
        before, after = (measurements[name][0].examples for name in (verdict["against"], verdict["ours"]))
        shown = zip(self._dev.shown_references, before, after, strict=True)
        return {
            "train": str(options.train),
            "dev": str(options.dev),
            "steps": self._steps,
            "seeds": options.seeds,
            "best": best,
            "gain": None if best is None else means[best] - means[BASELINE],
            "results": results,
            "trainer": "nlp-pretrain" if self._uses_heads else "spacy",
            "verdict": verdict,
            "curve": curve,
            "examples": [{"reference": first, "before": second, "after": third} for first, second, third in shown],
            "warnings": self._warnings,
        }

    def _emit(self, event: Event) -> None:
        if isinstance(event, RunWarning):
            self._warnings.append(event.text)
        self._observer(event)

    def _run_settings(self) -> Settings:
        """The run's own, if it was a pipeline run. Of another, only `[run]` matters, and its code need not be here."""
        path = self._options.folder / CONFIG
        block = (Config().from_disk(path) if path.is_file() else {}).get("run", {})
        if block.get("task") == "pipeline":
            return load_settings(path, self._options.overrides)
        names = [
            name for name in ("text_field", "label_field", "labels") if f"run.{name}" not in self._options.overrides
        ]
        return self._settings.with_run(
            valid=block.get("valid"), **{name: block[name] for name in names if name in block}
        )

    def _baseline_config(self, source: Path) -> tuple[Config, Language]:
        settings = self._settings
        try:
            pipeline = build_pipeline(settings)
        except NoTok2Vec:
            if self._run.run.task != "pipeline":
                raise
            self._checkpoints = {}
            config, nlp = settings.written.copy(), build_nlp(settings.config)
            config.pop("run", None)
        else:
            for name, content in self._checkpoints.items():
                load_weights(pipeline, content, name)
            if not pipeline.other_trainable:
                raise ConfigError(f"The pipeline in {source} has only a tok2vec. Add the components that you train.")
            if pipeline.unused_warning:
                self._emit(RunWarning(pipeline.unused_warning))
            config, nlp = training_config(settings, pipeline, self._options.folder / BEST), pipeline.nlp
        config["paths"]["init_tok2vec"] = None
        return config, nlp

    def _set_labels(self, nlp: Language) -> None:
        paths = {"train": self._options.train, "dev": self._options.dev}
        stock = {}
        for name, path in paths.items():
            reader = lookup(self._config, lookup(self._settings.config, f"training.{name}_corpus")) or {}
            if "path" in reader:
                reader["path"] = f"${{paths.{name}}}"
            if reader.get("@readers") == "spacy.Corpus.v1":
                stock[name] = reader
            elif not os.path.exists(path):
                # spaCy's readers would only warn of it.
                raise InputError(f"--{name}: {path} does not exist.")
        paths |= as_docbins(
            {name: paths[name] for name in stock},
            self._scratch,
            self._options.folder / PIPELINE_FOLDER,
            nlp,
            self._run,
            self._emit,
            gold_preproc=any(reader.get("gold_preproc") is True for reader in stock.values()),
        )
        self._config["paths"].update({name: str(path) for name, path in paths.items()})

    def _trial_configs(self) -> dict[str, Config]:
        configs: dict[str, Config | None] = {BASELINE: self._config}
        for index, (name, content) in enumerate(self._checkpoints.items()):
            # A copy, since a run in progress may replace or remove its files.
            write_file(copy := self._scratch / f"{index}.bin", content)
            config = configs[name] = self._config.copy()
            config["paths"]["init_tok2vec"] = str(copy)
        categories = {name for example in self._dev.examples for name in example.reference.cats}
        configs[BAG_OF_WORDS] = bag_of_words_config(self._config, len(categories))
        configs[VECTORS] = static_vectors_config(self._config, self._options.vectors)
        if vectors := configs[VECTORS]:
            build_nlp(vectors)
        return {name: config for name, config in configs.items() if config}

    def _train(self) -> dict[str, list[Measurement]]:
        options = self._options
        trials = [(name, seed) for seed in range(options.seeds) for name in self._configs]
        steps = self._steps
        how = f"for {steps:,} steps each (--steps)"
        if self._uses_heads:
            how = "as a pipeline run would, and once as spacy train would"
        self._emit(Notice(f"Training the pipeline {len(trials)} times, {how}"))
        # It is the longest, so it starts first.
        trials = [(STOCK, 0), *trials] if self._uses_heads else trials

        def train(trial: tuple[str, int]) -> tuple[Measurement, int]:
            """With the epochs that spaCy's loop finished, if it ran."""
            name, seed = trial
            config = self._configs.get(name, self._config)
            if not self._uses_heads or name in (STOCK, BAG_OF_WORDS):
                return finetune(config, self._dev, seed=seed, steps=steps, gpu_id=options.gpu_id)
            with open_inputs(self._fit_settings(config), options.gpu_id) as inputs:
                nlp = fit(inputs, inputs.labels.train, self._checkpoints.get(name), seed)
                return self._dev.measure(nlp), 0

        measurements: dict[str, list[Measurement]] = {name: [] for name in [*self._configs, *dict(trials)]}
        epochs = 0
        for (name, seed), (measurement, finished) in run_trials(train, trials, self._processes, options.gpu_id):
            epochs = max(epochs, finished)
            measurements[name].append(measurement)
            score = format_score(measurement.scores[SCORE], metric_stats([measurement])["standard_error"], scale=1)
            self._emit(Notice(f"From {name}, seed {seed}: {score}"))
        if epochs < _MIN_EPOCHS and (not self._uses_heads or BAG_OF_WORDS in self._configs):
            self._emit(
                RunWarning(
                    f"{steps:,} steps are under {_MIN_EPOCHS} epochs of these labels. The alternatives are "
                    "then far from their best, and the gain is overstated. Raise --steps."
                )
            )
        return measurements

    def _check_curve(self) -> None:
        if self._run.run.task != "pipeline":
            name = next(iter(self._checkpoints))
            check_label_free(next(filter(os.path.exists, [self._options.folder / name]), Path(name)))
        elif start := self._run.config["initialize"]["init_tok2vec"]:
            check_label_free(Path(start))

    def _fit_settings(self, config: Config) -> Settings:
        """For a pipeline run on all of `--train`, and on nothing else."""
        config = config.copy()
        config["paths"]["dev"] = None
        if "path" in (reader := lookup(config, config["training"]["dev_corpus"]) or {}):
            reader["path"] = None
        config["run"] = {"task": "pipeline", "threads": 1, "student": {"held_out_share": 0.0}}
        config["run"] |= self._settings.run.model_dump(include={"engine", "precision", "cache_dir"})
        return load_settings(config, {}, use_environment=False)

    def _curve(self, baseline: Sequence[Measurement]) -> Curve:
        options = CurveOptions(
            settings=self._fit_settings(self._config),
            # The first, since the best would have been chosen by the development set.
            weights=None if self._run.run.task == "pipeline" else next(iter(self._checkpoints.values())),
            run=self._run,
            seeds=self._options.seeds,
            processes=self._processes,
            gpu_id=self._options.gpu_id,
            code_paths=self._options.code_paths,
        )
        return learning_curve(options, self._dev, metric_stats(baseline)["mean"], self._emit)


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
        if path is None or name in RESERVED:
            raise InputError(f"--checkpoint: {folder.path} has no {name}. {suggest(name, [*files, _ALL])}")
        if (content := read_weights(path)) not in found.values():
            found[name] = content
    return found
