"""A trained spaCy pipeline, which needs no labels."""

from collections.abc import Sequence

import thinc.api as thinc
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc

from ..annotation import Kind, kind_of
from ..config.schema import RunSettings
from ..config.trained import load_trained_pipeline, pipeline_origin
from ..config.user_code import code_path_digest, pipeline_code, source_digests
from ..data.tokenising.chunks import enlarge_cache
from ..errors import ConfigError, PretrainError
from ..events import Emit, Notice, RunWarning
from ..inference.annotator import PipelineAnnotator, pipeline_errors
from ..inference.pipeline import FusedPipeline, InferenceOptions
from ..labels.output.predictions import Outputs
from ..stages import StageContext
from ..utils.files import digest
from .base import FitOutcome, Teacher, TeacherRequest
from .label_map import map_labels
from .models.base import Model


class PipelineModel(Model):
    def __init__(
        self, name: str, wanted: Sequence[str] | None, run: RunSettings, *, threads: int, gpu_id: int, emit: Emit
    ) -> None:
        """`wanted` are the components to run."""
        self.nlp = nlp = load_trained_pipeline(name)
        if wanted:
            _select(nlp, wanted)
        enlarge_cache(nlp)
        self.outputs = Outputs.of(nlp)
        models = [pipe.model for _, pipe in nlp.pipeline if isinstance(pipe, TrainablePipe)]
        # Neither CUDA nor torch's threads survive a fork.
        self.forks = gpu_id < 0 and not any(
            node.shims for model in models if isinstance(model, thinc.Model) for node in model.walk()
        )
        options = InferenceOptions(engine=run.engine, precision=run.precision, threads=1 if self.forks else threads)
        self._pipeline = FusedPipeline(nlp, options, emit)
        self.fused = self._pipeline.fused_names()
        self.unfused = [name for name in nlp.pipe_names if name not in self.fused]
        emit(Notice(self._pipeline.describe()))

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        with pipeline_errors():
            annotated = self._pipeline.annotate(docs)
        if len(annotated) != len(docs):
            raise PretrainError(
                "A component of the pipeline drops or adds Docs, so the answers would not fit the records."
            )
        return annotated


def _select(nlp: Language, wanted: Sequence[str]) -> None:
    """Leave enabled these components, by name or factory, and the encoders that they listen to."""
    factories = nlp.pipe_factories
    if unknown := [name for name in wanted if name not in (*factories, *factories.values())]:
        raise ConfigError(f"--pipeline: the pipeline has no {unknown[0]}. It has {', '.join(nlp.component_names)}.")
    names = {name for name, factory in factories.items() if name in wanted or factory in wanted}
    for name, pipe in nlp.components:
        if name in names or names.intersection(getattr(pipe, "listening_components", ())):
            nlp.enable_pipe(name)
        else:
            nlp.disable_pipe(name)


class PipelineTeacher(Teacher):
    fit_title = None

    def __init__(self, request: TeacherRequest) -> None:
        """It finds what it can teach by trying the pipeline on some raw text."""
        self.nlp = load_trained_pipeline(request.name)
        self.lang = self.nlp.lang
        self.origin = pipeline_origin(request.name)
        self.fingerprint = str(self.origin["digest"])
        sources = source_digests(pipeline_code(self.nlp))
        self.setup = digest(sources)
        self._code = code_path_digest() if sources else None
        emit = request.runtime.emit
        self._annotator = PipelineAnnotator(self.nlp, request.inference)
        plain = request.raw_sample()
        docs = self._annotator.annotate(plain)
        _compare_tokens(plain, docs, emit)
        self.kinds = {name: kind for name, kind in request.kinds.items() if any(map(kind.is_in, docs))}
        own = {name: self._own_labels(kind, docs) for name, kind in self.kinds.items()}
        self.kinds, self.lacks, self._maps = map_labels(request, self.kinds, own, self._annotator.annotate)

    def fit(self, stage: StageContext) -> FitOutcome:
        return "done"

    @property
    def size(self) -> int:
        return len(self.nlp.to_bytes())

    @property
    def key(self) -> str:
        return digest(self.fingerprint, self.setup, self._code, [each.key for each in self._maps])

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        annotated = self._annotator.annotate(docs)
        for label_map in self._maps:
            for doc in annotated:
                label_map.apply(doc)
        return annotated

    def close(self) -> None:
        for name in self.nlp.component_names:
            self.nlp.remove_pipe(name)
        self._annotator = PipelineAnnotator(self.nlp, InferenceOptions())

    def _own_labels(self, kind: Kind, docs: Sequence[Doc]) -> set[str]:
        """A rule-based component's show only in its annotations."""
        pipes = [pipe for _, pipe in self.nlp.pipeline if kind_of(pipe) == kind]
        declared = {label for pipe in pipes for label in getattr(pipe, "labels", ()) if isinstance(label, str)}
        return declared | {label for doc in docs for label in kind.output_labels(doc)}


def _compare_tokens(plain: Sequence[Doc], annotated: Sequence[Doc], emit: Emit) -> None:
    own, others = (
        {(number, token.idx, len(token)) for number, doc in enumerate(docs) for token in doc}
        for docs in (plain, annotated)
    )
    if own != others:
        emit(
            RunWarning(
                f"The teacher has another tokenizer: it splits {len(own - others) / len(own):.1%} of the tokens "
                "in another way. Annotations that can't be aligned with the pipeline's tokens are not learned."
            )
        )
