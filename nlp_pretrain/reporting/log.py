"""The Python interface's observer. It logs to `nlp_pretrain`, which is silent unless the caller sets logging up."""

import logging
import sys

from ..events import Event, Notice, RunAborted, RunWarning
from .printing import print_message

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
