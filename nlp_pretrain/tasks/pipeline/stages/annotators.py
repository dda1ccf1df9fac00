"""The models that annotate a run's raw text, and how they annotate a chunk of it together."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.tokens import Span as DocSpan

from ....annotation import Kind, kind_named
from ....annotation.cache import AnnotationCache
from ....annotation.raw_text import RawText
from ....annotation.store import AnnotatedText, encode_texts
from ....config.schema import RunSettings
from ....data.corpus import Span
from ....inference.annotator import PipelineAnnotator, bounded_vocab
from ....stages.chunks import Chunk
from ....teachers.lexical.classifier import LexicalClassifier
from ....utils import clock
from ....utils.files import digest
from ..identity import code_digest
from ..inputs import Inputs, raw_text
from ..results import Fit, Results
from ..scoring import Annotate
from ..student import build_student

# At each sentence boundary, so that the student learns from lone sentences and from paragraphs.
_SPLIT_PROBABILITY = 0.5
_LEXICAL_SHARE = 0.8
_SAMPLE_WORDS = 50_000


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
    def __init__(self, raw: RawText, annotators: Sequence[Annotator], run: RunSettings, *, keeps_texts: bool) -> None:
        """The first annotator may tokenise anew, and the rest follow it.

        If it `keeps_texts`, each text's annotation is cached by itself, for a run whose chunks are other ones.
        """
        self.raw = raw
        self.corpus = raw.corpus
        # The words that it has found in that cache.
        self.cached_words = 0
        self._annotators = annotators
        models = [[each.key, each.kinds, sorted(each.entity_labels)] for each in annotators]
        self.key = digest(raw.key, models)
        self._cache = AnnotationCache(raw, models, run.cache_dir) if keeps_texts else None

    def annotate(self, spans: Sequence[Span]) -> Chunk:
        """Its seconds include those that the cached texts once took."""
        started_at = clock.now()
        known = self._cache.find(spans) if self._cache else {}
        new = [index for index in range(len(spans)) if index not in known]
        annotated = self._annotate_spans([spans[index] for index in new])
        seconds = clock.now() - started_at
        if self._cache:
            self._cache.add([spans[index] for index in new], annotated, seconds)
        self.cached_words += sum(len(text) for texts, _ in known.values() for text in texts)
        by_span = dict(zip(new, annotated, strict=True)) | {index: texts for index, (texts, _) in known.items()}
        seconds += sum(own for _, own in known.values())
        return Chunk(encode_texts([text for index in range(len(spans)) for text in by_span[index]]), seconds)

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def _annotate_spans(self, spans: Sequence[Span]) -> list[list[AnnotatedText]]:
        with ExitStack() as zones:
            vocabs = [self.corpus.lexicon.vocab, *(annotator.nlp.vocab for annotator in self._annotators)]
            for vocab in {id(vocab): vocab for vocab in vocabs}.values():
                zones.enter_context(bounded_vocab(vocab))
            cuts = self.raw.cut(spans)
            pieces = self._annotate([text for texts in cuts for text in texts])
            return [[piece for _ in texts for piece in next(pieces)] for texts in cuts]

    def _annotate(self, texts: list[AnnotatedText]) -> Iterator[list[AnnotatedText]]:
        """Each text in one or more pieces, or in none if a language model's answer was of no use."""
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
                    kind_named("ner").take_labels(with_entities, doc, annotator.entity_labels)
                    kind_named("ner").store(with_entities, text)
                for kind in annotator.kinds:
                    kind.store(doc, text)
                    with_entities = doc if kind.factory == "ner" else with_entities
                    if kind.splits_sentences and (kind.factory == "parser" or not sentence_starts):
                        sentence_starts = [token.i for token in doc if token.is_sent_start]
            if len(sentence_starts) > 1:
                random = self.raw.random(Span(self.corpus.train[text.part], text.start, text.stop))
                sentence_starts = [start for start in sentence_starts if random.random() < _SPLIT_PROBABILITY]
            yield list(text.split(sentence_starts)) if text.is_annotated else []


def chunk_annotator(inputs: Inputs, results: Results) -> ChunkAnnotator:
    assert inputs.corpus
    annotators = list(_annotators(inputs, results))
    kinds = [kind for annotator in annotators for kind in annotator.kinds]
    raw = raw_text(inputs.corpus, inputs.labels, kinds, inputs.teacher, results.selection)
    # A first fit starts from a tok2vec that was pretrained on this corpus, so with another none of its work holds.
    keeps_texts = not (results.first_fit and results.pretraining)
    return ChunkAnnotator(raw, annotators, inputs.settings.run, keeps_texts=keeps_texts)


def _annotators(inputs: Inputs, results: Results) -> Iterator[Annotator]:
    """The teacher or the first fit, and then the pipeline that is adapted, for what it must not forget."""
    components, original = inputs.components, inputs.original
    if inputs.teacher:
        yield teacher_annotator(inputs, results.baseline, results.teacher.untaught if results.teacher else ())
    if results.first_fit:
        yield _self_annotator(inputs, results.first_fit)
    if names := [*inputs.roles.rehearsed, *(original.recognizers if original.kept_types else [])]:
        yield Annotator(
            annotate=original.running(names).annotate,
            kinds=list(components.known_kinds(inputs.roles.rehearsed).values()),
            key=[original.origins, code_digest(inputs.settings, inputs.nlp), names],
            nlp=original.nlp,
            entity_labels=original.kept_types,
        )


def teacher_annotator(inputs: Inputs, baseline: Fit | None, untaught: Collection[str] = ()) -> Annotator:
    """The baseline gives the labels that the teacher lacks, or the student would learn that there are none."""
    teacher = inputs.teacher
    assert teacher
    kinds = [kind for name, kind in teacher.kinds.items() if name not in untaught]
    alone = Annotator(annotate=teacher.annotate, kinds=kinds, key=teacher.key, nlp=teacher.nlp)
    if not (teacher.lacks and baseline):
        return alone
    fitted = _fit_annotator(inputs, baseline)

    def annotate(docs: Sequence[Doc]) -> list[Doc]:
        annotated = teacher.annotate(docs)
        for doc, other in zip(annotated, fitted.annotate(annotated), strict=True):
            for name, labels in teacher.lacks.items():
                if teacher.is_partial:
                    _add_entities(doc, other)
                else:
                    teacher.kinds[name].take_labels(doc, other, labels)
        return annotated

    return replace(alone, annotate=annotate, key=[teacher.key, teacher.lacks, fitted.key])


def _add_entities(doc: Doc, other: Doc) -> None:
    """Those of `other` that overlap none of the Doc's own."""
    spans = (DocSpan(doc, span.start, span.end, span.label_) for span in other.ents)
    doc.set_ents([span for span in spans if not any(token.ent_type for token in span)], default="unmodified")


def _self_annotator(inputs: Inputs, fit: Fit) -> Annotator:
    """A new `textcat`'s probabilities are mostly those of a classifier of words, which needs far fewer labels."""
    fitted = _fit_annotator(inputs, fit)
    kinds = [
        kind.narrowed_to(fitted.nlp.get_pipe(name))
        for name, kind in inputs.components.known_kinds(inputs.labelled).items()
        if kind.factory == "textcat" and name not in inputs.components.sourced
    ]
    if not kinds:
        return fitted

    assert inputs.corpus
    raw = [doc for docs in raw_text(inputs.corpus, inputs.labels, kinds, None).docs(_SAMPLE_WORDS) for doc in docs]
    references = [example.reference for example in inputs.labels.train]
    classifiers = list(filter(None, (LexicalClassifier.of(references, kind, raw) for kind in kinds)))

    def annotate(docs: Sequence[Doc]) -> list[Doc]:
        annotated = fitted.annotate(docs)
        for classifier in classifiers:
            classifier.blend(annotated, _LEXICAL_SHARE)
        return annotated

    return replace(fitted, annotate=annotate, key=[fitted.key, inputs.labels.train_digest, _LEXICAL_SHARE])


def _fit_annotator(inputs: Inputs, fit: Fit) -> Annotator:
    fitted = build_student(inputs.settings, fit.roles, inputs.labels.train, inputs.nlp.vocab)
    fitted.load(fit.weights_file, fit.values)
    taught = inputs.components.known_kinds(inputs.labelled)
    weights = digest(*(array.tobytes() for array in fit.values.values()))
    return Annotator(
        annotate=PipelineAnnotator(fitted.nlp, inputs.inference, inputs.components.needed_by(taught)).annotate,
        kinds=list(taught.values()),
        key=[weights, inputs.identity.model, code_digest(inputs.settings, inputs.nlp)],
        nlp=fitted.nlp,
    )
