"""`nlp-pretrain check WEIGHTS CONFIG`."""

from pathlib import Path
from typing import Annotated

import typer

from ..reporting.printing import print_message
from .common import CodeOption, exit_on_error, load_spacy, parsed_overrides


def check(
    ctx: typer.Context,
    weights: Annotated[Path, typer.Argument(metavar="WEIGHTS", help="A weights file, such as out/model-best.bin.")],
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A spaCy config, or - for standard input.")],
    code_paths: CodeOption = None,
) -> None:
    """\b
    Example:
      nlp-pretrain check out/model-best.bin out/train.cfg

    Say whether weights fit a config, and whether spacy train would use them. The exit status is 2 if they don't fit.
    """
    with exit_on_error():
        load_spacy(ctx, config, code_paths)
        from ..commands.check import check

        compatibility = check(weights, config, parsed_overrides(ctx), code_paths or [])
        print_message(f"{weights} fits {compatibility.section}", "good")
        for warning in compatibility.warnings:
            print_message(warning, "warn")
