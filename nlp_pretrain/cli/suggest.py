"""`nlp-pretrain suggest OUT OUTPUT`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from .common import CodeOption, exit_on_error, load_spacy, parsed_overrides


def suggest(
    ctx: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="A pipeline run's folder.")],
    output: Annotated[
        Path,
        typer.Argument(metavar="OUTPUT", help="A .jsonl, .json, .csv, .tsv, .parquet, .spacy or .conllu to write."),
    ],
    count: Annotated[int, typer.Option("-n", metavar="N", help="How many texts to write.")] = 100,
    texts: Annotated[
        list[str] | None,
        typer.Option("--texts", metavar="TEXTS", help="The texts to choose from.  [default: the run's raw text]"),
    ] = None,
    mistakes: Annotated[
        bool, typer.Option("--mistakes", help="Write the labelled texts that are most likely wrong instead.")
    ] = False,
    tool: Annotated[
        str | None, typer.Option("--format", metavar="TOOL", help="Write what label-studio or doccano imports.")
    ] = None,
    code_paths: CodeOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", "--force", help="Replace OUTPUT if it exists.")] = False,
) -> None:
    """\b
    Example:
      nlp-pretrain suggest out next.csv -n 50

    Write the raw texts that are most worth labelling, each with the pipeline's answer. Correct them, and give the
    file to init as a further --train. Overrides change the run's config, as in --paths.train MOVED.csv.
    """
    with exit_on_error():
        load_spacy(ctx, folder / "config.cfg", code_paths)
        from ..commands.suggest import SuggestOptions, suggest
        from ..labels.output.files import Output
        from ..reporting.console import with_console_lines
        from ..reporting.terminal import Terminal

        options = SuggestOptions(
            folder=folder,
            output=Output(output, tool),
            overwrite=overwrite,
            count=count,
            texts=texts or [],
            mistakes=mistakes,
            overrides=parsed_overrides(ctx),
            code_paths=code_paths or [],
        )
        with closing(Terminal()) as terminal:
            suggest(options, with_console_lines(terminal.report))
