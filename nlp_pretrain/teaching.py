"""The teacher's turn, between reading a run's corpus and training on it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .config.load import Settings
from .data.cache import Cache
from .data.corpus import Corpus, Part, Provenance
from .data.order import Batches
from .engines.build import Learner
from .notices import Emit, Notice
from .objectives.teacher import Teacher
from .teacher.lesson import Lesson
from .teacher.reading import Allowance, Reading, cache_key
from .teacher.settings import TeacherSettings
from .training.job import Job

if TYPE_CHECKING:
    from .teacher.encoder import Encoder


@dataclass(frozen=True)
class Targets:
    """What a teacher left in the cache. They can be used with no teacher loaded."""

    teacher: str
    folder: Path
    width: int
    # How many words of each part have targets, by its name.
    words: dict[str, int]

    def lessons(self, learner: Learner, corpus: Corpus) -> dict[Part, Lesson]:
        """Also notes in the corpus's parts which texts have targets."""
        lessons = {part: Lesson.kept(part, self.folder, self.width, self.words[part.name]) for part in corpus.parts}
        for part, lesson in lessons.items():
            # With no other objective, there is nothing to learn from the texts that the teacher didn't read.
            part.note_taught(lesson.words, lesson.texts if len(learner.objectives) == 1 else None)
        return lessons


@dataclass(frozen=True)
class Turn:
    teacher: TeacherSettings
    encoder: "Encoder"
    job: Job
    settings: Settings
    emit: Emit

    def take(self, corpus: Corpus, cache: Cache, earlier: Mapping[str, Provenance]) -> Targets:
        with cache.holding("teacher", cache_key(self.teacher, self.encoder, corpus)) as folder:
            reading = Reading(self.teacher, self.encoder, corpus, folder, self.emit)
            lessons = reading.run(self._allowance(corpus), earlier)
        words = {part.name: lesson.words for part, lesson in lessons.items()}
        return Targets(self.encoder.fingerprint, folder, self.teacher.width, words)

    def _allowance(self, corpus: Corpus) -> Allowance:
        """No more words than the student will get to."""
        run = self.settings.run
        step_batches = run.accumulate * run.workers
        by_steps = run.max_steps and run.max_steps * step_batches * len(Batches(corpus, self.settings).first)
        words = min(limit or math.inf for limit in (self.teacher.max_words, run.max_words, by_steps))
        seconds = 60 * (run.max_minutes or math.inf) * self.teacher.time_share
        return Allowance(words, seconds, self.job.began + seconds)


def teacher_of(learner: Learner) -> TeacherSettings | None:
    return next((each.settings for each in learner.objectives if isinstance(each, Teacher)), None)


@contextmanager
def teachers_turn(teacher: TeacherSettings, job: Job, settings: Settings, threads: int, emit: Emit) -> Iterator[Turn]:
    emit(Notice(f"Loading the teacher, {teacher.model}"))
    with closing(teacher.open(job.gpu_id, threads)) as encoder:
        yield Turn(teacher, encoder, job, settings, emit)
