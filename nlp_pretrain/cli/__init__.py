"""The command line. Each command parses, calls the library, and prints."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .. import __version__
from . import cache, check, evaluate, init, prepare, report, train
from .common import TakesOverrides


class _TrainByDefault(TyperGroup):
    """`nlp-pretrain CONFIG OUT` means `nlp-pretrain train CONFIG OUT`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "--version", "--help"):
            args = ["train", *args]
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """The program's help is mostly that of training, with the other commands after it."""
        default = self.commands["train"]
        default.format_help(type(ctx)(default, info_name=ctx.info_name), formatter)
        self.format_commands(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text("COMMAND --help describes a command, and --version prints the version.")


app = typer.Typer(
    cls=_TrainByDefault,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train", cls=TakesOverrides, no_args_is_help=True, short_help="Pretrain. This is the default command.")(
    train.train
)
app.command("init", no_args_is_help=True)(init.init)
app.command("prepare", cls=TakesOverrides, no_args_is_help=True)(prepare.prepare)
app.command("evaluate", cls=TakesOverrides, no_args_is_help=True)(evaluate.evaluate)
app.command("check", cls=TakesOverrides, no_args_is_help=True)(check.check)
app.command("report", no_args_is_help=True)(report.report)
app.command("cache")(cache.cache)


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
