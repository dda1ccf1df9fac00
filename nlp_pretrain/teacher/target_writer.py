"""How much of which corpus the teacher reads, and the reading itself."""

import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.corpus import Corpus, Part
from ..errors import InputError
from ..events import Emit, Notice, RunWarning, TeacherFinished, TeacherProgress
from ..objectives.teacher import TeacherSettings
from ..utils.files import format_size
from .projection import Projection
from .target_cache import CHUNK_WORDS, TargetCache

if TYPE_CHECKING:
    from .encoder import Encoder

_PROJECTION = "projection.npz"
_SAMPLE_CHUNKS = 2
# Of the training words read, the share that `run.valid` and `run.test` each get.
_SCORING_SHARE = 0.02
# Cached chunks only need checking, so they get this long even if the time is up.
_CACHE_SECONDS = 2
_FAR_SHORT = 3


@dataclass(frozen=True)
class ReadLimits:
    """`seconds` also counts what the cached chunks once took, so a second run leaves its time to the student."""

    words: float = math.inf
    seconds: float = math.inf
    # By `time.perf_counter`.
    deadline: float = math.inf


def cache_key(settings: TeacherSettings, encoder: "Encoder", corpus: Corpus) -> list[Any]:
    """The projection is fitted to the training corpora, so the targets depend on them all."""
    corpora = [part.provenance.tokens for part in corpus.train]
    return [encoder.fingerprint, settings.width, settings.precision, CHUNK_WORDS, corpora]


class TargetWriter:
    """Fills `folder`, which the caller holds."""

    def __init__(self, settings: TeacherSettings, encoder: "Encoder", corpus: Corpus, folder: Path, emit: Emit) -> None:
        self._settings, self._encoder, self._corpus, self._folder, self._emit = settings, encoder, corpus, folder, emit
        self._target_caches = {part: TargetCache(part, folder, settings.width) for part in corpus.parts}
        self._train = [self._target_caches[part] for part in corpus.train]
        self._corpus_words = sum(len(part.tokens) for part in corpus.train)
        # The states that the projection was fitted to, until their turn comes.
        self._sample: dict[tuple[TargetCache, int], tuple[Any, float]] = {}
        self._is_calibrated, self._allowance = False, ReadLimits()
        self._seconds, self._new_words, self._planned_words = 0.0, 0, 0.0
        self._projection = Projection.read(folder / _PROJECTION) or self._fit_projection()
        self._fingerprint = self._projection.fingerprint

    def run(self, allowance: ReadLimits, previous_words: Mapping[str, int]) -> dict[Part, TargetCache]:
        """A run that is continued gets the words that it had before, whatever the allowance now is."""
        quotas = [previous_words.get(lesson.part.name, 0) for lesson in self._train]
        self._allowance = ReadLimits(sum(quotas)) if all(quotas) else allowance
        if all(quotas):
            for lesson, words in zip(self._train, quotas, strict=True):
                self._advance_to(lesson, words)
            self._warn_if_far_short(allowance)
        else:
            self._advance_within_allowance()
        cached = self._words - self._new_words
        for part in self._corpus.parts[len(self._train) :]:
            self._advance_to(self._target_caches[part], _SCORING_SHARE * self._words)
        for lesson in self._target_caches.values():
            lesson.map()
        self._emit(TeacherFinished(self._words, self._corpus_words, cached))
        return self._target_caches

    @property
    def _words(self) -> int:
        return sum(lesson.words for lesson in self._train)

    def _warn_if_far_short(self, allowance: ReadLimits) -> None:
        """As when a short trial's folder is used again for the real run."""
        possible = min(allowance.words, self._corpus_words, self._words * allowance.seconds / max(self._seconds, 1e-6))
        if possible > _FAR_SHORT * self._words:
            kept = f"This run continues one whose teacher read only {self._words:,} words, and keeps to those."
            self._emit(RunWarning(f"{kept}\nTo let it read further, use a new folder or add --overwrite."))

    def _advance_within_allowance(self) -> None:
        """Take turns among the corpora, in the shares that training will use."""
        weights = self._corpus.weights or [len(part.tokens) for part in self._corpus.train]
        going, allowance = dict(zip(self._train, weights, strict=True)), self._allowance
        end = max(allowance.deadline, time.perf_counter() + _CACHE_SECONDS)
        while going:
            lesson, now = min(going, key=lambda each: each.words / going[each]), time.perf_counter()
            is_over = self._words >= allowance.words or now >= end
            may_read = not lesson.words or (self._seconds < allowance.seconds and now < allowance.deadline)
            is_done = lesson.words == len(lesson.part.tokens) or (lesson.words and is_over)
            if is_done or not self._advance(lesson, may_read):
                del going[lesson]

    def _advance_to(self, lesson: TargetCache, words: float) -> None:
        while lesson.words < min(words, len(lesson.part.tokens)):
            self._advance(lesson, may_read=True)

    def _advance(self, lesson: TargetCache, may_read: bool) -> bool:
        """Add a chunk to the lesson, from the cache if it is there."""
        chunk = lesson.chunks
        seconds = lesson.seconds_if_kept(chunk, self._fingerprint)
        if seconds is None:
            if not may_read:
                return False
            sampled = self._sample.pop((lesson, chunk), None)
            states, seconds = sampled or self._read(lesson, chunk)
            if not self._new_words:
                self._announce(len(states) / max(seconds, 1e-6))
            lesson.keep(chunk, self._fingerprint, self._projection.targets(states), seconds)
            self._new_words += len(states)
        lesson.chunks += 1
        self._seconds += seconds
        if self._new_words:
            self._emit(TeacherProgress(self._words, min(1.0, self._words / self._planned_words)))
        return True

    def _read(self, lesson: TargetCache, chunk: int) -> tuple[Any, float]:
        lexicon = self._corpus.lexicon
        if not self._is_calibrated:
            self._encoder.calibrate([passage for each in self._train for passage in each.passages(0, lexicon)[:16]])
            self._is_calibrated = True
        began = time.perf_counter()
        return self._encoder.states(lesson.passages(chunk, lexicon)), time.perf_counter() - began

    def _fit_projection(self) -> Projection:
        for lesson in self._train:
            available = math.ceil(len(lesson.part.tokens) / CHUNK_WORDS)
            for chunk in range(min(available, math.ceil(_SAMPLE_CHUNKS / len(self._train)))):
                self._sample[lesson, chunk] = self._read(lesson, chunk)
        projection = Projection.fit(
            np.concatenate([states for states, _ in self._sample.values()]), self._settings.width
        )
        projection.write(self._folder / _PROJECTION)
        return projection

    def _announce(self, rate: float) -> None:
        """Say what the reading will cost, now that its speed is known, and refuse what the disk can't hold."""
        allowance = self._allowance
        seconds = max(0.0, min(allowance.seconds - self._seconds, allowance.deadline - time.perf_counter()))
        in_time = self._words + max(CHUNK_WORDS, rate * seconds)
        words = self._planned_words = min(self._corpus_words, allowance.words, in_time)
        size, encoder = words * self._settings.width, self._encoder
        free = shutil.disk_usage(self._folder).free + sum(lesson.bytes_on_disk for lesson in self._train)
        if size > free:
            raise InputError(
                f"The teacher's targets need {format_size(size)}, and {self._folder.parent} has {format_size(free)}.\n"
                "Lower the teacher's max_words, set --run.max_minutes, or choose another --run.cache_dir."
            )
        how = f"layer {encoder.layer} of {encoder.depth}, in {encoder.precision}, at {rate:,.0f} words a second"
        cost = f"{max(0, words - self._words) / rate / 60:,.1f} minutes and {format_size(size)} of cache"
        self._emit(Notice(f"Teacher: {how}. About {words:,.0f} words will take {cost}"))
