"""The stage after the student's, in which the pipeline learns the labels that were held out to choose by."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spacy.training import Example

from ....annotation.store import AnnotatedCorpus
from ....stages import StageContext, StageOutput
from ....utils.files import digest
from ..identity import identity_key
from ..inputs import Inputs
from ..labels import Labels
from ..packaging import rebuild_student
from ..results import Fit
from ..student import Student
from ..task import Hyperparameters, PipelineTask
from .training import pack_weights, run_setup, unpack_weights

# The labels are half of what it trains on, and are seen this many times, within a share of the student's words.
_PASSES = 12
_COPIES = 6
_MAX_SHARE = 0.1
_RATE_FACTOR = 0.3
# Where the teacher has learned the held-out labels too, its new annotations are learned for longer.
_REANNOTATED_SHARE = 0.5
_REANNOTATED_RATE_FACTOR = 0.7


def share_of_students_time(annotated: AnnotatedCorpus | None) -> float:
    """What is left to the student."""
    return 1 / (1 + (_REANNOTATED_SHARE if annotated and annotated.has_final_cats else _MAX_SHARE))


def last_fit(
    inputs: Inputs,
    student: Student,
    sample: Sequence[Example],
    start: Fit,
    annotated: AnnotatedCorpus | None,
    student_words: int,
    stage: StageContext,
) -> Fit:
    """Its length follows from the `student_words`, and not from the clock. It keeps the scores of `start`."""
    rate = Hyperparameters.choose(inputs, student, has_annotations=bool(annotated)).learn_rate
    if annotated and annotated.has_final_cats:
        labels = _with_held_out(inputs.labels, math.inf)
        annotated, words = annotated.with_final_cats(), _REANNOTATED_SHARE * student_words
        changes = {"learn_rate": _REANNOTATED_RATE_FACTOR * rate}
    else:
        mixed = 2 if annotated else 1
        labels = _with_held_out(inputs.labels, _MAX_SHARE * student_words / mixed)
        annotated = annotated and annotated.first(_COPIES * labels.words)
        words = mixed * labels.words * min(_PASSES, max(1, _MAX_SHARE * student_words / mixed / labels.words))
        changes = {"learn_rate": _RATE_FACTOR * rate, "label_share": 0.5}
    settings = stage.training_settings(words=words, epochs=math.ceil(words))
    settings = settings.with_run(max_minutes=None, student=settings.run.student.model_copy(update=changes))
    identity = replace(inputs.identity, stages={})

    def train(folder: Path) -> StageOutput:
        copy = rebuild_student(student, start, sample, inputs.labels, inputs.settings, for_training=True)
        own = replace(inputs, labels=labels, settings=settings, runtime=stage.quiet_runtime, identity=identity)
        state = stage.train(PipelineTask(own, copy, annotated), settings, folder)
        return StageOutput(content=pack_weights(copy), words=state.words, seconds=state.seconds)

    weights = digest(*(array.tobytes() for array in start.values.values()))
    output = stage.cached([identity_key(identity), weights, words, *run_setup(inputs)], settings.run.workers, train)
    stage.finish(f"Trained on {output.words:,} more words, with the {len(inputs.labels.valid):,} held-out texts")
    weights_file, values = unpack_weights(output.content)
    return replace(start, weights_file=weights_file, values=values)


def _with_held_out(labels: Labels, max_words: float) -> Labels:
    """All the held-out texts, and as many of the others as fit, but no fewer than those."""
    held_out_words = sum(map(len, labels.valid))
    count = max(len(labels.valid), len(labels.train) * min(1.0, (max_words - held_out_words) / labels.words))
    others = labels.train if count >= len(labels.train) else random.Random(0).sample(labels.train, int(count))
    return replace(labels, train=others + labels.valid, valid=[], valid_source=None)
