"""`nlp-pretrain CONFIG OUT`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..utils import clock
from .common import CodeOption, ConfigArgument, exit_on_error, load_spacy, parsed_overrides


def train(
    ctx: typer.Context,
    config: ConfigArgument,
    output_dir: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for weights, logs and saved state.")],
    gpu_id: Annotated[
        int | None,
        typer.Option(
            "--gpu-id",
            "-g",
            metavar="N",
            help="The GPU to use, or -1 for the CPU. One worker uses the CPU unless told otherwise. "
            "Several (--run.workers) take a GPU each, from this one on.",
        ),
    ] = None,
    code_paths: CodeOption = None,
    resume_path: Annotated[
        Path | None,
        typer.Option("--resume-path", "-r", metavar="PATH", help="A weights file, or a run's folder, to go on from."),
    ] = None,
    epoch_resume: Annotated[
        int | None,
        typer.Option(
            "--epoch-resume",
            "-er",
            metavar="N",
            help="The epoch to count from, where neither the file's name nor a saved state tells.",
        ),
    ] = None,
    skip_last: Annotated[bool, typer.Option("--skip-last", "-L", help="Write no model-last.bin.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start afresh in a folder that holds another run.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-V", help="Also print each layer's size.")] = False,
) -> None:
    """\b
    Example:
      nlp-pretrain init config.cfg --train labels.csv
      nlp-pretrain config.cfg out --paths.raw_text texts.csv --run.max_minutes 10
      nlp-pretrain apply out/pipeline new.csv answers.csv

    Train a spaCy pipeline from a few labels and raw text, or pretrain its tok2vec layer or its transformer.
    The example leaves a finished pipeline in out/pipeline, and uses it.

    Override any setting of the config with --section.key VALUE. To continue an interrupted run, give the same
    command again.
    """
    started_at = clock.now()
    with exit_on_error(is_resumable=True), clock.excluding_suspensions():
        load_spacy(ctx, config, code_paths, gpu_id)
        from ..config.options import RunOptions
        from ..reporting.terminal import Terminal
        from ..run import run

        options = RunOptions(
            config=config,
            output_dir=output_dir,
            overrides=parsed_overrides(ctx),
            code_paths=code_paths or [],
            gpu_id=gpu_id,
            resume_path=resume_path,
            epoch_resume=epoch_resume,
            skip_last=skip_last,
            overwrite=overwrite,
            started_at=started_at,
        )
        with closing(Terminal(quiet=quiet, verbose=verbose)) as terminal:
            run(options, terminal.report)
