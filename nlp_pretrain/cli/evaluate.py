"""`nlp-pretrain evaluate OUT --train T --dev D`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..reporting.evaluation import curve_table, label_tables, results_table, worse_labels_line
from ..reporting.printing import command_line, print_message
from ..reporting.tables import Table
from .common import CodeOption, GpuOption, exit_on_error, load_spacy, parsed_overrides

if TYPE_CHECKING:
    from ..evaluation.results import Evaluation


def evaluate(
    ctx: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="A run's folder.")],
    train: Annotated[
        list[Path], typer.Option(metavar="PATH", help="Labels to train on, in any form. It may be repeated.")
    ],
    dev: Annotated[Path, typer.Option(metavar="PATH", help="Labels to score on, which the run has not seen.")],
    checkpoints: Annotated[
        list[str] | None,
        typer.Option(
            "--checkpoint",
            metavar="NAME",
            help='A weights file, or "all" for those in OUT. May be repeated.  [default: model-best.bin]',
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many times to train from each checkpoint.")] = 3,
    steps: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many steps spaCy trains each time.  [default: 15 epochs, and at least 600]"
        ),
    ] = None,
    curve: Annotated[
        bool, typer.Option("--curve", help="Also score against the number of labels, with and without the run.")
    ] = False,
    vectors: Annotated[
        str | None, typer.Option(metavar="PIPELINE", help="Also compare with this pipeline's static vectors.")
    ] = None,
    gpu_id: GpuOption = -1,
    code_paths: CodeOption = None,
) -> None:
    """\b
    Example:
      nlp-pretrain evaluate out --train labels.csv --dev test.csv

    Did it help? Compare the run's result with what you would otherwise use, such as training on the labels alone.

    The alternatives are trained from OUT/train.cfg, with any overrides. The scores go to OUT/evaluation.json.
    """
    with exit_on_error():
        # Other pipelines may need torch, and "-" is a config that can't be searched for them.
        load_spacy(ctx, "-" if vectors else folder / "config.cfg", code_paths, gpu_id)
        from ..checkpoint.folder import EVALUATION
        from ..commands.evaluate import evaluate
        from ..evaluation.comparison import EvaluationOptions
        from ..reporting.console import ConsoleFormatter

        options = EvaluationOptions(
            folder=folder,
            train=train,
            dev=dev,
            checkpoints=checkpoints or [],
            seeds=seeds,
            steps=steps,
            overrides=parsed_overrides(ctx),
            gpu_id=gpu_id,
            curve=curve,
            vectors=vectors,
            code_paths=code_paths or [],
        )
        formatter = ConsoleFormatter(lambda line: print_message(line.text, line.kind))
        evaluation = evaluate(options, formatter.report)
        _print_evaluation(evaluation, folder)
        print_message(f"Wrote {folder / EVALUATION}")


def _print_evaluation(evaluation: "Evaluation", folder: Path) -> None:
    for table in label_tables(evaluation):
        _print_table(table)
    print_message(worse_labels_line(evaluation))
    _print_table(results_table(evaluation, folder))
    if evaluation["curve"]:
        _print_table(curve_table(evaluation["curve"]))
    print_message("")
    verdict = evaluation["verdict"]
    # They were shown as they arose, but qualify the verdict.
    for warning in evaluation["warnings"]:
        if warning not in verdict["text"]:
            print_message(warning, "warn")
    print_message(verdict["text"], "good" if verdict["outcome"] == "better" else "warn")
    if verdict["use"] == evaluation["best"]:
        # --checkpoint may name a file outside the folder.
        weights = folder / verdict["use"] if (folder / verdict["use"]).exists() else verdict["use"]
        print_message(f"To start from it, give spacy train --paths.init_tok2vec {command_line(weights)}")


def _print_table(table: Table) -> None:
    print_message("\n".join(["", *table.lines(), table.note]).rstrip())
