"""The two kinds of teacher in a pipeline run, and which components each can teach."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc

from ...annotation import Kind, kind_of
from ...config.schema import TeacherSettings
from ...config.trained import load_trained_pipeline
from ...config.user_code import code_path_digest, pipeline_code, source_digests
from ...errors import some_names
from ...events import Emit, RunWarning
from ...inference.annotator import PipelineAnnotator, pipeline_origin
from ...teachers import open_finetuner
from ...training.task import Runtime
from ...utils import clock
from ...utils.files import digest
from .export import Origin
from .labels import Labels
from .stage_runner import StageOutput, StageRunner

# A teacher that knows fewer of the labels' uses follows another scheme, and would contradict them.
_MIN_SHARED_USES = 0.5


class Teacher(ABC):
    origin: Origin
    # Of the model as it was given.
    fingerprint: str
    # Of what runs that model: its config files, or the user's code.
    setup: str
    # Of all that its annotations depend on, once it is trained.
    key: str
    # By the name of the student's component that it teaches.
    kinds: dict[str, Kind]
    # The pipeline whose vocab its Docs are on.
    nlp: Language

    @abstractmethod
    def annotate(self, docs: Sequence[Doc]) -> list[Doc]: ...

    @abstractmethod
    def close(self) -> None:
        """Free the model's memory."""


class EncoderTeacher(Teacher):
    """A Hugging Face encoder, which is fine-tuned on the labels."""

    def __init__(
        self,
        settings: TeacherSettings,
        kinds: Mapping[str, Kind],
        labels: Labels,
        nlp: Language,
        runtime: Runtime,
        threads: int,
    ) -> None:
        """`nlp` is the student's pipeline, initialised from the labels."""
        self.kinds = dict(kinds)
        self.nlp = nlp
        self._settings = settings
        self._labels = labels
        self._comm = runtime.comm
        docs = [example.reference for example in labels.train]
        distinct = list(dict.fromkeys(kinds.values()))
        self._model = open_finetuner(settings, distinct, docs, gpu_id=runtime.gpu_id, threads=threads)
        self.origin = self._model.origin
        self.size = self._model.size
        self.fingerprint = self._model.fingerprint
        self.setup = self._model.setup
        # Loaded only if something is left to annotate.
        self._weights: bytes | None = None

    def fine_tune(self, runner: StageRunner) -> None:
        """Collective. Rank 0 trains it, and all get the weights."""
        seconds = runner.seconds("fine_tuning")

        def train(folder: Path) -> StageOutput | None:
            if not self._comm.is_main:
                return None
            started_at = clock.now()
            result = self._model.train(folder, seconds=seconds, progress=runner.progress)
            return StageOutput(
                content=result.weights,
                words=self._labels.words,
                seconds=clock.now() - started_at,
                details={},
                is_unlimited=result.is_complete,
            )

        key = [self.fingerprint, self.setup, self._labels.train_digest]
        self.set_weights(runner.cached("fine_tuning", key, seconds, train).content)

    def set_weights(self, weights: bytes) -> None:
        self._weights = weights
        self.key = digest(self.fingerprint, self.setup, self._weights, self._settings.precision)

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        if self._weights is not None:
            self._model.load(self._weights)
            self._weights = None
        return self._model.annotate(docs)

    def close(self) -> None:
        self._weights = None
        self._model.close()


class PipelineTeacher(Teacher):
    """A trained spaCy pipeline, whose annotations are learned as they are."""

    def __init__(self, name: str) -> None:
        self.nlp = load_trained_pipeline(name)
        self.origin = pipeline_origin(name)
        self.fingerprint = str(self.origin["digest"])
        sources = source_digests(pipeline_code(self.nlp))
        self.setup = digest(sources)
        self.key = digest(self.fingerprint, self.setup, code_path_digest() if sources else None)
        self.kinds = {}
        self._annotator = PipelineAnnotator(self.nlp)

    def match(self, kinds: Mapping[str, Kind], labels: Labels, probe: Sequence[Doc], emit: Emit) -> None:
        """Find which of the student's kinds it sets, by trying it on `probe`, and name how the two differ."""
        docs = self.annotate(probe)
        if self.nlp.lang not in (probe[0].lang_, "xx") and probe[0].lang_ != "xx":
            emit(RunWarning(f"The teacher is for the language {self.nlp.lang}, and the pipeline for {probe[0].lang_}."))
        own = {(number, token.idx, len(token)) for number, doc in enumerate(probe) for token in doc}
        others = {(number, token.idx, len(token)) for number, doc in enumerate(docs) for token in doc}
        if own != others:
            emit(
                RunWarning(
                    f"The teacher has another tokenizer: it splits {len(own - others) / len(own):.1%} of the tokens "
                    "in another way. Annotations that can't be aligned with the pipeline's tokens are not learned."
                )
            )
        for name, kind in kinds.items():
            if any(map(kind.is_in, docs)) and self._shares_labels(name, kind, labels, docs, emit):
                self.kinds[name] = kind

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        return self._annotator.annotate(docs)

    def close(self) -> None:
        for name in self.nlp.component_names:
            self.nlp.remove_pipe(name)

    def _shares_labels(self, name: str, kind: Kind, labels: Labels, docs: Sequence[Doc], emit: Emit) -> bool:
        uses = Counter(label for example in labels.train for label in kind.output_labels(example.reference))
        if not uses:
            return True
        known = {label for doc in docs for label in kind.output_labels(doc)}
        for _, pipe in self.nlp.pipeline:
            if kind_of(pipe) == kind:
                known.update(getattr(pipe, "labels", ()))
        only_users, only_teachers = sorted(uses.keys() - known), sorted(known - uses.keys())
        differences = [
            f"only {whose} {some_names(names)}"
            for whose, names in (("yours have", only_users), ("the teacher has", only_teachers))
            if names
        ]
        is_shared = sum(uses[label] for label in known) >= _MIN_SHARED_USES * uses.total()
        if differences:
            outcome = "It learns both, as they are." if is_shared else "They are too unlike to be mixed."
            emit(RunWarning(f"The labels for {name} differ: {'; '.join(differences)}. {outcome}"))
        return is_shared
