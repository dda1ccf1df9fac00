"""The command line. Each command parses, calls the library, and prints."""

from typing import Annotated

import typer

from .. import __version__
from . import cache, check, evaluate, init, prepare, report, train
from .parsing import Command, TakesOverrides, TrainByDefault

app = typer.Typer(
    cls=TrainByDefault,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function, kind, summary in (
    (train.train, TakesOverrides, "Pretrain. This is the default command."),
    (init.init, Command, "Write a config with the best recipe that we know."),
    (prepare.prepare, TakesOverrides, "Tokenise the corpus into the cache, and describe it."),
    (evaluate.evaluate, TakesOverrides, "Did it help, and which weights are best?"),
    (check.check, TakesOverrides, "Will these weights load into this pipeline?"),
    (report.report, Command, "Plot runs on one offline page."),
    (cache.cache, Command, "Show where the cache is and how large, or clear it."),
):
    app.command(cls=kind, short_help=summary, no_args_is_help=function is not cache.cache)(function)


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
