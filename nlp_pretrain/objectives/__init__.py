"""What is predicted for a token: the targets, the head's shape and the loss."""

from . import characters, code_points, mix, teacher, vectors, words
from .base import Material, Objective, Score, Targets

__all__ = [
    "Material",
    "Objective",
    "Score",
    "Targets",
    "characters",
    "code_points",
    "mix",
    "teacher",
    "vectors",
    "words",
]
