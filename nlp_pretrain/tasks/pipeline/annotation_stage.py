"""The stage in which models annotate the raw text, a chunk at a time, with the chunks divided among the ranks."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc

from ...annotation import Kind, kind_named
from ...annotation.entities import add_entities
from ...annotation.segments import CHUNK_WORDS, chunks, segments
from ...annotation.selection import annotation_order
from ...annotation.store import AnnotatedCorpus, AnnotatedText, Chunk, chunk_path, read_chunk_bytes
from ...data.corpus import Corpus, Span, read_spans
from ...errors import InputError
from ...events import Notice
from ...inference.annotator import bounded_vocab
from ...training.task import Runtime
from ...utils import clock
from ...utils.files import digest, write_file
from .scoring import Annotate
from .stage_runner import StageRunner

_HELD_OUT_SHARE = 0.1
# Components count their labels in this many chunks. Of the others, only texts with a new label are added.
_SAMPLE_CHUNKS = 8
# At each sentence boundary, so that the student learns from lone sentences and from paragraphs.
_SPLIT_PROBABILITY = 0.5
_MAX_SHARE_OF_RUN = 0.8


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
        return Chunk(pieces, clock.now() - started_at)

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


class AnnotationStage:
    """Rank 0's cache decides what is there already. Each machine's first rank keeps a copy of every chunk."""

    def __init__(self, annotator: ChunkAnnotator, runner: StageRunner, runtime: Runtime) -> None:
        self._annotator = annotator
        self._runner = runner
        self._runtime = runtime
        self._comm = comm = runtime.comm
        with runner.cache.locked_folder("annotations", annotator.key) as folder:
            own_folder = folder
        self._folder: Path = comm.all_gather_object(own_folder)[comm.local_main_rank]
        self._n_chunks = 0
        self._lengths: list[NDArray[np.int32]] = []
        self._words = 0
        self._cached_words = 0
        # With the time that cached chunks once took, so that a second student leaves its time to training.
        self._seconds = 0.0
        self._sample: list[AnnotatedText] = []
        self._labels: set[tuple[str, str]] = set()
        self._first_chunk: list[AnnotatedText] = []

    def run(self, max_words: float) -> AnnotatedCorpus:
        """Collective: at least one chunk, and then as many as `max_words` and the stage's time allow."""
        runner = self._runner
        corpus = self._annotator.corpus
        runner.announce("annotation")
        seconds = runner.seconds("annotation")
        earlier_chunks = runner.n_chunks
        corpus_words = sum(part.n_words for part in corpus.train)
        planned = islice(
            self._annotator.chunks(), earlier_chunks or (None if math.isinf(max_words) else _count(max_words))
        )

        def has_time() -> bool:
            is_in_time = self._seconds < seconds and runner.elapsed < _MAX_SHARE_OF_RUN * runner.run_seconds
            return bool(earlier_chunks) or not self._words or is_in_time

        while (group := list(islice(planned, self._comm.world_size))) and self._add_chunks(group, has_time):
            runner.progress(max(self._words / min(corpus_words, max_words), self._seconds / seconds))
        if not self._words:
            raise InputError("The raw text has only white space, so there is nothing to annotate.")
        runner.n_chunks = self._n_chunks
        runner.summaries["annotation"] = {"words": self._words, "seconds": self._seconds}
        cached = f", {self._cached_words:,} of them from the cache" if self._cached_words else ""
        runner.finish(f"Annotated {self._words:,} of {corpus_words:,} words{cached}")
        if earlier_chunks and 2 * self._words < min(corpus_words, max_words) and 2 * self._seconds < seconds:
            self._runtime.emit(Notice("A continued run keeps to its annotations. For more, add --overwrite"))
        return self._result()

    def _add_chunks(self, group: list[list[Span]], has_time: Callable[[], bool]) -> bool:
        """A chunk for each rank. Returns whether all were added."""
        comm = self._comm
        numbers = range(self._n_chunks, self._n_chunks + len(group))
        stored, may_annotate = comm.run_on_main(
            lambda: ([read_chunk_bytes(self._folder, number) for number in numbers], has_time())
        )
        own = None
        if may_annotate and comm.rank < len(group) and stored[comm.rank] is None:
            own = self._annotator.annotate(group[comm.rank], numbers[comm.rank]).to_bytes()
        for number, old, new in zip(numbers, stored, comm.all_gather_object(own), strict=False):
            if (content := old or new) is None:
                return False
            if comm.is_local_main and (new or not comm.is_main):
                with self._runner.cache.locked_folder("annotations", self._annotator.key):
                    write_file(chunk_path(self._folder, number), content)
            self._count_chunk(Chunk.from_bytes(content), is_cached=bool(old))
        return True

    def _count_chunk(self, chunk: Chunk, *, is_cached: bool) -> None:
        if not self._n_chunks:
            self._first_chunk = chunk.texts
        for text in chunk.texts:
            labels = text.labels()
            if self._n_chunks < _SAMPLE_CHUNKS or not labels <= self._labels:
                self._sample.append(text)
                self._labels |= labels
        self._lengths.append(np.array([len(text) for text in chunk.texts], np.int32))
        self._n_chunks += 1
        self._words += chunk.words
        self._cached_words += chunk.words if is_cached else 0
        self._seconds += chunk.seconds / self._comm.world_size

    def _result(self) -> AnnotatedCorpus:
        # No rank reads a chunk before its machine has written them all.
        self._comm.barrier()
        first = self._first_chunk
        first_words = max(1, sum(map(len, first)))
        held_out = first[: int(len(first) * min(1.0, _HELD_OUT_SHARE * self._words / first_words))]
        return AnnotatedCorpus(
            corpus=self._annotator.corpus,
            folder=self._folder,
            lengths=[self._lengths[0][len(held_out) :], *self._lengths[1:]],
            held_out=held_out,
            sample=self._sample,
        )


def _count(words: float) -> int:
    return max(1, math.ceil(words / CHUNK_WORDS))
