"""A trained pipeline's components on the fused engine. Each annotates a batch of Docs as spaCy's own would.

backend      the device, the precision and the threads
embeddings   an encoder's first layer, computed once for each distinct token
encoder      the whole encoder, and where a component gets its states
tokens       tagger, morphologizer, senter and trainable lemmatizer
transitions  parser and entity recognizer
spans        span categorizer
classifier   text classifiers
rules        attribute ruler and rule-based lemmatizer
"""

from collections.abc import Callable
from typing import Any

from spacy.pipeline import AttributeRuler, Lemmatizer, Tok2Vec, TrainablePipe

from ...annotation.doc_batch import DocBatch
from ...config.functions import is_stock
from ..fused.components import match_component
from ..fused.components.classifier import Classifier
from ..fused.components.softmax import Lemmas, Morphology, SentenceStarts, Tags
from ..fused.components.spans import Spans
from ..fused.components.transitions import Dependencies, Entities
from ..fused.matching import UnsupportedModel
from .backend import Backend
from .classifier import FusedClassifier
from .encoder import FusedTok2Vec
from .rules import FusedAttributeRuler, FusedRuleLemmatizer
from .spans import FusedSpanCategorizer
from .tokens import FusedLemmatizer, FusedMorphologizer, FusedSenter, FusedTagger
from .transitions import FusedParser, FusedRecognizer

__all__ = ["Annotate", "Backend", "DocBatch", "UnsupportedModel", "fuse", "may_fuse"]

Annotate = Callable[[DocBatch], None]

# By the type of the spec, which is the first argument.
_COMPONENTS: dict[type, Callable[[Any, Backend], Annotate]] = {
    Tags: FusedTagger,
    Morphology: FusedMorphologizer,
    SentenceStarts: FusedSenter,
    Lemmas: FusedLemmatizer,
    Dependencies: FusedParser,
    Entities: FusedRecognizer,
    Spans: FusedSpanCategorizer,
    Classifier: FusedClassifier,
}


def may_fuse(pipe: object) -> bool:
    """Whether it is of a kind that the engine has."""
    is_stock_lemmatizer = isinstance(pipe, Lemmatizer) and is_stock(type(pipe))
    return is_stock_lemmatizer or type(pipe) is AttributeRuler or isinstance(pipe, TrainablePipe)


def fuse(pipe: Any, backend: Backend) -> Annotate:
    """With the component's present weights. Raises `UnsupportedModel`, or `KernelError` if a check fails."""
    if type(pipe) is Tok2Vec:
        return FusedTok2Vec(pipe, backend)
    if isinstance(pipe, AttributeRuler):
        return FusedAttributeRuler(pipe)
    if isinstance(pipe, Lemmatizer):
        return FusedRuleLemmatizer(pipe)
    spec = match_component(pipe)
    return _COMPONENTS[type(spec)](spec, backend)
