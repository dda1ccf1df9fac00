"""The stage in which a teacher reads the tokenised corpus, and leaves a target for each token in the cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...checkpoint.schema import CorpusIdentity
from ...config.cache_kinds import TARGETS_KIND
from ...config.load import Settings
from ...data.cache import Cache
from ...data.corpus import Corpus, Part
from ...data.sampler import Sampler
from ...events import Notice
from ...objectives.teacher import StateSettings, TeacherStates
from ...teachers.states import open_encoder
from ...teachers.states.target_cache import TargetCache
from ...teachers.states.target_writer import EncodeLimits, TargetWriter, cache_key
from ...training.task import Runtime
from .model import PretrainingModel


def teacher_of(model: PretrainingModel) -> StateSettings | None:
    return next((each.settings for each in model.objectives if isinstance(each, TeacherStates)), None)


@dataclass(frozen=True)
class TeacherModel:
    """The digests of `LoadedModel`."""

    fingerprint: str
    setup: str


@dataclass(frozen=True, kw_only=True)
class TeacherOutput:
    """Where the targets are. They can be opened with no teacher loaded."""

    model: TeacherModel
    folder: Path
    width: int
    # How many words have targets, by the corpus's name.
    words: dict[str, int]

    def open(self, corpus: Corpus) -> dict[Part, TargetCache]:
        return {part: TargetCache.open(part, self.folder, self.width, self.words[part.name]) for part in corpus.parts}


class TeacherStage:
    """It holds the teacher's model, until its context is left."""

    def __init__(self, teacher: StateSettings, settings: Settings, runtime: Runtime, threads: int) -> None:
        self._teacher = teacher
        self._settings = settings
        self._runtime = runtime
        runtime.emit(Notice(f"Loading the teacher, {teacher.model}"))
        self._encoder = open_encoder(teacher, runtime.gpu_id, threads)
        self.model = TeacherModel(self._encoder.fingerprint, self._encoder.setup)

    def __enter__(self) -> "TeacherStage":
        return self

    def __exit__(self, *exception: object) -> None:
        self._encoder.close()

    def run(self, corpus: Corpus, cache: Cache, previous: Mapping[str, CorpusIdentity]) -> TeacherOutput:
        """A run that continues has its corpora in `previous`, and gets just the words that it had before."""
        previous_words = {
            part.name: previous[part.name].teacher_words
            for part in corpus.train
            if part.name in previous and previous[part.name].token_digest == part.provenance.token_digest
        }
        with cache.locked_folder(TARGETS_KIND, cache_key(self._teacher, self._encoder, corpus)) as folder:
            writer = TargetWriter(self._teacher, self._encoder, corpus, folder, self._runtime.emit)
            target_caches = writer.run(self._limits(corpus), previous_words)
        words = {part.name: target_cache.words for part, target_cache in target_caches.items()}
        return TeacherOutput(model=self.model, folder=folder, width=self._teacher.width, words=words)

    def _limits(self, corpus: Corpus) -> EncodeLimits:
        """`time_share` of `max_minutes`, and no more words than its own `max_words`, or than the run will train on."""
        run = self._settings.run
        words = min(self._teacher.max_words or math.inf, run.max_words or math.inf)
        if run.max_steps:
            step_words = len(Sampler(corpus, self._settings).first) * run.accumulate * run.workers
            words = min(words, run.max_steps * step_words)
        seconds = 60 * (run.max_minutes or math.inf) * self._teacher.time_share
        return EncodeLimits(words=words, seconds=seconds, deadline=self._runtime.started_at + seconds)
