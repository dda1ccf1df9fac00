"""The stages that prepare the task's data: tokenising, and then the teacher's, if there is one.

Each stage's result is cached. It runs once on each machine, and the machine's other ranks open that result.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...checkpoint.manager import PreviousRun
from ...checkpoint.results import CorpusSummary
from ...checkpoint.schema import CorpusIdentity, RunIdentity
from ...config.load import Settings
from ...data.cache import Cache
from ...data.corpus import Corpus
from ...data.prepare import open_corpus, prepare_corpus
from ...data.vectors import WordVectors
from ...objectives import TrainingData
from ...stages.machines import once_per_machine
from ...training.task import Runtime
from ..corpora import corpus_identities, corpus_summary, provenance_of
from .identity import run_identity
from .model import PretrainingModel
from .teacher_stage import TeacherOutput, TeacherStage, teacher_of


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What one machine has prepared, and where in its cache that is. Corpora are named by their place in the config."""

    corpora: dict[str, CorpusIdentity]
    folders: dict[str, Path]
    teacher: TeacherOutput | None


@dataclass(frozen=True, kw_only=True)
class PreparedData:
    data: TrainingData
    identity: RunIdentity
    manifest: Manifest

    def summary(self, valid_words: int) -> CorpusSummary:
        parts = self.data.corpus.train
        summary = corpus_summary(parts, valid_words)
        if teacher := self.manifest.teacher:
            summary["teacher_words"] = sum(teacher.words[part.name] for part in parts)
        return summary


class DataStages:
    def __init__(
        self,
        model: PretrainingModel,
        settings: Settings,
        runtime: Runtime,
        cache: Cache,
        threads: int,
        tokenized: Mapping[str, Path] | None,
    ) -> None:
        """`threads` is all of the machine's, since its other ranks wait meanwhile."""
        self._model = model
        self._settings = settings
        self._runtime = runtime
        self._cache = cache
        self._threads = threads
        self._tokenized = tokenized

    def run(self, previous: PreviousRun) -> PreparedData:
        """Collective."""
        comm = self._runtime.comm
        settings = self._settings
        if comm.is_main and comm.n_machines > 1 and settings.run.max_minutes:
            # The other machines prepare after this one, so halve the time for preparation.
            settings = settings.with_run(max_minutes=settings.run.max_minutes / 2)

        def prepare(first: Manifest | None) -> PreparedData:
            return self._run_stages(settings, PreviousRun(first.corpora, lambda identity: True) if first else previous)

        return once_per_machine(comm, prepare, lambda prepared: prepared.manifest, self._open)

    def tokenize_only(self) -> PreparedData:
        return self._assemble(self._tokenize(self._settings, {}), None)

    def _run_stages(self, settings: Settings, previous: PreviousRun) -> PreparedData:
        teacher = teacher_of(self._model)
        if teacher is None:
            return self._assemble(self._tokenize(settings, previous.corpora), None)
        # The teacher is loaded first, so that a wrong name is refused before the corpus is read.
        with TeacherStage(teacher, settings, self._runtime, self._threads) as stage:
            # Its cache is keyed by the tokens, so a corpus that a time budget truncates must end where it did before.
            corpus = self._tokenize(settings, previous.corpora, reuse_truncation=True)
            data = TrainingData(corpus, WordVectors(corpus.lexicon))
            identity = run_identity(settings, self._model, data, corpus_identities(corpus, {}), stage.model)
            output = stage.run(corpus, self._cache, previous.corpora if previous.can_continue(identity) else {})
        return self._assemble(corpus, output)

    def _tokenize(
        self, settings: Settings, previous: Mapping[str, CorpusIdentity], *, reuse_truncation: bool = False
    ) -> Corpus:
        nlp = self._model.pipeline.nlp
        if self._tokenized:
            return open_corpus(settings, nlp, self._cache, self._tokenized)
        earlier = {name: provenance_of(corpus) for name, corpus in previous.items()}
        return prepare_corpus(settings, nlp, self._cache, self._threads, earlier, self._runtime.emit, reuse_truncation)

    def _open(self, manifest: Manifest) -> PreparedData:
        corpus = open_corpus(self._settings, self._model.pipeline.nlp, self._cache, manifest.folders)
        return self._assemble(corpus, manifest.teacher)

    def _assemble(self, corpus: Corpus, teacher: TeacherOutput | None) -> PreparedData:
        target_caches = teacher.open(corpus) if teacher else {}
        if len(self._model.objectives) == 1:
            # With no objective but the teacher, there is nothing to learn from the texts that it did not read.
            for part, target_cache in target_caches.items():
                part.restrict_to(target_cache.texts)
        data = TrainingData(corpus, WordVectors(corpus.lexicon), target_caches)
        corpora = corpus_identities(corpus, teacher.words if teacher else {})
        return PreparedData(
            data=data,
            identity=run_identity(self._settings, self._model, data, corpora, teacher.model if teacher else None),
            manifest=Manifest(corpora=corpora, folders=corpus.folders, teacher=teacher),
        )
