"""The stages that come before a task's own training. Each is cached, resumes, and has a share of the budget."""

from .context import StageContext, StageOutput
from .runner import Stage, StageRunner

__all__ = ["Stage", "StageContext", "StageOutput", "StageRunner"]
