"""`span._.score`: the probability that a predicted span is right. It is None for a span that no model has scored."""

from typing import Any

from spacy.tokens import Doc, Span

# The key in a component's `cfg` of the slope and the shift that calibrate its spans' scores.
CALIBRATION = "score_calibration"
# How spaCy marks an extension's key in `user_data`.
_EXTENSION = "._."
_NAME = "score"


def register_score() -> None:
    """A user's own extension of that name is kept, and sees the same values."""
    if not Span.has_extension(_NAME):
        Span.set_extension(_NAME, getter=score_of, setter=_set_own_score)


def set_score(doc: Doc, start: int, end: int, label: str, score: float | None) -> None:
    """By character offsets. spaCy's own key lacks the label, and two spans may differ in that alone."""
    data: Any = doc.user_data
    data[_EXTENSION, _NAME, start, end] = data[_EXTENSION, f"{_NAME}:{label}", start, end] = score


def score_at(doc: Doc, start: int, end: int, label: str) -> float | None:
    data: Any = doc.user_data
    score: float | None = data.get((_EXTENSION, f"{_NAME}:{label}", start, end))
    return score


def score_of(span: Span) -> float | None:
    return score_at(span.doc, span.start_char, span.end_char, span.label_)


def is_score_key(key: object) -> bool:
    return isinstance(key, tuple) and key[:1] == (_EXTENSION,) and str(key[1]).partition(":")[0] == _NAME


def _set_own_score(span: Span, score: float | None) -> None:
    set_score(span.doc, span.start_char, span.end_char, span.label_, score)
