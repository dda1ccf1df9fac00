"""`nlp-pretrain CONFIG OUT`."""

import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..errors import Interrupted, PretrainError

_OVERRIDES = "overrides"


class TakesOverrides(TyperCommand):
    """Sets `--section.key VALUE` aside before the options are parsed, so that it may stand anywhere."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        others: list[str] = []
        overrides: list[str] = []
        awaits_value = False
        for word in args:
            name = word.partition("=")[0]
            is_override = word.startswith("--") and "." in name
            is_value = awaits_value and not word.startswith("--") and word not in self._short_options()
            (overrides if is_override or is_value else others).append(word)
            awaits_value = is_override and name == word
        ctx.meta[_OVERRIDES] = overrides
        return super().parse_args(ctx, others)

    def _short_options(self) -> list[str]:
        return [name for parameter in self.params for name in parameter.opts if name.startswith("-")]


def train(
    ctx: typer.Context,
    config: Annotated[
        str,
        typer.Argument(metavar="CONFIG", help="A spaCy config with a [pretraining] block, or - for standard input."),
    ],
    output_dir: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for weights, logs and saved state.")],
    gpu_id: Annotated[int, typer.Option("--gpu-id", "-g", help="The GPU to use, or -1 for the CPU.")] = -1,
    code_paths: Annotated[
        list[Path] | None,
        typer.Option("--code-path", "--code", "-c", help="A Python file with registered functions. May be repeated."),
    ] = None,
    resume_path: Annotated[
        Path | None,
        typer.Option("--resume-path", "-r", help="A weights file, or a run's folder, to go on from."),
    ] = None,
    epoch_resume: Annotated[
        int | None,
        typer.Option(
            "--epoch-resume",
            "-er",
            help="The epoch to count from, where neither the file's name nor a saved state tells.",
        ),
    ] = None,
    skip_last: Annotated[bool, typer.Option("--skip-last", "-L", help="Write no model-last.bin.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start afresh in a folder that holds another run.")
    ] = False,
) -> None:
    """Pretrain a spaCy pipeline's tok2vec layer on raw text.

    Running the same command again continues an interrupted run. Any setting of the config can be
    overridden as --section.key VALUE:

    \b
        nlp-pretrain config.cfg out --paths.raw_text texts.jsonl --pretraining.max_epochs 5

    nlp-pretrain --version prints the version.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop_at_once)
    # Imported here so that --help doesn't wait for spaCy.
    from ..api import run_job
    from ..config.overrides import parse_overrides
    from ..reporting.console import Console, say
    from ..training.job import Job

    try:
        overrides = parse_overrides(ctx.meta[_OVERRIDES])
        code = code_paths or []
        job = Job(config, output_dir, overrides, code, gpu_id, resume_path, epoch_resume, skip_last, overwrite)
        run_job(job, Console(code).report)
    except Interrupted as stop:
        command = shlex.join(["nlp-pretrain", *sys.argv[1:]])
        say(f"{stop}\nTo continue, run the same command again:\n{command}", "warn")
        raise typer.Exit(stop.exit_status) from None
    except PretrainError as error:
        say(str(error), "fail", sys.stderr)
        raise typer.Exit(error.exit_status) from None


def _stop_at_once(number: int, frame: FrameType | None) -> None:
    """For a signal before training begins, or a second one. Every file is safe against this, as against a crash."""
    with suppress(OSError):
        os.write(2, b"\nStopped. Run the same command again to continue from the last save, if there is one.\n")
    os._exit(128 + number)
