"""Predict a transformer's state for every token, masked or not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import get_array_module

from ..data.batch import Batch
from ..data.corpus import Part
from ..data.lexicon import Ids
from ..teacher.lesson import Lesson
from ..teacher.settings import TeacherSettings
from .base import Material, Objective, Score, Targets
from .vectors import cosine_distance


@dataclass(frozen=True)
class Teacher(Objective):
    settings: TeacherSettings

    def output_width(self, vocab: Vocab) -> int:
        return self.settings.width

    def targets(self, material: Material) -> Targets:
        return TeacherTargets(material.lessons, self.settings.width)


@registry.architectures("nlp_pretrain.Teacher.v1")
def create_teacher(
    model: str,
    layer: int | None = None,
    width: int = 256,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto",
    max_words: int | None = None,
    time_share: float = 0.6,
    maxout_pieces: int = 3,
    hidden_size: int = 300,
) -> Teacher:
    return Teacher(maxout_pieces, hidden_size, TeacherSettings(model, layer, width, precision, max_words, time_share))


class TeacherTargets(Targets):
    def __init__(self, lessons: Mapping[Part, Lesson], width: int) -> None:
        self._lessons, self._width = lessons, width
        self._latest: tuple[Batch, Any, Ids] | None = None

    def scored(self, batch: Batch) -> Ids:
        return self._gather(batch)[1]

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> Score:
        truth = get_array_module(outputs).asarray(self._gather(batch)[0][positions]).astype("float32")
        return Score(float(cosine_distance(outputs, truth, scale).sum(dtype="float64")), len(positions))

    def _gather(self, batch: Batch) -> tuple[Any, Ids]:
        """The batch's targets, and which tokens have one. Every shard asks, so the latest are kept."""
        latest = self._latest
        if latest is None or latest[0] is not batch:
            targets = np.zeros((len(batch), self._width), np.int8)
            for span, start in zip(batch.spans, np.cumsum(batch.lengths) - batch.lengths, strict=True):
                lesson = self._lessons[span.part]
                read = lesson.targets[lesson.rows(span)]
                targets[start : start + len(read)] = read
            latest = self._latest = batch, targets, np.flatnonzero(targets.any(axis=1))
        return latest[1:]
