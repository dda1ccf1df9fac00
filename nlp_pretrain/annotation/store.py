"""Model-labelled texts in the cache: a file for each chunk, which refers to the token cache for its words."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
import srsly
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.tokens import Span as DocSpan
from spacy.training import Example
from thinc.types import Ints2d

from ..data.corpus import Corpus, Span, read_spans
from ..errors import PretrainError

# The other columns are strings, which are empty where a token is not annotated.
_INTEGER_COLUMNS = ("HEAD", "SENT_START", "ENT_IOB")
_INSIDE_ENTITY = 1
# A key in a reference's `user_data`.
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
    # The words and spaces that the annotation is of, if the annotator has tokenised the text in another way.
    tokens: tuple[list[str], list[bool]] | None = None

    def __len__(self) -> int:
        return self.stop - self.start

    def add_column(self, doc: Doc, attribute: str) -> None:
        values = doc.to_array(attribute)
        if attribute in _INTEGER_COLUMNS:
            self.columns[attribute] = values.astype(np.int64).tolist()
        else:
            self.columns[attribute] = [doc.vocab.strings[value] for value in values.tolist()]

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
        inside.update(i for i, tag in enumerate(self.columns.get("ENT_IOB", [])) if tag == _INSIDE_ENTITY)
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


@dataclass(frozen=True)
class Chunk:
    texts: list[AnnotatedText]
    # How long it took to annotate.
    seconds: float

    @property
    def words(self) -> int:
        return sum(map(len, self.texts))

    def to_bytes(self) -> bytes:
        content = srsly.msgpack_dumps({"texts": [vars(text) for text in self.texts], "seconds": self.seconds})
        return gzip.compress(content, compresslevel=3)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Chunk":
        stored = srsly.msgpack_loads(gzip.decompress(content))
        return cls([AnnotatedText(**text) for text in stored["texts"]], stored["seconds"])


def chunk_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.msgpack.gz"


def read_chunk_bytes(folder: Path, number: int) -> bytes | None:
    """None if the file is missing, or fails gzip's checksum."""
    try:
        content = chunk_path(folder, number).read_bytes()
        return content if gzip.decompress(content) else None
    except (OSError, EOFError, zlib.error):
        return None


@dataclass(frozen=True, kw_only=True)
class AnnotatedCorpus:
    """The first chunks in `folder`. They are read as they are needed, so memory doesn't grow with them."""

    corpus: Corpus
    folder: Path
    # For each chunk, the lengths of its texts to train on.
    lengths: list[NDArray[np.int32]]
    # The first texts of the first chunk, which are not trained on.
    held_out: list[AnnotatedText]
    # Texts that between them have every label, to initialise components from.
    sample: list[AnnotatedText]

    @property
    def words(self) -> int:
        return sum(int(each.sum()) for each in self.lengths)

    def training_texts(self, number: int) -> list[AnnotatedText]:
        if (content := read_chunk_bytes(self.folder, number)) is None:
            raise PretrainError(
                f"The annotations in {self.folder} were removed or damaged while the run used them.\n"
                "Run the same command again to make them anew, and to continue."
            )
        return Chunk.from_bytes(content).texts[0 if number else len(self.held_out) :]
