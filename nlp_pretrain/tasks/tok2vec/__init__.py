"""Pretraining a pipeline's tok2vec layer on raw text. Start at `task.py`."""

from .task import open_task, prepare

__all__ = ["open_task", "prepare"]
