"""`nlp-pretrain check WEIGHTS CONFIG`."""

from pathlib import Path
from typing import Annotated

import typer

from ..reporting.printing import say
from .common import CodeOption, import_all, load_spacy, overrides_of, running


def check(
    ctx: typer.Context,
    weights: Annotated[Path, typer.Argument(metavar="WEIGHTS", help="A weights file, such as out/model-best.bin.")],
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A spaCy config, or - for standard input.")],
    code_paths: CodeOption = None,
) -> None:
    """Say whether weights fit a config, and whether spacy train would use them.

    The exit status is 2 if they don't fit.
    """
    with running(is_resumable=False):
        load_spacy(ctx, config, code_paths)
        from ..evaluation.fit import check_fit

        import_all(code_paths)
        fit = check_fit(weights, config, overrides_of(ctx))
        say(f"{weights} fits {fit.where}", "good")
        for warning in fit.warnings:
            say(warning, "warn")
