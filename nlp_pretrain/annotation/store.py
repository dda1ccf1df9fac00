"""Model-labelled texts in chunks. They refer to the token cache for their words."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
import srsly
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.tokens import Span as DocSpan
from spacy.training import Example
from thinc.types import Ints2d

from ..data.corpus import Corpus, Span, read_spans
from .docs import IOB_INSIDE

# The other columns are strings, which are empty where a token is not annotated.
_INTEGER_COLUMNS = ("HEAD", "SENT_START", "ENT_IOB")
_HELD_OUT_SHARE = 0.1
# Components count their labels in this many chunks. Of the others, only texts with a new label are added.
_SAMPLE_CHUNKS = 8
# Keys in the `user_data` of a teacher's Doc, and of a reference.
FINAL_CATS = "nlp_pretrain.final_cats"
_IS_RAW_TEXT = "nlp_pretrain.is_raw_text"


@dataclass
class AnnotatedText:
    """The tokens from `start` to `stop` of the corpus's training part number `part`, and their annotation."""

    part: int
    start: int
    stop: int
    # A value for each token, by spaCy's name for the attribute. HEAD is relative to the token.
    columns: dict[str, list[Any]] = field(default_factory=dict)
    # (start, end, label), by their key in `doc.spans`.
    spans: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    # Probabilities.
    cats: dict[str, float] = field(default_factory=dict)
    # Those of a teacher that has learned the held-out labels too, for the last fit.
    final_cats: dict[str, float] = field(default_factory=dict)
    # The words and spaces that the annotation is of, if the annotator has tokenised the text in another way.
    tokens: tuple[list[str], list[bool]] | None = None

    def __len__(self) -> int:
        return self.stop - self.start

    def moved(self, part: int, offset: int) -> "AnnotatedText":
        """For the same tokens in another place."""
        return replace(self, part=part, start=self.start + offset, stop=self.stop + offset)

    def add_column(self, doc: Doc, attribute: str) -> None:
        values = doc.to_array(attribute)
        if attribute in _INTEGER_COLUMNS:
            self.columns[attribute] = values.astype(np.int64).tolist()
        else:
            self.columns[attribute] = [doc.vocab.strings[value] for value in values.tolist()]

    @property
    def is_annotated(self) -> bool:
        return bool(self.cats or self.spans) or any(map(any, self.columns.values()))

    def labels(self) -> set[tuple[str, str]]:
        """Each label that a component has an output for, with its column or key."""
        columns = self.columns
        found = {(name, value) for name in ("TAG", "DEP", "ENT_TYPE") for value in columns.get(name, [])}
        found.update(zip(columns.get("POS", []), columns.get("MORPH", []), strict=True))
        found.update((key, label) for key, spans in self.spans.items() for _, _, label in spans)
        return found | {("cats", name) for name in self.cats}

    def doc(self, corpus: Corpus) -> Doc:
        """With no annotation."""
        return corpus.lexicon.doc(*read_spans([Span(corpus.train[self.part], self.start, self.stop)]))

    def example(self, corpus: Corpus) -> Example:
        predicted = self.doc(corpus)
        vocab = predicted.vocab
        reference = Doc(vocab, *self.tokens) if self.tokens else self.doc(corpus)
        columns = {
            name: np.array(values, np.int64).astype(np.uint64)
            if name in _INTEGER_COLUMNS
            else np.array([vocab.strings.add(value) for value in values], np.uint64)
            for name, values in self.columns.items()
            if name != "SENT_START" or "HEAD" not in self.columns
        }
        if columns:
            reference.from_array(list(columns), cast(Ints2d, np.stack(list(columns.values()), axis=1)))
        for key, spans in self.spans.items():
            reference.spans[key] = [DocSpan(reference, start, end, label) for start, end, label in spans]
        reference.cats = dict(self.cats)
        reference.user_data[_IS_RAW_TEXT] = True
        return Example(predicted, reference)

    def split(self, sentence_starts: Sequence[int]) -> Iterator["AnnotatedText"]:
        """Cut the text at those of these tokens that no span crosses. Categories are of the whole, and forbid it."""
        if self.cats or self.tokens:
            yield self
            return
        inside = {i for spans in self.spans.values() for start, end, _ in spans for i in range(start + 1, end)}
        inside.update(i for i, tag in enumerate(self.columns.get("ENT_IOB", [])) if tag == IOB_INSIDE)
        for first, last in pairwise(sorted({0, len(self), *(set(sentence_starts) - inside)})):
            yield replace(
                self,
                start=self.start + first,
                stop=self.start + last,
                columns={name: values[first:last] for name, values in self.columns.items()},
                spans={
                    key: [(start - first, end - first, label) for start, end, label in spans if first <= start < last]
                    for key, spans in self.spans.items()
                },
            )


def is_raw_text(example: Example) -> bool:
    """Whether it is an `AnnotatedText`'s, and not one of the user's labelled texts."""
    return _IS_RAW_TEXT in example.reference.user_data


def encode_texts(texts: Sequence[AnnotatedText]) -> bytes:
    return zlib.compress(srsly.msgpack_dumps([vars(text) for text in texts]), 3)


def decode_texts(content: bytes) -> list[AnnotatedText]:
    return [AnnotatedText(**text) for text in srsly.msgpack_loads(zlib.decompress(content))]


@dataclass(frozen=True, kw_only=True)
class AnnotatedCorpus:
    """Chunks of texts. They are read as they are needed, so memory doesn't grow with them."""

    corpus: Corpus
    read_chunk: Callable[[int], list[AnnotatedText]]
    # For each chunk, the lengths of its texts to train on.
    lengths: list[NDArray[np.int32]]
    # The first texts of the first chunk, which are not trained on.
    held_out: list[AnnotatedText]
    # Texts that between them have every label, to initialise components from.
    sample: list[AnnotatedText]

    @classmethod
    def of(
        cls, corpus: Corpus, chunks: Iterable[list[AnnotatedText]], read_chunk: Callable[[int], list[AnnotatedText]]
    ) -> "AnnotatedCorpus":
        """From one pass over the chunks."""
        lengths: list[NDArray[np.int32]] = []
        sample: list[AnnotatedText] = []
        first: list[AnnotatedText] = []
        seen: set[tuple[str, str]] = set()
        for number, texts in enumerate(chunks):
            first = first if number else texts
            for text in texts:
                if not (labels := text.labels()) <= seen or number < _SAMPLE_CHUNKS:
                    sample.append(text)
                    seen |= labels
            lengths.append(np.array([len(text) for text in texts], np.int32))
        share = _HELD_OUT_SHARE * sum(int(each.sum()) for each in lengths) / max(1, sum(map(len, first)))
        held_out = first[: int(len(first) * min(1.0, share))]
        lengths[:1] = [each[len(held_out) :] for each in lengths[:1]]
        return cls(corpus=corpus, read_chunk=read_chunk, lengths=lengths, held_out=held_out, sample=sample)

    @property
    def words(self) -> int:
        return sum(int(each.sum()) for each in self.lengths)

    @property
    def has_final_cats(self) -> bool:
        return any(text.final_cats for text in self.sample[:1])

    def with_final_cats(self) -> "AnnotatedCorpus":
        def read(number: int) -> list[AnnotatedText]:
            return [replace(text, cats=text.cats | text.final_cats) for text in self.read_chunk(number)]

        return replace(self, read_chunk=read)

    def first(self, words: int) -> "AnnotatedCorpus":
        """With only the chunks that make up so many words to train on."""
        count = 1 + int(np.searchsorted(np.cumsum([each.sum() for each in self.lengths]), words))
        return replace(self, lengths=self.lengths[:count])

    def training_texts(self, number: int) -> list[AnnotatedText]:
        return self.read_chunk(number)[0 if number else len(self.held_out) :]
