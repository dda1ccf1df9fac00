"""What is predicted for a masked token: the targets, the head's shape and the loss."""

from . import characters, vectors
from .base import Objective, Score, Targets

__all__ = ["Objective", "Score", "Targets", "characters", "vectors"]
