"""`nlp-pretrain evaluate OUT --train T --dev D`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from ..reporting.printing import command_line, say
from .common import CodeOption, GpuOption, import_all, load_spacy, overrides_of, running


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
    with running(is_resumable=False):
        load_spacy(ctx, folder / "train.cfg", code_paths, gpu_id)
        from ..evaluation import lift
        from ..reporting.console import ConsoleFormatter

        import_all(code_paths)
        request = lift.Request(folder, train, dev, checkpoints or [], seeds, steps, overrides_of(ctx), gpu_id)
        result = lift.evaluate(request, ConsoleFormatter(lambda line: say(line.text, line.kind), []).report)
        say("\n".join(_table(result)))
        say(*_verdict(result))
        weights = folder / result["best"] if (folder / result["best"]).exists() else result["best"]
        if result["gain"] > 0:
            say(f"To start from it, give spacy train --paths.init_tok2vec {command_line(weights)}")
        say(f"Wrote {folder / lift.EVALUATION}")


def _table(result: dict[str, Any]) -> Iterator[str]:
    from wasabi import table

    rows = [[name, *map(_cell, each["scores"].values())] for name, each in result["results"].items()]
    header = ["Weights", *result["results"]["none"]["scores"]]
    yield table(rows, header, divider=True, aligns=["l", *"r" * (len(header) - 1)], max_col=200)
    spread = f": the mean and standard deviation of {result['seeds']} seeds" if result["seeds"] > 1 else ""
    yield f"After {result['steps']:,} steps{spread}. The score is weighted by training.score_weights."


def _cell(score: dict[str, Any]) -> str:
    return f"{score['mean']:.2f}" + ("" if score["deviation"] is None else f" ± {score['deviation']:.2f}")


def _verdict(result: dict[str, Any]) -> tuple[str, str]:
    best, gain = result["best"], result["gain"]
    said = f"Best checkpoint: {best}, at {gain:+.2f} points against no pretraining."
    if result["seeds"] == 1:
        return f"{said} One seed can't tell that from chance.", "warn"
    deviations = [result["results"][name]["scores"]["score"]["deviation"] for name in ("none", best)]
    standard_error = (sum(each**2 for each in deviations) / result["seeds"]) ** 0.5
    if abs(gain) <= 2 * standard_error:
        return f"{said} That is within the seeds' spread.", "warn"
    return (f"{said} Pretraining helped.", "good") if gain > 0 else (f"{said} Pretraining did not help.", "warn")
