"""A trained pipeline whose components run on the fused engine where they can, and otherwise through spaCy."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc

from ..annotation.doc_batch import DocBatch
from ..annotation.scores import register_score
from ..config.schema import RunSettings
from ..engines.base import warn_of_fallback
from ..engines.inference import Backend, UnsupportedModel, fuse, may_fuse
from ..errors import PretrainError, brief
from ..events import Emit, ignore

# For each thread. Larger batches gain nothing, and take memory.
_BATCH_WORDS = 20_000
_SPACY_BATCH_WORDS = 1024


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    """As the settings of `[run]`."""

    engine: str = "auto"
    precision: str = "auto"
    threads: int = 1

    @classmethod
    def of_run(cls, run: RunSettings, threads: int) -> "InferenceOptions":
        """A run's scores and annotations are stock spaCy's, whatever precision it trains in."""
        return cls(engine="generic" if run.engine == "generic" else "auto", precision="fp32", threads=threads)


class FusedPipe:
    """It stands in for one of spaCy's components, with the weights that this had when it was made."""

    def __init__(self, original: Any, backend: Backend) -> None:
        self.original = original
        self.backend = backend
        self._annotate = fuse(original, backend)

    def __call__(self, doc: Doc) -> Doc:
        return self._run([doc])[0]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FusedPipe, (self.original, self.backend)

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        for batch in _batches(docs, batch_size, _BATCH_WORDS * self.backend.threads):
            try:
                annotated = self._run(batch)
            except Exception as error:
                self.get_error_handler()(self.original.name, self.original, batch, error)
            else:
                yield from annotated

    def get_error_handler(self) -> Any:
        return self.original.get_error_handler()

    def _run(self, docs: list[Doc]) -> list[Doc]:
        if not any(map(len, docs)):
            return list(map(self.original, docs))
        self._annotate(DocBatch(docs))
        return docs


class FusedPipeline:
    """A component is fused when it first runs. If its weights change after that, make a new one of these."""

    def __init__(self, nlp: Language, options: InferenceOptions, emit: Emit = ignore) -> None:
        register_score()
        self.nlp = nlp
        # By the name of a component of a kind that the engine has: why it runs through spaCy.
        self.reasons: dict[str, str] = {}
        self._options = options
        self._emit = emit
        self._lock = threading.Lock()
        # By the id of spaCy's component: that component, and what runs for it.
        self._pipes: dict[int, tuple[Any, Any]] = {}

    def __call__(self, text: str | Doc, *, disable: Collection[str] = (), **options: Any) -> Doc:
        return Language.__call__(self._view(disable), text, disable=disable, **options)

    def pipe(self, texts: Iterable[Any], *, disable: Collection[str] = (), **options: Any) -> Iterator[Any]:
        docs: Iterator[Any] = Language.pipe(self._view(disable), texts, disable=disable, **options)
        return docs

    def annotate(self, docs: Sequence[Doc], disable: Collection[str] = ()) -> list[Doc]:
        """With batches that suit each component. A transformer's memory grows with its batch."""
        size = max(1, _SPACY_BATCH_WORDS * len(docs) // max(1, sum(map(len, docs))))
        sizes = {name: {"batch_size": max(1, len(docs))} for name in self.fused_names(disable)}
        return list(self.pipe(docs, disable=disable, batch_size=size, component_cfg=sizes))

    def describe(self) -> str:
        fused = self.fused_names()
        others = [name for name in self.nlp.pipe_names if name not in fused]
        explained = [f"{name} ({self.reasons[name]})" if name in self.reasons else name for name in others]
        trained = (each for pipe, each in self._pipes.values() if isinstance(pipe, TrainablePipe))
        precisions = {each.backend.window_precision for each in trained if isinstance(each, FusedPipe)}
        parts = [f"Fused{''.join(f', in {each}' for each in precisions)}: {', '.join(fused)}"] * bool(fused)
        return ". ".join([*parts, *[f"Through spaCy: {', '.join(explained)}"] * bool(others)]) or "It only tokenises"

    def fused_names(self, disable: Collection[str] = ()) -> list[str]:
        """It fuses them now."""
        return [name for name, pipe in self._view(disable).pipeline if isinstance(pipe, FusedPipe)]

    def _view(self, disable: Collection[str]) -> Language:
        with self._lock:
            pipeline = [(name, pipe) for name, pipe in self.nlp.pipeline if name not in disable]
            for name, pipe in pipeline:
                if id(pipe) not in self._pipes:
                    self._pipes[id(pipe)] = pipe, self._fuse(name, pipe)
            return cast(Language, _View(self.nlp, [(name, self._pipes[id(pipe)][1]) for name, pipe in pipeline]))

    def _fuse(self, name: str, pipe: Any) -> Any:
        options = self._options
        if not may_fuse(pipe) or options.engine == "generic":
            return pipe
        try:
            from ..jit.compiling import announce_compilation

            with announce_compilation(self._emit):
                is_gpu = isinstance(pipe, TrainablePipe) and pipe.model.ops.device_type == "gpu"
                fused = FusedPipe(pipe, Backend(options.precision, options.threads, is_gpu))
                # Its kernels are loaded now, and not in each process that is forked. The Doc is thrown away.
                if isinstance(pipe, TrainablePipe):
                    fused(Doc(pipe.vocab, words=["a", "a"]))
            return fused
        except UnsupportedModel as reason:
            self.reasons[name] = str(reason)
        except PretrainError:
            raise
        # The errors of Numba, LLVM and CuPy have no common base.
        except Exception as error:
            self.reasons[name] = "the fused engine failed its check"
            problem = f"The fused engine can't run {name} on this machine: {brief(error)}."
            warn_of_fallback(problem, replacement="spaCy", is_required=options.engine == "fused", emit=self._emit)
        return pipe


class _View:
    """What `Language.pipe` and `Language.__call__` are given as `self`: the same pipeline, with other components."""

    def __init__(self, nlp: Language, pipeline: list[tuple[str, Any]]) -> None:
        self._nlp = nlp
        self.pipeline = pipeline

    def __getattr__(self, name: str) -> Any:
        return getattr(self._nlp, name)

    pipe = Language.pipe


def _batches(docs: Iterable[Doc], max_docs: int, max_words: int) -> Iterator[list[Doc]]:
    batch: list[Doc] = []
    words = 0
    for doc in docs:
        batch.append(doc)
        words += len(doc)
        if len(batch) >= max_docs or words >= max_words:
            yield batch
            batch, words = [], 0
    if batch:
        yield batch
