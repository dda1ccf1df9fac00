"""The pipeline components that the fused engine can train. A spec holds a component's layers, and knows its targets.

base         what the specs have in common
softmax      tagger, morphologizer, senter and trainable lemmatizer
transitions  parser and entity recognizer
spans        span categorizer
classifier   text classifiers
"""

from spacy.pipeline import (
    DependencyParser,
    EditTreeLemmatizer,
    EntityRecognizer,
    Morphologizer,
    MultiLabel_TextCategorizer,
    SentenceRecognizer,
    SpanCategorizer,
    Tagger,
    TextCategorizer,
)

from ..matching import UnsupportedModel
from .base import TokenComponent
from .classifier import Classifier
from .softmax import Lemmas, Morphology, SentenceStarts, Tags
from .spans import Spans
from .transitions import Dependencies, Entities

# By exact type, since a subclass may have another loss.
_SPECS: dict[type, type[TokenComponent] | type[Classifier]] = {
    Tagger: Tags,
    Morphologizer: Morphology,
    SentenceRecognizer: SentenceStarts,
    EditTreeLemmatizer: Lemmas,
    DependencyParser: Dependencies,
    EntityRecognizer: Entities,
    SpanCategorizer: Spans,
    TextCategorizer: Classifier,
    MultiLabel_TextCategorizer: Classifier,
}


def match_component(pipe: object) -> TokenComponent | Classifier:
    """The spec of an initialised component. Raises `UnsupportedModel` if it has none."""
    if type(pipe) not in _SPECS:
        raise UnsupportedModel("it is not one of spaCy's own components")
    return _SPECS[type(pipe)](pipe)
