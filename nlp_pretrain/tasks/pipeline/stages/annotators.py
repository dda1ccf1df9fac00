"""The models that annotate a run's raw text, and how they annotate a chunk of it together."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc

from ....annotation import Kind, kind_named
from ....annotation.entities import add_entities
from ....annotation.segments import CHUNK_WORDS, chunks, segments
from ....annotation.selection import annotation_order
from ....annotation.store import AnnotatedText, encode_texts
from ....data.corpus import Corpus, Span, read_spans
from ....inference.annotator import PipelineAnnotator, bounded_vocab
from ....stages.chunks import Chunk
from ....utils import clock
from ....utils.files import digest
from ..identity import code_digest
from ..inputs import Inputs
from ..results import Fit
from ..scoring import Annotate
from ..student import build_student

# At each sentence boundary, so that the student learns from lone sentences and from paragraphs.
_SPLIT_PROBABILITY = 0.5
# In tokens, for raw texts that need not resemble the labelled ones.
_PARAGRAPH = 200
_DOCUMENT = 1000


@dataclass(frozen=True, kw_only=True)
class Annotator:
    annotate: Annotate
    kinds: Sequence[Kind]
    # All that its annotations depend on.
    key: Any
    # The pipeline whose vocab its Docs are on.
    nlp: Language
    # If there are any, it adds only its entities with these labels to those of the annotator before it.
    entity_labels: Collection[str] = ()


class ChunkAnnotator:
    def __init__(
        self, corpus: Corpus, annotators: Sequence[Annotator], lengths: Sequence[int], labelled: Mapping[str, int]
    ) -> None:
        """Texts are first cut to about `lengths`. The first annotator may tokenise anew, and the rest follow it.

        `labelled` counts the words of the labelled texts.
        """
        self._labelled = labelled
        self.corpus = corpus
        self._annotators = annotators
        self._lengths = lengths
        texts = [part.provenance.token_digest for part in corpus.train]
        models = [[each.key, each.kinds, sorted(each.entity_labels)] for each in annotators]
        self.key = digest(texts, corpus.weights, CHUNK_WORDS, list(lengths), models, labelled)

    def chunks(self) -> Iterator[list[Span]]:
        return chunks(annotation_order(self.corpus, self._labelled))

    def annotate(self, spans: Sequence[Span], number: int) -> Chunk:
        started_at = clock.now()
        random = np.random.default_rng(number)
        with ExitStack() as zones:
            vocabs = [self.corpus.lexicon.vocab, *(annotator.nlp.vocab for annotator in self._annotators)]
            for vocab in {id(vocab): vocab for vocab in vocabs}.values():
                zones.enter_context(bounded_vocab(vocab))
            texts = list(self._cut(spans, random))
            pieces = list(self._annotate(texts, random)) if texts else []
        return Chunk(encode_texts(pieces), clock.now() - started_at)

    def _cut(self, spans: Sequence[Span], random: np.random.Generator) -> Iterator[AnnotatedText]:
        corpus = self.corpus
        for span in spans:
            for start, stop in segments(corpus.lexicon.doc(*read_spans([span])), self._lengths, random):
                yield AnnotatedText(corpus.train.index(span.part), span.start + start, span.start + stop)

    def _annotate(self, texts: list[AnnotatedText], random: np.random.Generator) -> Iterator[AnnotatedText]:
        plain = [text.doc(self.corpus) for text in texts]
        outputs: list[list[Doc]] = []
        for annotator in self._annotators:
            outputs.append(annotator.annotate(outputs[0] if outputs else plain))
        for text, original, *docs in zip(texts, plain, *outputs, strict=True):
            if (words := [token.text for token in docs[0]]) != [token.text for token in original]:
                text.tokens = words, [bool(token.whitespace_) for token in docs[0]]
            sentence_starts: list[int] = []
            with_entities = None
            for annotator, doc in zip(self._annotators, docs, strict=True):
                if annotator.entity_labels and with_entities:
                    add_entities(with_entities, doc, annotator.entity_labels)
                    kind_named("ner").store(with_entities, text)
                for kind in annotator.kinds:
                    kind.store(doc, text)
                    with_entities = doc if kind.factory == "ner" else with_entities
                    if kind.splits_sentences and (kind.factory == "parser" or not sentence_starts):
                        sentence_starts = [token.i for token in doc if token.is_sent_start]
            yield from text.split([start for start in sentence_starts if random.random() < _SPLIT_PROBABILITY])


def chunk_annotator(inputs: Inputs, first_fit: Fit | None) -> ChunkAnnotator:
    assert inputs.corpus
    annotators = list(_annotators(inputs, first_fit))
    docs = [example.reference for example in inputs.labels.train]
    lengths = _text_lengths(docs, [kind for annotator in annotators for kind in annotator.kinds])
    labelled = Counter(token.text for example in inputs.labels.train for token in example.predicted)
    return ChunkAnnotator(inputs.corpus, annotators, lengths, labelled)


def _annotators(inputs: Inputs, first_fit: Fit | None) -> Iterator[Annotator]:
    """The teacher or the first fit, and then the pipeline that is adapted, for what it must not forget."""
    components, original = inputs.components, inputs.original
    code = code_digest(inputs.settings, inputs.nlp)
    if teacher := inputs.teacher:
        yield Annotator(annotate=teacher.annotate, kinds=list(teacher.kinds.values()), key=teacher.key, nlp=teacher.nlp)
    if first_fit:
        fitted = build_student(inputs.settings, first_fit.roles, inputs.labels.train, inputs.nlp.vocab)
        fitted.load(first_fit.weights_file, first_fit.values)
        taught = components.known_kinds(inputs.labelled)
        annotate = PipelineAnnotator(fitted.nlp, components.needed_by(taught)).annotate
        key = [digest(*(array.tobytes() for array in first_fit.values.values())), inputs.identity.model, code]
        yield Annotator(annotate=annotate, kinds=list(taught.values()), key=key, nlp=fitted.nlp)
    if names := [*inputs.roles.rehearsed, *(original.recognizers if original.kept_types else [])]:
        yield Annotator(
            annotate=original.running(names).annotate,
            kinds=list(components.known_kinds(inputs.roles.rehearsed).values()),
            key=[original.origins, code, names],
            nlp=original.nlp,
            entity_labels=original.kept_types,
        )


def _text_lengths(labelled: Sequence[Doc], kinds: Sequence[Kind]) -> list[int]:
    """Raw texts are cut to resemble the labelled ones, unless they are to show where sentences end."""
    classifiers = [kind for kind in kinds if kind.is_classifier]
    if not classifiers and any(kind.splits_sentences for kind in kinds):
        return [_PARAGRAPH]
    if not (lengths := [len(doc) for doc in labelled if any(kind.is_in(doc) for kind in classifiers or kinds)]):
        return [_DOCUMENT if classifiers else _PARAGRAPH]
    quantiles = np.quantile(lengths, np.linspace(0.01, 0.99, 50)).round().astype(int)
    return quantiles.clip(1, None if classifiers else _PARAGRAPH).tolist()
