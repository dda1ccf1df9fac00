"""The learning curve: the score against the number of labelled examples, with and without the run."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from spacy.tokens import DocBin
from spacy.training import Example

from ..checkpoint.folder import CONFIG, PIPELINE, RunFolder
from ..config.load import Settings
from ..config.options import RunOptions
from ..config.trained import load_trained_pipeline
from ..config.tree import assign, lookup
from ..errors import InputError, PretrainError
from ..events import Emit, Notice, ignore
from ..run import run
from .dev_set import DevSet
from .finetune import QuickFits
from .results import Curve, CurvePoint, Measurement, metric_stats, standard_error
from .trials import run_trials
from .verdict import MIN_STANDARD_ERRORS

_HALVINGS = 3
_MIN_EXAMPLES = 8
# The points' baseline may be this far below stock spaCy's before that is remarked on.
_TOLERATED_SHORTFALL = 1.0


@dataclass(frozen=True, kw_only=True)
class CurveOptions:
    # Label-free weights or, if there are none, the run to make again for each size.
    weights: bytes | None
    run: Settings
    seeds: int
    processes: int
    gpu_id: int
    code_paths: Sequence[Path]


def check_label_free(weights: Path) -> None:
    """Refuse weights from a pipeline run, or from a run that went on from one, as far as their folders tell."""
    folder = RunFolder.of(weights)
    visited = set()
    while folder.path.resolve() not in visited and (metadata := next(folder.all_metadata(), None)):
        visited.add(folder.path.resolve())
        if (folder.path / PIPELINE).is_dir() and (folder.path / CONFIG).exists():
            raise InputError(
                f"--curve: {weights} comes from the pipeline run in {folder.path}, so it has seen labels that the "
                "curve's points must not have.\nUse weights from raw text alone, or evaluate that run's folder."
            )
        if not metadata.start_options.resume_path:
            return
        folder = RunFolder.of(Path(metadata.start_options.resume_path))


def learning_curve(
    options: CurveOptions,
    alone: QuickFits,
    with_weights: QuickFits,
    dev: DevSet,
    known: Sequence[Sequence[Measurement]],
    stock_baseline: float,
    emit: Emit,
) -> Curve:
    """`stock_baseline` is the score of spaCy's own training on all the labels.

    `known` has any such fits on all the labels that were made already: those from no weights, and then from the run's.
    """
    examples = alone.examples
    sizes = [size for halvings in range(_HALVINGS, 0, -1) if (size := len(examples) >> halvings) >= _MIN_EXAMPLES]
    sizes.append(len(examples))
    arms = [(alone, None), *([] if options.weights is None else [(with_weights, options.weights)])]
    scores = {(sizes[-1], seed, arm): each for arm, by_seed in enumerate(known) for seed, each in enumerate(by_seed)}
    trials = [trial for trial in product(sizes, range(options.seeds), range(len(arms))) if trial not in scores]
    emit(Notice(f"The curve: training {len(trials)} times, for points of {', '.join(map(str, sizes))} examples"))

    def score(trial: tuple[int, int, int]) -> Measurement:
        size, seed, arm = trial
        fits, weights = arms[arm]
        # Where the run is made again, it is for one subset, and the baseline must have the same.
        subset = _subset(fits.examples, size, seed if options.weights else 0)
        try:
            return dev.score(fits.fit(subset, weights, seed))
        except PretrainError as error:
            raise type(error)(f"--curve, with {size:,} examples: {error}") from None

    scores.update(run_trials(score, trials, options.processes, options.gpu_id))
    points: list[CurvePoint] = []
    for size in sizes:
        baseline, *others = ([scores[size, seed, arm] for seed in range(options.seeds)] for arm in range(len(arms)))
        with_run = others[0] if others else [_rerun(options, _subset(examples, size, 0), dev, emit)]
        points.append({"examples": size, "labels_alone": metric_stats(baseline), "with_run": metric_stats(with_run)})
    return summarise_curve(points, stock_baseline, "runs" if options.weights is None else "weights")


def summarise_curve(points: list[CurvePoint], stock_baseline: float, method: str) -> Curve:
    """The factor is `n / m`: with the run, `m` examples score what all `n` do alone, by the stronger baseline.

    `m` is interpolated in the logarithm between two points, and is never below the first.
    """
    last = points[-1]
    total = last["examples"]
    target = max(last["labels_alone"]["mean"], stock_baseline)
    error = math.hypot(*(standard_error(last[arm]["values"]) or 0.0 for arm in ("labels_alone", "with_run")))
    curve: Curve = {"method": method, "points": points, "factor": None, "is_lower_bound": False, "text": ""}
    if last["with_run"]["mean"] - target <= MIN_STANDARD_ERRORS * error:
        curve["text"] = f"With all {total:,} examples, the run is no clear gain, so it is worth no more labels."
    elif len(points) == 1:
        curve["text"] = f"{total:,} examples are too few for a curve."
    else:
        needed = float(points[0]["examples"])
        curve["is_lower_bound"] = True
        for low, high in pairwise(points):
            if (below := low["with_run"]["mean"]) < target <= (above := high["with_run"]["mean"]):
                needed = low["examples"] * (high["examples"] / low["examples"]) ** ((target - below) / (above - below))
                curve["is_lower_bound"] = False
        factor = curve["factor"] = total / needed
        about = "at least" if curve["is_lower_bound"] else "about"
        curve["text"] = (
            f"With the run, {needed:,.0f} examples score as much as all {total:,} do alone: "
            f"it is worth {about} {math.floor(10 * factor) / 10:g} times your labels."
        )
    if (shortfall := stock_baseline - last["labels_alone"]["mean"]) > _TOLERATED_SHORTFALL:
        curve["text"] += f" That is against spaCy's own training, which is {shortfall:.1f} above the curve's baseline."
    return curve


def _subset(examples: Sequence[Example], size: int, seed: int) -> list[Example]:
    """For one seed, each holds the smaller ones."""
    return [examples[index] for index in sorted(np.random.default_rng(seed).permutation(len(examples))[:size])]


def _rerun(options: CurveOptions, examples: Sequence[Example], dev: DevSet, emit: Emit) -> Measurement:
    """Every stage, on these labels alone. It holds out some of them, as it must not choose by the development set."""
    minutes = options.run.run.max_minutes
    budget = f", for up to {minutes:g} minutes (--run.max_minutes)" if minutes else ""
    emit(Notice(f"The curve: making the run again with {len(examples):,} examples{budget}"))
    with tempfile.TemporaryDirectory(prefix="nlp-pretrain-") as folder:
        labels = Path(folder, "train.spacy")
        DocBin(docs=(example.reference for example in examples), store_user_data=True).to_disk(labels)
        # As it is written, since the run makes its vectors again.
        config = options.run.written.copy()
        training = options.run.config["training"]
        augmenter = lookup(config, f"{training['train_corpus']}.augmenter")
        assign(config, training["dev_corpus"], {"@readers": "spacy.Corpus.v1", "path": None})
        reader = {"@readers": "spacy.Corpus.v1", "path": str(labels), "augmenter": augmenter}
        assign(config, training["train_corpus"], reader)
        out = Path(folder, "out")
        run_options = RunOptions(config=config, output_dir=out, code_paths=options.code_paths, gpu_id=options.gpu_id)
        run(run_options, ignore)
        return dev.score(load_trained_pipeline(str(out / PIPELINE)))
