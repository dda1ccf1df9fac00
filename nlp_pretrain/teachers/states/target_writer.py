"""Running the teacher over the corpora, within limits on words and time, and writing its targets to the cache."""

import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...data.corpus import Corpus, Part
from ...errors import InputError
from ...events import Emit, Notice, RunWarning, TeacherFinished, TeacherProgress
from ...objectives.teacher import StateSettings
from ...utils import clock
from ...utils.files import format_size
from .projection import Projection
from .target_cache import CHUNK_WORDS, TargetCache

if TYPE_CHECKING:
    from .encoder import Encoder

_PROJECTION_FILE = "projection.npz"
# The projection is fitted to this many chunks, and to at least one of each training corpus.
_PROJECTION_CHUNKS = 2
# `run.valid` and `run.test` each get targets for this fraction of the number of training words.
_EVAL_SHARE = 0.02
# Cached chunks only need verifying, so they get this long even after the deadline.
_VERIFY_SECONDS = 2
# A resumed run warns if its limits would allow this many times the words that it has targets for.
_SHORTFALL_FACTOR = 3


@dataclass(frozen=True, kw_only=True)
class EncodeLimits:
    """How much of the training corpora the teacher may encode."""

    words: float = math.inf
    # It includes the time that cached chunks once took, so that a second run leaves its time to the student.
    seconds: float = math.inf
    # By `clock.now`.
    deadline: float = math.inf


def cache_key(settings: StateSettings, encoder: "Encoder", corpus: Corpus) -> list[Any]:
    """The key of the targets' folder. It covers all training corpora, because the projection is fitted to them."""
    corpora = [part.provenance.token_digest for part in corpus.train]
    return [encoder.fingerprint, encoder.setup, settings.width, settings.precision, CHUNK_WORDS, corpora]


class TargetWriter:
    """Fills a `TargetCache` for each corpus. The caller must hold the lock on `folder`."""

    def __init__(self, settings: StateSettings, encoder: "Encoder", corpus: Corpus, folder: Path, emit: Emit) -> None:
        self._settings = settings
        self._encoder = encoder
        self._corpus = corpus
        self._folder = folder
        self._emit = emit
        self._caches = {part: TargetCache(part, folder, settings.width) for part in corpus.parts}
        self._train_caches = [self._caches[part] for part in corpus.train]
        self._corpus_words = sum(len(part.tokens) for part in corpus.train)
        # The results of `_encode_chunk` that the projection was fitted to, so that no chunk is encoded twice.
        self._encoded: dict[tuple[TargetCache, int], tuple[NDArray[np.float32], float]] = {}
        self._is_calibrated = False
        self._limits = EncodeLimits()
        self._seconds = 0.0
        self._new_words = 0
        self._planned_words = 0.0
        self._projection = Projection.read(folder / _PROJECTION_FILE) or self._fit_projection()
        self._projection_fingerprint = self._projection.fingerprint

    def run(self, limits: EncodeLimits, previous_words: Mapping[str, int]) -> dict[Part, TargetCache]:
        """Encode what the cache lacks. A resumed run gets its `previous_words` of each corpus, whatever the limits."""
        quotas = [previous_words.get(cache.part.name, 0) for cache in self._train_caches]
        if all(quotas):
            self._limits = EncodeLimits(words=sum(quotas))
            for cache, words in zip(self._train_caches, quotas, strict=True):
                self._extend_to(cache, words)
            self._warn_of_shortfall(limits)
        else:
            self._limits = limits
            self._extend_within_limits()
        cached_words = self._words - self._new_words
        for part in self._corpus.parts[len(self._train_caches) :]:
            self._extend_to(self._caches[part], _EVAL_SHARE * self._words)
        for cache in self._caches.values():
            cache.memory_map()
        self._emit(TeacherFinished(self._words, self._corpus_words, cached_words))
        return self._caches

    @property
    def _words(self) -> int:
        """The training words that have targets so far."""
        return sum(cache.words for cache in self._train_caches)

    def _warn_of_shortfall(self, limits: EncodeLimits) -> None:
        """Warn if the limits allow far more words, as when a short trial's folder is reused for the real run."""
        possible = min(limits.words, self._corpus_words, self._words * limits.seconds / max(self._seconds, 1e-6))
        if possible > _SHORTFALL_FACTOR * self._words:
            problem = f"This run continues one whose teacher encoded only {self._words:,} words, and keeps to those."
            self._emit(RunWarning(f"{problem}\nTo encode more, use a new folder or add --overwrite."))

    def _extend_within_limits(self) -> None:
        """Add chunks to the training corpora in proportion to their weights. Each gets at least one."""
        limits = self._limits
        weights = self._corpus.weights or [len(part.tokens) for part in self._corpus.train]
        active = dict(zip(self._train_caches, weights, strict=True))
        verify_deadline = max(limits.deadline, clock.now() + _VERIFY_SECONDS)
        while active:
            cache = min(active, key=lambda each: each.words / active[each])
            now = clock.now()
            is_over_limit = self._words >= limits.words or now >= verify_deadline
            may_encode = not cache.words or (self._seconds < limits.seconds and now < limits.deadline)
            is_done = cache.words == len(cache.part.tokens) or (cache.words and is_over_limit)
            if is_done or not self._add_chunk(cache, may_encode=may_encode):
                del active[cache]

    def _extend_to(self, cache: TargetCache, words: float) -> None:
        while cache.words < min(words, len(cache.part.tokens)):
            self._add_chunk(cache, may_encode=True)

    def _add_chunk(self, cache: TargetCache, *, may_encode: bool) -> bool:
        """Add the next chunk, from disk if it is there, or else by encoding it. Returns whether it was added."""
        chunk = cache.n_chunks
        seconds = cache.verify_chunk(chunk, self._projection_fingerprint)
        if seconds is None:
            if not may_encode:
                return False
            encoded = self._encoded.pop((cache, chunk), None)
            states, seconds = encoded or self._encode_chunk(cache, chunk)
            if not self._new_words:
                self._estimate_cost(words_per_second=len(states) / max(seconds, 1e-6))
            cache.write_chunk(chunk, self._projection_fingerprint, self._projection.targets(states), seconds)
            self._new_words += len(states)
        cache.n_chunks += 1
        self._seconds += seconds
        if self._new_words:
            self._emit(TeacherProgress(self._words, min(1.0, self._words / self._planned_words)))
        return True

    def _encode_chunk(self, cache: TargetCache, chunk: int) -> tuple[NDArray[np.float32], float]:
        """The teacher's hidden states, (n_tokens, hidden_size), and the seconds that they took."""
        lexicon = self._corpus.lexicon
        if not self._is_calibrated:
            sample = [passage for each in self._train_caches for passage in each.passages(0, lexicon)[:16]]
            self._encoder.calibrate(sample)
            self._is_calibrated = True
        started_at = clock.now()
        states = self._encoder.states(cache.passages(chunk, lexicon))
        return states, clock.now() - started_at

    def _fit_projection(self) -> Projection:
        for cache in self._train_caches:
            n_chunks = math.ceil(len(cache.part.tokens) / CHUNK_WORDS)
            for chunk in range(min(n_chunks, math.ceil(_PROJECTION_CHUNKS / len(self._train_caches)))):
                self._encoded[cache, chunk] = self._encode_chunk(cache, chunk)
        sample = np.concatenate([states for states, _ in self._encoded.values()])
        projection = Projection.fit(sample, self._settings.width)
        projection.write(self._folder / _PROJECTION_FILE)
        return projection

    def _estimate_cost(self, words_per_second: float) -> None:
        """Report the time and disk space that encoding will take, and raise if the disk has too little."""
        limits = self._limits
        encoder = self._encoder
        seconds_left = max(0.0, min(limits.seconds - self._seconds, limits.deadline - clock.now()))
        words_in_time = self._words + max(CHUNK_WORDS, words_per_second * seconds_left)
        words = min(self._corpus_words, limits.words, words_in_time)
        self._planned_words = words
        size = words * self._settings.width
        free = shutil.disk_usage(self._folder).free + sum(cache.bytes_on_disk for cache in self._train_caches)
        if size > free:
            raise InputError(
                f"The teacher's targets need {format_size(size)}, and {self._folder.parent} has {format_size(free)}.\n"
                "Lower the teacher's max_words, set --run.max_minutes, or choose another --run.cache_dir."
            )
        minutes = max(0, words - self._words) / words_per_second / 60
        self._emit(
            Notice(
                f"Teacher: layer {encoder.layer} of {encoder.depth}, in {encoder.precision}, "
                f"at {words_per_second:,.0f} words a second. "
                f"About {words:,.0f} words will take {minutes:,.1f} minutes and {format_size(size)} of cache"
            )
        )
