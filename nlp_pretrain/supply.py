"""Getting a run's texts and targets into each machine's cache, once, and from there to its workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .config.load import Settings
from .data.cache import Cache
from .data.corpus import Corpus, Provenance
from .data.prepare import open_corpus, prepare_corpus
from .data.vectors import WordVectors
from .engines.build import Learner
from .notices import Emit
from .objectives import Material
from .teaching import Targets, teacher_of, teachers_turn
from .training.crew import Crew
from .training.folder import RunFolder
from .training.identity import Identity, identify
from .training.job import Job
from .training.resume import corpora_read_before, holds_same_run
from .training.state import Origin

Earlier = Mapping[str, Provenance]


@dataclass(frozen=True)
class Receipt:
    """What one machine has read, by each part's name, and where in its cache that is."""

    provenances: dict[str, Provenance]
    entries: dict[str, Path]
    targets: Targets | None


@dataclass(frozen=True)
class Supply:
    material: Material
    identity: Identity
    receipt: Receipt


@dataclass(frozen=True)
class Supplier:
    job: Job
    settings: Settings
    learner: Learner
    cache: Cache
    # All of this machine's, since its other workers wait.
    threads: int
    emit: Emit

    def texts_only(self) -> Supply:
        """With no run to train, there is no call for a teacher's slow work."""
        return self._supply(self._read({}), None)

    def for_run(self, crew: Crew, folder: RunFolder, origin: Origin) -> Supply:
        """For the first worker, which alone decides how much is read."""
        minutes, earlier = self.settings.run.max_minutes, corpora_read_before(folder, origin)
        # Other machines read after this one, so it has half of the time that a budget gives to reading.
        hurried = replace(
            self, settings=self.settings.with_run(max_minutes=minutes and minutes / min(2, crew.machines))
        )
        supply = hurried._make(earlier, lambda identity: holds_same_run(folder, identity, origin))
        crew.from_first(supply.receipt)
        crew.gather(supply.receipt)
        return supply

    def after_first(self, crew: Crew) -> Supply:
        """Each other machine's leader reads as much as the first worker did. The rest open what their leader has."""
        first: Receipt = crew.from_first(None)
        if crew.rank != crew.leader:
            return self._open(crew.gather(first)[crew.leader])
        supply = self._make(first.provenances, lambda _: True)
        crew.gather(supply.receipt)
        return supply

    def _make(self, earlier: Earlier, is_same_run: Callable[[Identity], bool]) -> Supply:
        """A teacher keeps to the words that it read `earlier` only if that was this same run."""
        if (teacher := teacher_of(self.learner)) is None:
            return self._supply(self._read(earlier), None)
        with teachers_turn(teacher, self.job, self.settings, self.threads, self.emit) as turn:
            corpus = self._read(earlier, keeps_cuts=True)
            untaught = identify(self.settings, self.learner, _material(corpus), turn.encoder.fingerprint)
            targets = turn.take(corpus, self.cache, earlier if is_same_run(untaught) else {})
        return self._supply(corpus, targets)

    def _read(self, earlier: Earlier, keeps_cuts: bool = False) -> Corpus:
        nlp = self.learner.pipeline.nlp
        return prepare_corpus(self.settings, nlp, self.cache, self.threads, earlier, self.emit, keeps_cuts)

    def _open(self, receipt: Receipt) -> Supply:
        corpus = open_corpus(self.settings, self.learner.pipeline.nlp, self.cache, receipt.entries)
        return self._supply(corpus, receipt.targets)

    def _supply(self, corpus: Corpus, targets: Targets | None) -> Supply:
        material = replace(_material(corpus), lessons=targets.lessons(self.learner, corpus) if targets else {})
        identity = identify(self.settings, self.learner, material, targets.teacher if targets else None)
        provenances = {part.name: part.provenance for part in corpus.parts}
        entries = {part.name: part.entry.folder for part in corpus.parts}
        return Supply(material, identity, Receipt(provenances, entries, targets))


def _material(corpus: Corpus) -> Material:
    return Material(corpus, WordVectors(corpus.lexicon))
