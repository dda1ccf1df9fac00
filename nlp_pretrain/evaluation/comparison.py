"""Training a run's alternatives, and from its weights, all on the same labels; and the conclusion."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spacy.language import Language
from thinc.api import Config

from ..checkpoint.folder import BEST, CONFIG, TRAIN_CONFIG, RunFolder
from ..checkpoint.folder import PIPELINE as PIPELINE_FOLDER
from ..config.handoff import training_config
from ..config.load import Settings, load_training_settings
from ..config.pipeline import NoTok2Vec, build_nlp, build_pipeline
from ..config.schema import RunSettings
from ..config.trained import is_chat_model
from ..config.tree import lookup
from ..engines.device import use_device
from ..errors import ConfigError, InputError
from ..events import Emit, Event, Notice, RunWarning
from ..labels.holdout import text_key
from ..scoring import SCORE, Findings
from ..tasks.tok2vec.weights import load_weights
from ..utils.files import digest, write_file
from ..utils.processes import available_cpus
from ..utils.stats import format_score
from .alternatives import bag_of_words_config, static_vectors_config, without_vectors
from .curve import CurveOptions, check_label_free, learning_curve
from .dev_set import DevSet
from .finetune import QuickFits, finetune, quick_fits, read_examples, spacy_errors, steps_for
from .label_files import as_docbins, label_shortage, texts_of_run, unseen
from .results import (
    BAG_OF_WORDS,
    BASELINE,
    PIPELINE,
    SOURCE,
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

# spaCy's loop gets whichever is longer by default. On 500 sentences, a parser's score levels off at about 15 epochs.
_EPOCHS, _STEPS = 15, 600
# After less than either, the alternatives are still far from their best.
_MIN_EPOCHS, _MIN_STEPS = 8, 200


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    folder: Path
    train: Sequence[Path]
    dev: Path
    # Names in the folder, paths, or "all". With none, the best weights are used.
    checkpoints: Sequence[str]
    seeds: int
    # None is enough for the labels or, with a curve of label-free weights, a quick fit.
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


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    # Read at the start, since a run in progress may replace or remove its files.
    content: bytes


class Comparison:
    def __init__(
        self,
        options: EvaluationOptions,
        run: Settings | RunSettings,
        checkpoints: dict[str, Checkpoint],
        scratch: Path,
        emit: Emit,
    ) -> None:
        """All that can be refused is, before anything is trained. `run` is a pipeline run's settings, or a `[run]`."""
        if not options.train:
            raise ConfigError("evaluate needs labels to train on. Give them with --train.")
        self._options = options
        self._checkpoints = checkpoints
        self._scratch = scratch
        self._observer = emit
        self._warnings: list[str] = []
        # `spacy pretrain` leaves no train.cfg.
        source = next(filter(os.path.exists, [options.folder / TRAIN_CONFIG]), options.folder / CONFIG)
        self._settings, _ = load_training_settings(source, options.overrides)
        if isinstance(run, RunSettings):
            run = self._settings.with_run(
                **run.model_dump(include={"valid", "vectors", "text_field", "label_field", "labels"})
            )
        self._run = run
        self.sources = sorted({str(each["source"]) for each in run.config["components"].values() if "source" in each})
        self._processes = self._settings.run.threads or available_cpus()
        with use_device(-1, None):
            self._config, nlp = self._baseline_config(source)
            read = self._set_labels(nlp)
        # The table is then the curve's last point, and takes a quarter of the time.
        self._uses_quick_fits = options.curve and options.steps is None and self._run.run.task != "pipeline"
        if options.curve:
            self._check_curve()
        initialised, train, dev = read_examples(self._config, options.gpu_id)
        summary = RunFolder(options.folder).read_summary()
        trained, chosen_by = texts_of_run(run, summary, nlp, {tuple(each.resolve() for each in options.train): read})
        dev = unseen(dev, trained | {text_key(example.text) for example in train}, chosen_by, self.emit)
        with spacy_errors():
            self.dev = DevSet(initialised, dev, train)
        self._configs = self._trial_configs()
        self._steps = options.steps or max(_STEPS, steps_for(_EPOCHS, initialised, train))
        summaries = [summary, *(RunFolder.of(each.path).read_summary() for each in checkpoints.values())]
        self._unfair = list(label_shortage(sum(len(example.reference) for example in train), summaries))
        if self._steps < (needed := max(_MIN_STEPS, steps_for(_MIN_EPOCHS, initialised, train))):
            self._unfair.append(
                f"{self._steps:,} steps are too few for the alternatives to come near their best: {_MIN_EPOCHS} epochs "
                f"and {_MIN_STEPS} steps are the least, which is {needed:,} steps here. Leave --steps out, or raise it."
            )
        for reason in self._unfair:
            self.emit(RunWarning(reason))

    def train(self) -> tuple[dict[str, list[Measurement]], Curve | None]:
        """Each row's measurements by seed, and the curve if it is asked for."""
        options = self._options
        if not options.curve:
            return self._train_rows({}), None
        with ExitStack() as opened:

            def fits_of(config: Config) -> QuickFits:
                return opened.enter_context(quick_fits(config, self._settings.run, options.gpu_id))

            alone = fits_of(self._configs[BASELINE])
            has_vectors = self._run.has_own_vectors and self._run.run.task != "pipeline"
            with_weights = fits_of(self._config) if has_vectors else alone
            fits = {}
            if self._uses_quick_fits:
                fits = {BASELINE: alone} | dict.fromkeys(self._checkpoints, with_weights)
                fits |= {VECTORS: fits_of(self._configs[VECTORS])} if VECTORS in self._configs else {}
            measurements = self._train_rows(fits)
            return measurements, self._curve(alone, with_weights, measurements)

    def conclude(
        self, trained: Mapping[str, list[Measurement]], finished: Mapping[str, Measurement], curve: Curve | None
    ) -> Evaluation:
        """`finished` are the rows of the models that were only scored."""
        options = self._options
        measurements = {**trained, **{name: [measurement] for name, measurement in finished.items()}}
        source = _source_findings(finished)
        digests = {name: digest(each.content) for name, each in self._checkpoints.items()}
        results = {name: summarise(by_seed, digests.get(name), source) for name, by_seed in measurements.items()}
        means = {name: result["scores"][SCORE]["mean"] for name, result in results.items()}
        best = max(digests, key=means.__getitem__, default=None)
        if not (own := [name for name in results if name in digests or name == PIPELINE]):
            raise InputError(f"{options.folder} has neither a tok2vec's weights nor a pipeline to evaluate.")
        verdict = judge(results, measurements, own, self._configs, self._unfair)
        before, after = (measurements[name][0].examples for name in (verdict["against"], verdict["ours"]))
        shown = zip(self.dev.shown_references, before, after, strict=True)
        return {
            "train": ", ".join(map(str, options.train)),
            "dev": str(options.dev),
            "steps": self._steps,
            "seeds": options.seeds,
            "best": best,
            "gain": None if best is None else means[best] - means[BASELINE],
            "results": results,
            "trainer": "nlp-pretrain" if self._uses_quick_fits else "spacy",
            "verdict": verdict,
            "curve": curve,
            "examples": [{"reference": first, "before": second, "after": third} for first, second, third in shown],
            "errors": measurements[verdict["ours"]][0].errors,
            "warnings": self._warnings,
        }

    def emit(self, event: Event) -> None:
        if isinstance(event, RunWarning):
            self._warnings.append(event.text)
        self._observer(event)

    def _baseline_config(self, source: Path) -> tuple[Config, Language]:
        settings = self._settings.with_run(task=self._run.run.task)
        try:
            pipeline = build_pipeline(self._settings)
        except NoTok2Vec:
            if self._run.run.task != "pipeline":
                raise
            self._checkpoints = {}
            config, nlp = settings.written.copy(), build_nlp(settings.config)
            config.pop("run", None)
        else:
            for name, checkpoint in self._checkpoints.items():
                load_weights(pipeline, checkpoint.content, name)
            if not pipeline.other_trainable:
                raise ConfigError(f"The pipeline in {source} has only a tok2vec. Add the components that you train.")
            if pipeline.unused_warning:
                self.emit(RunWarning(pipeline.unused_warning))
            config, nlp = training_config(settings, pipeline, self._options.folder / BEST), pipeline.nlp
        config["paths"]["init_tok2vec"] = None
        return config, nlp

    def _set_labels(self, nlp: Language) -> set[str]:
        """Returns the keys of the texts of `--train`, unless the config has its own reader for it."""
        paths = {"train": self._options.train, "dev": [self._options.dev]}
        stock = {}
        for name, (path, *others) in paths.items():
            reader = lookup(self._config, lookup(self._settings.config, f"training.{name}_corpus")) or {}
            if "path" in reader:
                reader["path"] = f"${{paths.{name}}}"
            if reader.get("@readers") == "spacy.Corpus.v1":
                stock[name] = reader
            elif others:
                raise ConfigError("The config has its own reader for the labels, so --train can be given only once.")
            elif not os.path.exists(path):
                # spaCy's readers would only warn of it.
                raise InputError(f"--{name}: {path} does not exist.")
        docbins, texts = as_docbins(
            {name: paths[name] for name in stock},
            self._scratch,
            self._options.folder / PIPELINE_FOLDER,
            nlp,
            self._run,
            self.emit,
            gold_preproc=any(reader.get("gold_preproc") is True for reader in stock.values()),
        )
        self._config["paths"].update({name: str(docbins.get(name, own[0])) for name, own in paths.items()})
        return texts

    def _trial_configs(self) -> dict[str, Config]:
        # Vectors that the run has made are part of what it gives.
        alone = without_vectors(self._config) if self._run.has_own_vectors else self._config
        configs: dict[str, Config | None] = {BASELINE: alone}
        for index, (name, checkpoint) in enumerate(self._checkpoints.items()):
            write_file(copy := self._scratch / f"{index}.bin", checkpoint.content)
            config = configs[name] = self._config.copy()
            config["paths"]["init_tok2vec"] = str(copy)
        categories = {name for example in self.dev.examples for name in example.reference.cats}
        configs[BAG_OF_WORDS] = bag_of_words_config(self._config, len(categories))
        configs[VECTORS] = static_vectors_config(alone, self._options.vectors)
        if vectors := configs[VECTORS]:
            build_nlp(vectors)
        return {name: config for name, config in configs.items() if config}

    def _train_rows(self, fits: Mapping[str, QuickFits]) -> dict[str, list[Measurement]]:
        """By spaCy's loop, but for the rows that have `fits`."""
        options = self._options
        trials = [(name, seed) for seed in range(options.seeds) for name in self._configs]
        steps = self._steps
        how = f"for {steps:,} steps each (--steps)"
        if self._uses_quick_fits:
            how = "as a pipeline run would, and once as spacy train would"
        self.emit(Notice(f"Training the pipeline {len(trials)} times, {how}"))
        # It is the longest, so it starts first.
        trials = [(STOCK, 0), *trials] if self._uses_quick_fits else trials

        def train(trial: tuple[str, int]) -> Measurement:
            name, seed = trial
            if name not in fits:
                config = self._configs[BASELINE if name == STOCK else name]
                return finetune(config, self.dev, seed=seed, steps=steps, gpu_id=options.gpu_id)
            weights = self._checkpoints[name].content if name in self._checkpoints else None
            return self.dev.measure(fits[name].fit(fits[name].examples, weights, seed))

        measurements: dict[str, list[Measurement]] = {name: [] for name in [*self._configs, *dict(trials)]}
        for (name, seed), measurement in run_trials(train, trials, self._processes, options.gpu_id):
            measurements[name].append(measurement)
            score = format_score(measurement.scores[SCORE], metric_stats([measurement])["standard_error"], scale=1)
            self.emit(Notice(f"From {name}, seed {seed}: {score}"))
        return measurements

    def _check_curve(self) -> None:
        if self._run.run.task != "pipeline":
            check_label_free(next(iter(self._checkpoints.values())).path)
        elif is_chat_model(teacher := self._run.run.teacher.model or ""):
            raise ConfigError(f"--curve would send your texts to {teacher} again for each point. Leave it out.")
        elif start := self._run.config["initialize"]["init_tok2vec"]:
            check_label_free(Path(start))

    def _curve(self, alone: QuickFits, with_weights: QuickFits, rows: Mapping[str, Sequence[Measurement]]) -> Curve:
        # The first, since the best would have been chosen by the development set.
        first = next(iter(self._checkpoints), "")
        options = CurveOptions(
            weights=None if self._run.run.task == "pipeline" else self._checkpoints[first].content,
            run=self._run,
            seeds=self._options.seeds,
            processes=self._processes,
            gpu_id=self._options.gpu_id,
            code_paths=self._options.code_paths,
        )
        known = [rows[BASELINE], rows[first]] if self._uses_quick_fits else []
        stock_baseline = metric_stats(rows.get(STOCK, rows[BASELINE]))["mean"]
        return learning_curve(options, alone, with_weights, self.dev, known, stock_baseline, self.emit)


def _source_findings(measurements: Mapping[str, Measurement]) -> Findings | None:
    """What the source pipelines among these rows predict, of labels that aren't scored."""
    sources = [each.unscored for key, each in measurements.items() if key.startswith(SOURCE)]
    labels = {label for each in sources for label in each}
    return {label: set().union(*(each.get(label, ()) for each in sources)) for label in labels} if sources else None
