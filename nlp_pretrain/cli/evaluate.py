"""`nlp-pretrain evaluate OUT --train T --dev D`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from wasabi import table

from ..evaluation.results import BASELINE, Evaluation, MetricStats, Verdict, verdict
from ..reporting.printing import command_line, print_message
from .common import CodeOption, GpuOption, exit_on_error, import_user_code, load_spacy, parsed_overrides

_VERDICTS = {
    Verdict.HELPED: "Pretraining helped.",
    Verdict.DID_NOT_HELP: "Pretraining did not help.",
    Verdict.WITHIN_NOISE: "That is within the seeds' spread.",
    Verdict.TOO_FEW_SEEDS: "One seed can't tell that from chance.",
}


def evaluate(
    ctx: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="A run's folder.")],
    train: Annotated[
        Path, typer.Option(metavar="PATH", help="Labelled training data: a .spacy file or a folder of them.")
    ],
    dev: Annotated[Path, typer.Option(metavar="PATH", help="Labelled data to score on.")],
    checkpoints: Annotated[
        list[str] | None,
        typer.Option(
            "--checkpoint",
            metavar="NAME",
            help='A weights file, or "all" for those in OUT. May be repeated.  [default: model-best.bin]',
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many times to train from each checkpoint.")] = 3,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="How many steps to train each time.")] = 600,
    gpu_id: GpuOption = -1,
    code_paths: CodeOption = None,
) -> None:
    """Did it help? Train your pipeline with and without the weights, and compare.

    The pipeline is OUT/train.cfg, with any overrides. The scores go to OUT/evaluation.json.
    """
    with exit_on_error():
        load_spacy(ctx, folder / "train.cfg", code_paths, gpu_id)
        from ..checkpoint.folder import EVALUATION
        from ..evaluation.comparison import EvaluationOptions, compare_weights
        from ..reporting.console import ConsoleFormatter

        import_user_code(code_paths)
        options = EvaluationOptions(
            folder=folder,
            train=train,
            dev=dev,
            checkpoints=checkpoints or [],
            seeds=seeds,
            steps=steps,
            overrides=parsed_overrides(ctx),
            gpu_id=gpu_id,
        )
        formatter = ConsoleFormatter(lambda line: print_message(line.text, line.kind))
        evaluation = compare_weights(options, formatter.report)
        _print_table(evaluation)
        _print_verdict(evaluation, folder)
        print_message(f"Wrote {folder / EVALUATION}")


def _print_table(evaluation: Evaluation) -> None:
    results = evaluation["results"]
    header = ["Weights", *results[BASELINE]["scores"]]
    rows = [[name, *map(_format_stats, result["scores"].values())] for name, result in results.items()]
    aligns: list[Literal["l", "r"]] = ["l" if column == 0 else "r" for column in range(len(header))]
    print_message(table(rows, header, divider=True, aligns=aligns, max_col=200))
    seeds = evaluation["seeds"]
    spread = f": the mean and standard deviation of {seeds} seeds" if seeds > 1 else ""
    print_message(f"After {evaluation['steps']:,} steps{spread}. The score is weighted by training.score_weights.")


def _format_stats(stats: MetricStats) -> str:
    deviation = "" if stats["deviation"] is None else f" ± {stats['deviation']:.2f}"
    return f"{stats['mean']:.2f}{deviation}"


def _print_verdict(evaluation: Evaluation, folder: Path) -> None:
    best = evaluation["best"]
    gain = evaluation["gain"]
    outcome = verdict(evaluation)
    print_message(
        f"Best checkpoint: {best}, at {gain:+.2f} points against no pretraining. {_VERDICTS[outcome]}",
        "good" if outcome is Verdict.HELPED else "warn",
    )
    if gain > 0:
        # --checkpoint may name a file outside the folder.
        weights = folder / best if (folder / best).exists() else best
        print_message(f"To start from it, give spacy train --paths.init_tok2vec {command_line(weights)}")
