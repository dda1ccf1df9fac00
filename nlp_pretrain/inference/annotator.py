"""A trained spaCy pipeline as an annotator."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from spacy.language import Language
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..annotation.docs import plain_copy
from ..errors import PretrainError, brief
from .pipeline import FusedPipeline, InferenceOptions

_MAX_VOCAB_SIZE = 100_000


class PipelineAnnotator:
    def __init__(self, nlp: Language, options: InferenceOptions, components: Sequence[str] | None = None) -> None:
        """With `components`, only those run, on the tokens as given. Otherwise the pipeline tokenises for itself."""
        self.nlp = nlp
        self._components = components
        self._pipeline = FusedPipeline(nlp, options)

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """New Docs of the same texts, on the pipeline's own vocab."""
        # By length, so that a transformer's batches need little padding.
        order = sorted(range(len(docs)), key=lambda index: len(docs[index]))
        inputs = [self._input(docs[index]) for index in order]
        names = self.nlp.component_names if self._components is None else self._components
        disabled = set(self.nlp.disabled)
        wanted = set(names) - disabled if self._components is None else set(names)
        try:
            for name in disabled & wanted:
                self.nlp.enable_pipe(name)
            unwanted = [name for name in self.nlp.pipe_names if name not in wanted]
            with pipeline_errors():
                annotated = dict(zip(order, self._pipeline.annotate(inputs, unwanted), strict=True))
            return [annotated[index] for index in range(len(docs))]
        finally:
            for name in disabled & wanted:
                self.nlp.disable_pipe(name)

    def _input(self, doc: Doc) -> Doc:
        # Some tokenizers change the text, and their tokens could then not be aligned with the student's.
        if self._components is None and (own := self.nlp.make_doc(doc.text)).text == doc.text:
            return own
        copy = plain_copy(doc, self.nlp.vocab)
        for token, original in zip(copy, doc, strict=True):
            if original.norm != original.lex.norm:
                token.norm_ = original.norm_
        return copy


@contextmanager
def pipeline_errors() -> Iterator[None]:
    """The pipeline may have any components of the user's own."""
    try:
        yield
    except PretrainError:
        raise
    except Exception as error:
        raise PretrainError(f"The pipeline that annotates the text failed: {brief(error)}") from error


def bounded_vocab(vocab: Vocab) -> AbstractContextManager[object]:
    """Once the vocab is large, the words that are added inside the block are freed on leaving it."""
    return vocab.memory_zone() if len(vocab) > _MAX_VOCAB_SIZE else nullcontext()
