"""Scoring predictions against labels, with standard errors. A pipeline run and `evaluate` both use it."""

from .coverage import Coverage, Findings, LabelChange, LabelChanges, label_changes, labels_of, lost_labels
from .errors import Errors
from .estimate import SCORE, Estimate, LabelErrors, Scores, jackknife_error
from .scorer import VERSION, Scorer

__all__ = [
    "SCORE",
    "VERSION",
    "Coverage",
    "Errors",
    "Estimate",
    "Findings",
    "LabelChange",
    "LabelChanges",
    "LabelErrors",
    "Scorer",
    "Scores",
    "jackknife_error",
    "label_changes",
    "labels_of",
    "lost_labels",
]
