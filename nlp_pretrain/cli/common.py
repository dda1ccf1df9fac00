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
from typer.core import TyperCommand

from ..errors import Interrupted, PretrainError
from ..reporting.printing import command_line, say
from .startup import import_spacy

ConfigArgument = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A spaCy config with a [pretraining] block, or - for standard input.")
]
CodeOption = Annotated[
    list[Path] | None,
    typer.Option("--code-path", "--code", "-c", help="A Python file with registered functions. May be repeated."),
]
GpuOption = Annotated[int, typer.Option("--gpu-id", "-g", help="The GPU to use, or -1 for the CPU.")]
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
        for name, value, extra in zip(args, args[1:], args[2:], strict=False):
            if (
                name.startswith("--paths.")
                and "=" not in name
                and extra in others
                and Path(extra).suffix == Path(value).suffix != ""
            ):
                ctx.fail(f"{name} takes one value. Put a glob in quotation marks, so that the shell leaves it.")
        return super().parse_args(ctx, others)

    def _short_options(self) -> list[str]:
        return [name for parameter in self.params for name in parameter.opts if name.startswith("-")]


def load_spacy(
    ctx: typer.Context, config: str | Path | None, code_paths: list[Path] | None, gpu_id: int | None = None
) -> None:
    """Call it before importing the library. That is done inside commands, so that --help doesn't wait for spaCy."""
    import_spacy(config, ctx.meta.get(_OVERRIDES, []), may_use_torch=bool(code_paths) or gpu_id not in (None, -1))


def overrides_of(ctx: typer.Context) -> dict[str, Any]:
    from ..config.overrides import parse_overrides

    return parse_overrides(ctx.meta[_OVERRIDES])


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
