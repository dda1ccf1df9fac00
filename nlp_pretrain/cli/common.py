"""What the commands share: options, overrides, signals and errors."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Annotated, Any

import typer

from ..errors import Interrupted, PretrainError
from ..reporting.printing import command_line, say
from .parsing import OVERRIDES
from .startup import import_spacy

ConfigArgument = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A spaCy config with a [pretraining] block, or - for standard input.")
]
CodeOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--code-path", "--code", "-c", metavar="FILE", help="A Python file with registered functions. May be repeated."
    ),
]
GpuOption = Annotated[int, typer.Option("--gpu-id", "-g", metavar="N", help="The GPU to use, or -1 for the CPU.")]


def load_spacy(
    ctx: typer.Context, config: str | Path | None, code_paths: list[Path] | None, gpu_id: int | None = None
) -> None:
    """Call it before importing the library. That is done inside commands, so that --help doesn't wait for spaCy."""
    import_spacy(config, ctx.meta.get(OVERRIDES, []), may_use_torch=bool(code_paths) or gpu_id not in (None, -1))


def overrides_of(ctx: typer.Context) -> dict[str, Any]:
    from ..config.overrides import parse_overrides

    return parse_overrides(ctx.meta[OVERRIDES])


def import_all(code_paths: list[Path] | None) -> None:
    from ..config.functions import import_code

    for path in code_paths or []:
        import_code(path)


@contextmanager
def running(is_resumable: bool = True) -> Iterator[None]:
    """Around a command's work: turns signals and our errors into a message and an exit status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, partial(_stop_at_once, is_resumable))
    try:
        yield
    except Interrupted as stop:
        command = command_line("nlp-pretrain", *sys.argv[1:])
        # Under torchrun, the command that the user gave is not ours to know.
        again = "." if "TORCHELASTIC_RUN_ID" in os.environ else f":\n{command}"
        if not stop.is_echo:
            say(f"{stop}\nTo continue, run the same command again{again}", "warn")
        raise typer.Exit(stop.exit_status) from None
    except PretrainError as error:
        if not error.is_echo:
            say(str(error), "fail", sys.stderr)
        raise typer.Exit(error.exit_status) from None


def _stop_at_once(is_resumable: bool, number: int, frame: FrameType | None) -> None:
    """For a signal before training begins, or a second one. Every file is safe against this, as against a crash."""
    advice = b" Run the same command again to continue from the last save, if there is one."
    with suppress(OSError):
        os.write(2, b"\nStopped." + advice * is_resumable + b"\n")
    os._exit(128 + number)
