"""The teacher's turn, between reading a run's corpus and training on it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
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
class Turn:
    teacher: TeacherSettings
    encoder: "Encoder"
    # Then there is nothing to learn from the texts that it doesn't read.
    is_only_objective: bool

    def take(
        self, job: Job, settings: Settings, corpus: Corpus, cache: Cache, earlier: Mapping[str, Provenance], emit: Emit
    ) -> dict[Part, Lesson]:
        """Get the targets, and note in the corpus's parts which texts have them."""
        with cache.holding("teacher", cache_key(self.teacher, self.encoder, corpus)) as folder:
            reading = Reading(self.teacher, self.encoder, corpus, folder, emit)
            lessons = reading.run(self._allowance(job, settings, corpus), earlier)
        self.encoder.close()
        for part, lesson in lessons.items():
            part.note_taught(lesson.words, lesson.texts if self.is_only_objective else None)
        return lessons

    def _allowance(self, job: Job, settings: Settings, corpus: Corpus) -> Allowance:
        """No more words than the student will get to."""
        run = settings.run
        by_steps = run.max_steps and run.max_steps * run.accumulate * len(Batches(corpus, settings).first)
        words = min(limit or math.inf for limit in (self.teacher.max_words, run.max_words, by_steps))
        seconds = 60 * (run.max_minutes or math.inf) * self.teacher.time_share
        return Allowance(words, seconds, job.began + seconds)


def teacher_of(learner: Learner) -> TeacherSettings | None:
    return next((each.settings for each in learner.objectives if isinstance(each, Teacher)), None)


@contextmanager
def teachers_turn(learner: Learner, gpu_id: int, threads: int, emit: Emit) -> Iterator[Turn | None]:
    if (teacher := teacher_of(learner)) is None:
        yield None
        return
    emit(Notice(f"Loading the teacher, {teacher.model}"))
    with closing(teacher.open(gpu_id, threads)) as encoder:
        yield Turn(teacher, encoder, is_only_objective=len(learner.objectives) == 1)
