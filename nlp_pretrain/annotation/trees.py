"""Dependency trees, and the sentence boundaries that they imply."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from spacy.pipeline import DependencyParser, SentenceRecognizer
from spacy.tokens import Doc
from spacy.training import Example

from .gold import Gold, Parse
from .kind import Kind


class Sentences(Kind):
    factory, component, assigns = "senter", SentenceRecognizer, "token.is_sent_start"
    noun = "sentence boundaries"
    attributes = ("SENT_START",)
    splits_sentences = True

    def has_values(self, doc: Doc) -> bool:
        # spaCy counts the first token of any Doc as a sentence's start.
        return len(doc) > 1 and self.is_in(doc)

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        return iter(())

    @classmethod
    def read_columns(cls, gold: Gold) -> bool:
        if not any(gold.columns.get("SENT_START", ())):
            gold.columns.pop("SENT_START", None)
        return True

    def align(self, example: Example, gold: Gold) -> None:
        gold.columns["SENT_START"] = example.get_aligned("SENT_START")


class Trees(Kind):
    factory, component, assigns = "parser", DependencyParser, "token.dep"
    noun = "dependencies"
    attributes = ("DEP", "HEAD")
    splits_sentences = True

    @classmethod
    def read_columns(cls, gold: Gold) -> bool:
        """Only for whole, projective trees."""
        if "HEAD" not in gold.columns:
            return True
        heads = [index + offset for index, offset in enumerate(gold.columns["HEAD"])]
        if not all(labels := gold.columns["DEP"]) or (starts := _sentence_starts(heads)) is None:
            return False
        gold.parse = Parse(heads, labels, starts)
        gold.columns["SENT_START"] = starts
        return True

    def align(self, example: Example, gold: Gold) -> None:
        heads, labels = self.for_update(example).get_aligned_parse()
        gold.parse = Parse(heads, labels, _aligned_sentence_starts(example))

    def for_update(self, example: Example) -> Example:
        """spaCy would take a token with no head for a root."""
        is_complete = example.reference.has_annotation("DEP", require_complete=True)
        return example if is_complete else PartialParse(example.predicted, example.reference)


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
