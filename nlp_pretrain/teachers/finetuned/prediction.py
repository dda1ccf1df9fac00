"""The heads' predictions for some Docs, and the new Docs that hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc, Span

from ...annotation.docs import plain_copy
from ...annotation.scores import set_score
from ...data.lexicon import Ids
from .subwords import words_of


class Prediction:
    """Heads see the words of all Docs in one row. `columns` also has the white space between them."""

    def __init__(self, docs: Sequence[Doc]) -> None:
        self.docs = docs
        self.words = [words_of(doc) for doc in docs]
        self.lengths = [len(words) for words in self.words]
        # Where each Doc starts among all tokens, and at the end their number.
        self.offsets = np.cumsum([0, *map(len, docs)])
        # For each word: its Doc, and its place among all tokens.
        self.doc_ids = np.repeat(np.arange(len(docs)), self.lengths)
        self.positions = self.offsets[self.doc_ids] + np.array([w.i for words in self.words for w in words], np.int64)
        # For each word, whether it starts a Doc or, once they are predicted, a sentence.
        self.is_start: NDArray[np.bool_] = np.diff(self.doc_ids, prepend=-1) > 0
        # By spaCy's attribute name, for each token: strings, or the integers of `Doc.from_array`.
        self.columns: dict[str, NDArray[np.object_] | Ids] = {}
        # For each token, the probability of its entity tag.
        self.tag_scores = np.ones(self.offsets[-1])
        # By key: each span's first word, last word and label.
        self.spans: dict[str, list[tuple[int, int, str]]] = {}
        self.cats: list[dict[str, float]] = [{} for _ in docs]

    def set_strings(self, attribute: str, values: Sequence[str], *, on_spaces: str = "") -> None:
        """Set an attribute from a value for each word."""
        column = np.full(self.offsets[-1], on_spaces, object)
        column[self.positions] = values
        self.columns[attribute] = column

    def to_docs(self) -> list[Doc]:
        docs = []
        for source, start, cats in zip(self.docs, self.offsets, self.cats, strict=False):
            doc = plain_copy(source)
            if self.columns and len(doc):
                columns = [
                    _encode(doc, name, column[start : start + len(doc)]) for name, column in self.columns.items()
                ]
                table: Any = np.stack(columns, axis=1)
                doc.from_array(list(self.columns), table)
            for span in doc.ents if "ENT_IOB" in self.columns else ():
                score = float(self.tag_scores[start + span.start : start + span.end].prod())
                set_score(doc, span.start_char, span.end_char, span.label_, score)
            doc.cats = cats
            docs.append(doc)
        for key, spans in self.spans.items():
            for doc in docs:
                doc.spans[key] = []
            for first, last, label in spans:
                index = self.doc_ids[first]
                start, end = (self.positions[[first, last]] - self.offsets[index]).tolist()
                docs[index].spans[key].append(Span(docs[index], start, end + 1, label))
        return docs


def _encode(doc: Doc, attribute: str, column: NDArray[np.object_] | Ids) -> NDArray[np.uint64]:
    if column.dtype != object:
        return column.astype(np.uint64)
    # Added for each Doc, since a memory zone forgets its strings. A morphological analysis must outlive the zone.
    add = doc.vocab.morphology.add if attribute == "MORPH" else doc.vocab.strings.add
    ids = {value: add(value) if value else 0 for value in dict.fromkeys(column)}
    return np.array([ids[value] for value in column], np.uint64)
