"""The command line. Each command parses its arguments, calls the library, and prints.

Commands import the library inside their functions, so that `--help` doesn't wait for spaCy.
"""

from typing import Annotated

import typer

from .. import __version__
from . import apply, cache, check, convert, evaluate, init, prepare, report, suggest, train
from .parsing import Command, CommandWithOverrides, DefaultCommandGroup

app = typer.Typer(
    cls=DefaultCommandGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function, command_class, short_help in (
    (train.train, CommandWithOverrides, "Run a config. This is the default command."),
    (init.init, Command, "Write a config with the best recipe that we know."),
    (apply.apply, CommandWithOverrides, "Annotate texts with a model, many times as fast as spaCy."),
    (suggest.suggest, CommandWithOverrides, "What should I label next, and which labels are wrong?"),
    (convert.convert, Command, "Show how labels are read, and write them in another form."),
    (prepare.prepare, CommandWithOverrides, "Tokenise the corpus into the cache, and describe it."),
    (evaluate.evaluate, CommandWithOverrides, "Did it help, and which weights are best?"),
    (check.check, CommandWithOverrides, "Will these weights load into this pipeline?"),
    (report.report, Command, "Plot runs on one offline page."),
    (cache.cache, Command, "Show where the cache is and how large, or clear it."),
):
    app.command(cls=command_class, short_help=short_help, no_args_is_help=function is not cache.cache)(function)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"nlp-pretrain {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="nlp-pretrain")
