"""The Python interface's reporter: the `nlp_pretrain` logger, silent unless the caller sets logging up."""

import logging
import sys

from ..events import Event, Notice, RunAborted, RunWarning
from .printing import say

logger = logging.getLogger("nlp_pretrain")
logger.addHandler(logging.NullHandler())


def log_event(event: Event) -> None:
    if isinstance(event, RunWarning):
        logger.warning(event.text)
    elif isinstance(event, Notice):
        logger.info(event.text)
    elif isinstance(event, RunAborted):
        # No error will be raised, so this is the caller's only word of it.
        say(event.text, "fail", sys.stderr)
