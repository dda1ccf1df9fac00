"""The Python interface's reporter: the `nlp_pretrain` logger, silent unless the caller sets logging up."""

import logging

from ..notices import Caution, Event, Notice

logger = logging.getLogger("nlp_pretrain")
logger.addHandler(logging.NullHandler())


def log_event(event: Event) -> None:
    if isinstance(event, Caution):
        logger.warning(event.text)
    elif isinstance(event, Notice):
        logger.info(event.text)
