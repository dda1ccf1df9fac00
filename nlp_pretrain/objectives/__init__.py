"""What is predicted for a token: the targets, the head's shape and the loss."""

from . import characters, code_points, contexts, mix, teacher, vectors, words
from .base import LossTerm, Objective, Targets, TrainingData

__all__ = ["LossTerm", "Objective", "Targets", "TrainingData"]
# Importing them registers them.
__all__ += ["characters", "code_points", "contexts", "mix", "teacher", "vectors", "words"]
