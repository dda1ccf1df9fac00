"""`nlp-pretrain report OUT [OUT ...]`."""

from pathlib import Path
from typing import Annotated

import typer

from ..reporting.printing import print_message
from .common import exit_on_error


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="OUT", help="The folders of the runs to plot together.")],
) -> None:
    """\b
    Example:
      nlp-pretrain report out

    Plot one or more runs in report.html, in the first folder.
    """
    with exit_on_error():
        from ..reporting.page import write_report

        print_message(f"Wrote {write_report(folders)}", "good")
