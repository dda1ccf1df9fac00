"""What the commands share: options, overrides, signals and errors."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Annotated, Any

import typer

from ..distributed.environment import is_under_torchrun
from ..errors import Interrupted, PretrainError
from ..reporting.printing import command_line, print_message
from ..utils.signals import set_stop_handler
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
EncodingOption = Annotated[
    str | None, typer.Option("--run.encoding", metavar="NAME", help="The files' encoding, if it is not Unicode.")
]
TextFieldOption = Annotated[
    str | None,
    typer.Option(
        "--run.text_field", "--run.text-field", metavar="NAME", help="The key or column with the text.  [default: text]"
    ),
]
LabelFieldOption = Annotated[
    str | None,
    typer.Option(
        "--run.label_field",
        "--run.label-field",
        metavar="NAME",
        help="The key or column with the labels.  [default: label]",
    ),
]
LabelsOption = Annotated[
    str | None,
    typer.Option(
        metavar="A,B",
        help="The labels' names in order, or a file of them: for numbered labels, or for a teacher to look for.",
    ),
]
GpuOption = Annotated[int, typer.Option("--gpu-id", "-g", metavar="N", help="The GPU to use, or -1 for the CPU.")]


def load_spacy(
    ctx: typer.Context, config: str | Path | None, code_paths: list[Path] | None, gpu_id: int | None = None
) -> None:
    """Import spaCy, without torch where the run can't need it. Call it before importing the rest of the library."""
    import_spacy(config, ctx.meta.get(OVERRIDES, []), may_use_torch=bool(code_paths) or gpu_id not in (None, -1))


def parsed_overrides(ctx: typer.Context) -> dict[str, Any]:
    from ..config.overrides import parse_overrides

    return parse_overrides(ctx.meta[OVERRIDES])


@contextmanager
def exit_on_error(*, is_resumable: bool = False) -> Iterator[None]:
    """Turn stop signals and our errors into a message and an exit status."""
    set_stop_handler(partial(_exit_immediately, is_resumable))
    try:
        yield
    except Interrupted as interruption:
        # Under torchrun, our arguments are only a part of the user's command.
        ending = "." if is_under_torchrun() else f":\n{command_line('nlp-pretrain', *sys.argv[1:])}"
        if not interruption.is_duplicate:
            print_message(f"{interruption}\nTo continue, run the same command again{ending}", "warn")
        raise typer.Exit(interruption.exit_status) from None
    except PretrainError as error:
        if not error.is_duplicate:
            print_message(str(error), "fail", sys.stderr)
        raise typer.Exit(error.exit_status) from None


def _exit_immediately(is_resumable: bool, signal_number: int, frame: FrameType | None) -> None:
    """For a signal outside training, or a second one. Our files survive this as they survive a crash."""
    advice = b" Run the same command again to continue from the last save, if there is one." if is_resumable else b""
    # The signal may have interrupted a write to sys.stderr, whose buffer is not reentrant.
    with suppress(OSError):
        os.write(2, b"\nStopped." + advice + b"\n")
    os._exit(128 + signal_number)
