"""A text's annotation as plain lists, aligned to the tokens that the pipeline's own tokenizer makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from spacy.training import Example

from ..corpus import Corpus, Span, read_spans
from .layer import Layer
from .store import AnnotatedText

# spaCy's values of ENT_IOB.
_INSIDE, _OUTSIDE, _BEGIN = 1, 2, 3
_STRING_COLUMNS = {"tagger": ("TAG",), "morphologizer": ("POS", "MORPH"), "trainable_lemmatizer": ("LEMMA",)}


@dataclass(frozen=True)
class Parse:
    """A projective parse. An item is None where it is unknown."""

    heads: Sequence[int | None]
    labels: Sequence[str | None]
    sentence_starts: Sequence[bool | None]


@dataclass
class Gold:
    """What the components learn from a text. It lacks the layers that the text is not annotated with."""

    words: list[str]
    # TAG, POS, MORPH, LEMMA and SENT_START, as `Example.get_aligned` gives them: None where tokens don't align.
    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    parse: Parse | None = None
    # BILUO tags, and None where the tag is unknown.
    entities: Sequence[str | None] | None = None
    spans: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    cats: dict[str, float] = field(default_factory=dict)


class PartialParse(Example):
    """An example in which the tokens with no dependency label have no known head."""

    def get_aligned_parse(self, projectivize: bool = True) -> tuple[list[Any], list[Any]]:
        """A partial tree can't be made projective, so the arcs that cross another count as unknown too."""
        heads, deps = super().get_aligned_parse(projectivize=False)
        known = [i for i, dep in enumerate(self.get_aligned("DEP")) if dep and heads[i] is not None]
        # A root's arc comes from before the first token.
        arcs = np.array([sorted((i, heads[i])) if heads[i] != i else (-1, i) for i in known]).reshape(-1, 2)
        left, right = arcs.T
        crosses = (left[:, None] < left) & (left < right[:, None]) & (right[:, None] < right)
        kept = {
            i for i, is_crossed in zip(known, crosses.any(axis=0) | crosses.any(axis=1), strict=True) if not is_crossed
        }
        return (
            [head if i in kept else None for i, head in enumerate(heads)],
            [dep if i in kept else None for i, dep in enumerate(deps)],
        )


def for_parser(example: Example) -> Example:
    """spaCy would take a token with no head for a root."""
    is_complete = example.reference.has_annotation("DEP", require_complete=True)
    return example if is_complete else PartialParse(example.predicted, example.reference)


def gold_of_example(example: Example, layers: Sequence[Layer]) -> Gold:
    reference = example.reference
    layers = [layer for layer in layers if layer.is_in(reference)]
    words = [token.text for token in example.predicted]
    # spaCy's alignment takes ten times as long, and most texts need none.
    if np.array_equal(example.predicted.to_array("ORTH"), reference.to_array("ORTH")):
        text = AnnotatedText(0, 0, len(words))
        for layer in layers:
            text.add_layer(reference, layer)
        if gold := _from_columns(text, words):
            return gold
    return _align(example, words, layers)


def gold_of_text(text: AnnotatedText, corpus: Corpus, layers: Sequence[Layer]) -> Gold:
    if not text.tokens:
        ids, _ = read_spans([Span(corpus.train[text.part], text.start, text.stop)])
        if gold := _from_columns(text, corpus.lexicon.strings(ids)[0]):
            return gold
    return gold_of_example(text.example(corpus), layers)


def _from_columns(text: AnnotatedText, words: list[str]) -> Gold | None:
    """For a text that is annotated on the pipeline's own tokens. None if its parse is partial or not projective."""
    gold = Gold(words, dict(text.columns), spans=text.spans, cats=text.cats)
    if "HEAD" in text.columns:
        heads = [index + offset for index, offset in enumerate(text.columns["HEAD"])]
        labels = text.columns["DEP"]
        if not all(labels) or (starts := _sentence_starts(heads)) is None:
            return None
        gold.parse = Parse(heads, labels, starts)
        gold.columns["SENT_START"] = starts
    if any(text.columns.get("ENT_IOB", ())):
        gold.entities = _biluo(text.columns["ENT_IOB"], text.columns["ENT_TYPE"], words)
    if not any(gold.columns.get("SENT_START", ())):
        gold.columns.pop("SENT_START", None)
    return gold


def _sentence_starts(heads: Sequence[int]) -> list[bool] | None:
    """For each token, whether it starts a tree. None unless the trees are projective.

    They are projective if arc-standard shifts and reductions can build them, and then only roots stay on the stack.
    """
    waiting = [0] * len(heads)
    for child, head in enumerate(heads):
        waiting[head] += head != child
    left_edges = list(range(len(heads)))
    stack: list[int] = []
    for token in range(len(heads)):
        while stack and heads[stack[-1]] == token and not waiting[stack[-1]]:
            left_edges[token] = left_edges[stack.pop()]
            waiting[token] -= 1
        stack.append(token)
        while len(stack) > 1 and heads[stack[-1]] == stack[-2] and not waiting[stack[-1]]:
            waiting[heads[stack.pop()]] -= 1
    if any(heads[token] != token for token in stack):
        return None
    starts = {left_edges[root] for root in stack}
    return [token in starts for token in range(len(heads))]


def _biluo(iob: Sequence[int], types: Sequence[str], words: Sequence[str]) -> list[str | None]:
    tags: list[str | None] = []
    for tag, following, label, word in zip(iob, [*iob[1:], _OUTSIDE], types, words, strict=True):
        if label and tag in (_BEGIN, _INSIDE):
            continuing, ending = "BU" if tag == _BEGIN else "IL"
            tags.append(f"{continuing if following == _INSIDE else ending}-{label}")
        else:
            tags.append("O" if tag == _OUTSIDE or word.isspace() else None)
    return tags


def _align(example: Example, words: list[str], layers: Sequence[Layer]) -> Gold:
    gold = Gold(words, cats=example.reference.cats)
    for layer in layers:
        for name in _STRING_COLUMNS.get(layer.kind, ()):
            gold.columns[name] = example.get_aligned(name, as_string=True)
        if layer.kind == "senter":
            gold.columns["SENT_START"] = example.get_aligned("SENT_START")
        elif layer.kind == "parser":
            heads, labels = for_parser(example).get_aligned_parse()
            gold.parse = Parse(heads, labels, _aligned_sentence_starts(example))
        elif layer.kind == "ner":
            gold.entities = [None if tag == "-" else tag for tag in example.get_aligned_ner()]
        elif layer.kind == "spancat":
            spans = example.get_aligned_spans_y2x(example.reference.spans[layer.spans_key], allow_overlap=True)
            gold.spans[layer.spans_key] = [(span.start, span.end, span.label_) for span in spans]
    return gold


def _aligned_sentence_starts(example: Example) -> Sequence[bool | None]:
    """All are unknown if a token straddles two sentences."""
    unknown = [None] * len(example)
    if not example.reference.has_annotation("SENT_START"):
        return unknown
    starts = [False] * len(example)
    last = -1
    for sentence in example.reference.sents:
        if len(tokens := example.alignment.y2x[sentence.start : sentence.end]):
            if tokens[0] <= last:
                return unknown
            starts[tokens[0]] = True
            last = tokens[-1]
    return starts
