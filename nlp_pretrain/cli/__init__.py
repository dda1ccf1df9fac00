"""The command line. Each command parses, calls the library, and prints."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .. import __version__
from . import train


class _TrainByDefault(TyperGroup):
    """`nlp-pretrain CONFIG OUT` means `nlp-pretrain train CONFIG OUT`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # While training is the only command, its help is the program's.
        if not args or args[0] not in (*self.commands, "--version"):
            args = ["train", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(cls=_TrainByDefault, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("train", cls=train.TakesOverrides, no_args_is_help=True)(train.train)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nlp-pretrain {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="nlp-pretrain")
