"""`nlp-pretrain report OUT [OUT ...]`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import running


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="OUT...", help="The folders of the runs to plot together.")],
) -> None:
    """Plot one or more runs in report.html, in the first folder."""
    with running():
        from ..reporting.page import write_report
        from ..reporting.terminal import say

        say(f"Wrote {write_report(folders)}", "good")
