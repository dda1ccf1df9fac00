"""Initialising components from annotated raw text, so that they get its labels and none of its words.

A pipeline is handed on, and raw text is often private. spaCy saves every string that a vocab has met, and a
lemmatizer's edit trees spell out the parts of a word that they replace.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from spacy.pipeline import EditTreeLemmatizer
from spacy.tokens import Doc, Span
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.types import Ints2d

from ...annotation.store import is_raw_text

_LABEL_COLUMNS = ("TAG", "POS", "MORPH", "DEP", "ENT_TYPE")
# An edit tree of the raw text is kept if this many distinct words have it.
_MIN_WORDS_OF_RULE = 3
# A shorter part of a word, such as "ing", is an affix even where it also occurs alone.
_MIN_WORD_LENGTH = 5


def redacted(example: Example, vocab: Vocab) -> Example:
    """The example on `vocab`, with placeholders for its words and no lemmas. Its tokens align as they did."""
    original = example.reference
    predicted, reference = _placeholders([example.predicted, original], vocab)
    structure = ["HEAD"] if original.has_annotation("DEP") else ["SENT_START"]
    columns: list[int | str] = [*_LABEL_COLUMNS, "ENT_IOB", *structure]
    values = original.to_array(columns)
    for key in np.unique(values[:, : len(_LABEL_COLUMNS)]).tolist():
        vocab.strings.add(original.vocab.strings[key])
    reference.from_array(columns, cast(Ints2d, values))
    for key, spans in original.spans.items():
        reference.spans[key] = [Span(reference, span.start, span.end, span.label_) for span in spans]
    reference.cats = original.cats
    return Example(predicted, reference)


def _placeholders(docs: Sequence[Doc], vocab: Vocab) -> Iterator[Doc]:
    """For tokenisations of one text. A token has a letter for each of the pieces that their boundaries cut it into."""
    ends = [np.cumsum([0, *(len("".join(token.text.split())) for token in doc)]) for doc in docs]
    boundaries = np.unique(np.concatenate(ends))
    for doc, own in zip(docs, ends, strict=True):
        words = ["x" * count or " " for count in np.diff(np.searchsorted(boundaries, own)).tolist()]
        yield Doc(vocab, words, [bool(token.whitespace_) for token in doc])


def add_lemma_rules(pipe: EditTreeLemmatizer, sample: Sequence[Example], *, for_training: bool) -> None:
    """Give a new lemmatizer the classes that spaCy would: one for each edit tree that is frequent enough.

    A tree that could reveal a word of the raw text is replaced by the one that leaves a word as it is. Its words still
    learn that class, since spaCy would otherwise teach them the first class's tree.
    """
    scratch = EditTreeLemmatizer(Vocab(), pipe.model)
    uses: defaultdict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
    labelled = set()
    raw_words = set()
    for example in sample:
        is_raw = is_raw_text(example)
        for token in example.reference:
            if is_raw:
                raw_words.add(_letters_and_digits(token.text))
            if token.lemma:
                tree = scratch.trees.add(token.text, token.lemma_)
                uses[tree][token.text, token.lemma_] += 1
                if not is_raw:
                    labelled.add(tree)
    long_words = {word for word in raw_words if len(word) >= _MIN_WORD_LENGTH}
    for tree, pairs in uses.items():
        if pairs.total() < pipe.min_tree_freq:
            continue
        is_shared = len({word.casefold() for word, _ in pairs}) >= _MIN_WORDS_OF_RULE
        spelt = {_letters_and_digits(text) for text in _strings_of(scratch, tree)}
        is_kept = tree in labelled or (is_shared and spelt.isdisjoint(long_words))
        pair = next(iter(pairs))
        if is_kept or for_training:
            pipe.tree2label[pipe.trees.add(*pair)] = len(pipe.labels)
        pipe.cfg["labels"].append(pipe.trees.add(*(pair if is_kept else ("x", "x"))))


def _strings_of(pipe: Any, tree: int) -> Iterator[str]:
    """What a tree replaces, and what it puts in its place."""
    node = pipe.trees[tree]
    if "orig" in node:
        yield from (pipe.vocab.strings[node[key]] for key in ("orig", "subst"))
    else:
        for child in (node["prefix_tree"], node["suffix_tree"]):
            # A missing child has the greatest id there can be.
            if child < len(pipe.trees):
                yield from _strings_of(pipe, child)


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
