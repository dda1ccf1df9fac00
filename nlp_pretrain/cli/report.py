"""`nlp-pretrain report OUT [OUT ...]`."""

from pathlib import Path
from typing import Annotated

import typer

from ..reporting.printing import say
from .common import running


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="OUT", help="The folders of the runs to plot together.")],
) -> None:
    """Plot one or more runs in report.html, in the first folder."""
    with running(is_resumable=False):
        from ..reporting.page import write_report

        say(f"Wrote {write_report(folders)}", "good")
