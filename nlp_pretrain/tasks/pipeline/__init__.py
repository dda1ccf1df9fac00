"""Training a whole pipeline, from labels, raw text and a teacher. Start at `stages.py`."""

from .stages import open_task

__all__ = ["open_task"]
