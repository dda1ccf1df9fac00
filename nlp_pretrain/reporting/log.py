"""The Python interface's observer. It logs to `nlp_pretrain`, which is silent unless the caller sets logging up."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..events import Emit, Event, Notice, RunAborted, RunWarning
from .printing import print_message
from .terminal import Terminal

logger = logging.getLogger("nlp_pretrain")
logger.addHandler(logging.NullHandler())


def log_event(event: Event) -> None:
    if isinstance(event, RunWarning):
        logger.warning(event.text)
    elif isinstance(event, Notice):
        logger.info(event.text)
    elif isinstance(event, RunAborted):
        # The process is about to exit without raising, so the error would otherwise go unseen.
        print_message(event.text, "fail", sys.stderr)


@contextmanager
def observing(progress: bool | None) -> Iterator[Emit]:
    """With `progress`, which is the default in a notebook, it also prints what the command would."""
    if not (_is_in_notebook() if progress is None else progress):
        yield log_event
        return
    with closing(Terminal()) as terminal:

        def observe(event: Event) -> None:
            terminal.report(event)
            if not isinstance(event, RunAborted):
                log_event(event)

        yield observe


def _is_in_notebook() -> bool:
    """Jupyter, Colab and VS Code all run a kernel. IPython in a terminal has none."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")
