"""Calibrating a pipeline's scores, on its predictions of texts that it has not learned."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from spacy.pipeline import EntityRecognizer, MultiLabel_TextCategorizer, SpanCategorizer, TextCategorizer
from spacy.tokens import Doc, Span
from spacy.training import Example
from thinc.api import Model

from ...annotation.scores import CALIBRATION, score_of
from ...scoring.calibration import Calibration, fit_platt, fit_temperature, logit, slope_for_accuracy
from ...teachers.base import Accuracy
from .student import Student

# The deviation of log(slope), and the slope. A classifier on a few labels may be off by a factor of several.
_Prior = tuple[float, float]
_TEMPERATURE: _Prior = (0.7, 1.0)
_CLOSE_AGREEMENT = 0.8
# The deviations of the slope and the shift.
_MULTILABEL = (0.3, 0.7)
# A model that is trained on hard labels is far too sure of its spans.
_SPAN_PRIOR = Calibration(0.5, 0.0)
_SPAN_DEVIATIONS = (0.3, 1.0)
# A span that the annotations agree with is still wrong where they are.
_FROM_AGREEMENT = (0.7, -0.3)
_FROM_AGREEMENT_DEVIATIONS = (0.1, 0.5)


def fit_calibrations(
    student: Student,
    labelled: Sequence[Example],
    annotated: Callable[[], Sequence[Example]],
    accuracies: Mapping[str, Accuracy],
) -> dict[str, Calibration]:
    """By component. The examples have the student's predictions, and a person's labels or a model's annotations.

    `accuracies` are those of the teacher that made the annotations.
    """
    found = {}
    for name in student.roles.trained:
        pipe = student.nlp.get_pipe(name)
        if isinstance(pipe, TextCategorizer) and _output_layer(pipe.model):
            prior = _temperature_prior(pipe, annotated(), accuracies[name]) if name in accuracies else None
            found[name] = _fit_categories(pipe, labelled, prior, keeps_threshold=name not in student.tunable)
        elif isinstance(pipe, EntityRecognizer | SpanCategorizer):
            found[name] = _fit_spans(pipe, labelled, annotated())
    return found


def calibrate(student: Student, calibrations: Mapping[str, Calibration]) -> None:
    """A classifier's goes into its weights and its threshold, and another component's into its settings."""
    for name, calibration in calibrations.items():
        pipe: Any = student.nlp.get_pipe(name)
        if not isinstance(pipe, TextCategorizer):
            pipe.cfg[CALIBRATION] = list(calibration)
        elif layer := _output_layer(pipe.model):
            weights, bias = layer.get_param("W"), layer.get_param("b")
            weights *= calibration.slope
            bias[...] = bias * calibration.slope + calibration.shift
            if name in student.tunable:
                pipe.cfg["threshold"] = round(float(calibration.apply(pipe.cfg["threshold"])), 6)


def _output_layer(model: Model) -> Any:
    """The layer whose outputs are the logits, if a softmax or a logistic is all that follows it."""
    *_, before, last = [None, *_in_order(model)]
    if last.name == "softmax":
        return last
    has_logits = before and {"W", "b"} <= set(before.param_names) and before.name in ("linear", "sparse_linear")
    return before if has_logits and last.name in ("logistic", "softmax_activation") else None


def _in_order(model: Model) -> Iterator[Any]:
    if model.layers and (">>" in model.name or model.name.startswith(("resizable", "with_cpu"))):
        for layer in model.layers:
            yield from _in_order(layer)
    else:
        yield model


def _temperature_prior(pipe: TextCategorizer, annotated: Sequence[Example], teacher: Accuracy) -> _Prior | None:
    """A close copy of the teacher is as accurate as that, which was measured on far more texts than are held out."""
    scores, truth = _scores_and_truth(pipe, annotated)
    is_known = np.isfinite(scores).all(axis=1) & np.isfinite(truth).all(axis=1)
    if not is_known.any() or (scores.argmax(axis=1) == truth.argmax(axis=1))[is_known].mean() < _CLOSE_AGREEMENT:
        return None
    # The standard error of an accuracy, as a change in log(slope).
    return float(np.hypot(1.2 / teacher.texts**0.5, 0.05)), slope_for_accuracy(scores[is_known], teacher.value)


def _scores_and_truth(pipe: TextCategorizer, examples: Sequence[Example]) -> tuple[Any, Any]:
    scores, truth = (
        np.array([[doc.cats.get(label, np.nan) for label in pipe.labels] for doc in docs]).reshape(-1, len(pipe.labels))
        for docs in ([each.predicted for each in examples], [each.reference for each in examples])
    )
    return scores, truth


def _fit_categories(
    pipe: TextCategorizer, examples: Sequence[Example], prior: _Prior | None, *, keeps_threshold: bool
) -> Calibration:
    scores, truth = _scores_and_truth(pipe, examples)
    is_known = np.isfinite(scores) & np.isfinite(truth)
    if not isinstance(pipe, MultiLabel_TextCategorizer):
        usable = (is_known & (truth == 1)).any(axis=1)
        return fit_temperature(scores[usable], np.nan_to_num(truth[usable]).argmax(axis=1), *prior or _TEMPERATURE)
    if not keeps_threshold:
        return fit_platt(logit(scores[is_known]), truth[is_known], Calibration(), _MULTILABEL)
    # The user's own threshold must divide the texts as it did.
    pivot = float(logit(pipe.cfg["threshold"]))
    slope, _ = fit_platt(
        logit(scores[is_known]) - pivot, truth[is_known], Calibration(1, pivot), (_MULTILABEL[0], 1e-6)
    )
    return Calibration(slope, pivot * (1 - slope))


def _fit_spans(pipe: Any, labelled: Sequence[Example], annotated: Sequence[Example]) -> Calibration:
    """The many annotations give the curve's shape, and the few labels its height."""
    prior, deviations = _SPAN_PRIOR, _SPAN_DEVIATIONS
    logits, is_right = _judged_spans(pipe, annotated)
    if len(logits):
        slope, shift = fit_platt(logits, is_right, prior, deviations)
        prior = Calibration(slope * _FROM_AGREEMENT[0], shift + _FROM_AGREEMENT[1])
        deviations = _FROM_AGREEMENT_DEVIATIONS
    return fit_platt(*_judged_spans(pipe, labelled), prior, deviations)


def _judged_spans(pipe: Any, examples: Sequence[Example]) -> tuple[Any, Any]:
    """The logit of each predicted span's score, and whether it is right, where the reference can tell."""
    key = getattr(pipe, "key", None)

    def spans(doc: Doc) -> Sequence[Span]:
        return doc.ents if key is None else doc.spans.get(key, ())

    known = {span.label_ for example in examples for span in spans(example.reference)}
    judged = []
    for example in examples:
        reference = example.reference
        truth = {(span.start_char, span.end_char, span.label_) for span in spans(reference)}
        for span in spans(example.predicted):
            tokens = reference.char_span(span.start_char, span.end_char, alignment_mode="expand") or ()
            is_annotated = all(token.ent_iob for token in tokens) if key is None else key in reference.spans
            if is_annotated and span.label_ in known and (score := score_of(span)) is not None and np.isfinite(score):
                judged.append((score, (span.start_char, span.end_char, span.label_) in truth))
    scores, is_right = np.array(judged).reshape(-1, 2).T
    return logit(scores), is_right
