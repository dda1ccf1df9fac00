"""What is predicted for a token: the targets, the head's shape and the loss."""

from . import characters, code_points, contexts, mix, teacher, vectors, words
from .base import Material, Objective, Patch, Score, Targets

__all__ = ["Material", "Objective", "Patch", "Score", "Targets"]
# Importing them registers them.
__all__ += ["characters", "code_points", "contexts", "mix", "teacher", "vectors", "words"]
