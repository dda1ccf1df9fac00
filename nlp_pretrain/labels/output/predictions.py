"""A model's annotations of Docs, as the keys that `apply` adds to each record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from spacy.attrs import DEP, ENT_IOB, HEAD, IDX, LEMMA, LENGTH, MORPH, ORTH, POS, SENT_START, TAG
from spacy.language import Language
from spacy.pipeline import MultiLabel_TextCategorizer, TextCategorizer
from spacy.tokens import Doc, Span

from ...annotation.doc_batch import DocBatch
from ...annotation.scores import score_of
from ..forms.rows import Fields

_TOKEN_KEYS = {"tag": TAG, "pos": POS, "morph": MORPH, "lemma": LEMMA, "dep": DEP, "is_sent_start": SENT_START}
_DECIMALS = 6


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What a model gives, so that a text in which it finds nothing has the same keys as the others."""

    # Each classifier's categories, with its threshold, or None if it chooses one.
    classifiers: Sequence[tuple[Sequence[str], float | None]] = ()
    has_spans: bool = False
    token_keys: frozenset[str] = field(default_factory=frozenset)
    # Otherwise its categories are zeros and ones, and not probabilities.
    has_scores: bool = True

    @classmethod
    def of(cls, nlp: Language) -> "Outputs":
        assigns = {each for name in nlp.pipe_names for each in nlp.get_pipe_meta(name).assigns}
        classifiers = [
            (pipe.labels, pipe.cfg["threshold"] if isinstance(pipe, MultiLabel_TextCategorizer) else None)
            for _, pipe in nlp.pipeline
            if isinstance(pipe, TextCategorizer)
        ]
        return cls(
            classifiers=classifiers,
            has_spans=bool(assigns & {"doc.ents", "doc.spans"}),
            token_keys=frozenset(key for key in _TOKEN_KEYS if f"token.{key}" in assigns),
        )


def answers(docs: Sequence[Doc], outputs: Outputs, *, with_score: bool) -> list[Fields]:
    """`with_score` gives the score of `label` in place of `cats`, as a table has it."""
    # A component need not declare what it sets.
    known = {name for names, _ in outputs.classifiers for name in names}
    if others := [
        name
        for name in dict.fromkeys(name for doc in docs if len(doc.cats) > len(known) for name in doc.cats)
        if name not in known
    ]:
        is_exclusive = all(abs(sum(doc.cats.get(name, 0) for name in others) - 1) < 0.01 for doc in docs if len(doc))
        outputs = replace(outputs, classifiers=[*outputs.classifiers, (others, None if is_exclusive else 0.5)])
    found: list[Fields] = [{} for _ in docs]
    # None for a text that the model has left unannotated.
    spans = [_spans(doc) if outputs.has_scores or doc.has_annotation(ENT_IOB) else None for doc in docs]
    for answer, own in zip(found, spans if outputs.has_spans or any(spans) else (), strict=False):
        answer["spans"] = own
    if outputs.classifiers:
        _add_categories(found, docs, outputs, with_score=with_score)
    for answer, tokens in zip(found, _tokens(docs, outputs), strict=False):
        answer["tokens"] = tokens
    return found


def _spans(doc: Doc) -> list[Fields]:
    """The entities, and then each group's spans."""
    found = [_span(span) for span in doc.ents]
    for key, group in doc.spans.items():
        scores = group.attrs.get("scores", ())
        for index, span in enumerate(group):
            fields = _span(span) | {"group": key}
            if fields["score"] is None and len(scores) == len(group):
                fields["score"] = round(float(scores[index]), _DECIMALS)
            found.append(fields)
    return found


def _span(span: Span) -> Fields:
    score = score_of(span)
    fields = {"start": span.start_char, "end": span.end_char, "label": span.label_}
    fields["score"] = score and round(score, _DECIMALS)
    return fields | ({"kb_id": span.kb_id_} if span.kb_id else {}) | ({"id": span.id_} if span.id else {})


def _add_categories(found: list[Fields], docs: Sequence[Doc], outputs: Outputs, *, with_score: bool) -> None:
    """A text that is blank, or that the model has left unannotated, has no label."""
    names = [name for own, _ in outputs.classifiers for name in own]
    scores = np.array([list(map(doc.cats.get, names)) for doc in docs], np.float64).reshape(len(docs), len(names))
    is_chosen = np.zeros(scores.shape, bool)
    first = 0
    for own, threshold in outputs.classifiers:
        columns = slice(first, first := first + len(own))
        if threshold is None:
            is_chosen[np.arange(len(docs)), columns.start + scores[:, columns].argmax(axis=1)] = True
        else:
            is_chosen[:, columns] = scores[:, columns] >= threshold
    is_single = [threshold for _, threshold in outputs.classifiers] == [None]
    chosen: list[list[int]] = [[] for _ in docs]
    for text, column in np.argwhere(is_chosen).tolist():
        chosen[text].append(column)
    for answer, doc, row, indices in zip(found, docs, scores.round(_DECIMALS).tolist(), chosen, strict=True):
        label: Any = None
        score: Any = None
        if is_answered := bool(doc.cats) and not all(token.is_space for token in doc):
            indices.sort(key=row.__getitem__, reverse=True)
            label, score = [names[index] for index in indices], [row[index] for index in indices]
            label, score = (label[0], score[0]) if is_single else (label, score)
        if with_score:
            answer |= {"label": label, "score": score if outputs.has_scores else None}
        elif outputs.has_scores:
            answer |= {"cats": dict(zip(names, row, strict=True)) if is_answered else {}, "label": label}
        else:
            answer |= {"label": label, "score": None}


def _tokens(docs: Sequence[Doc], outputs: Outputs) -> list[list[Fields]]:
    """For each Doc, or for none if the model sets nothing on tokens."""
    if not any(map(len, docs)):
        return [[] for _ in docs] if outputs.token_keys else []
    batch = DocBatch(docs)
    words, offsets, lengths, heads, *values = batch.read(ORTH, IDX, LENGTH, HEAD, *_TOKEN_KEYS.values())
    columns = dict(zip(_TOKEN_KEYS, values, strict=True))
    indices = np.arange(len(batch)) - np.repeat(batch.bounds[:-1], batch.lengths)
    # spaCy counts the first token of any Doc as a sentence's start.
    keys = [
        key
        for key, each in columns.items()
        if key in outputs.token_keys or each[indices >= (key == "is_sent_start")].any()
    ]
    if not keys:
        return []

    def strings(column: Any, text_of: Callable[[str], str] = str) -> list[str]:
        distinct, inverse = np.unique(column, return_inverse=True)
        texts = np.array([text_of(batch.vocab.strings[each]) for each in distinct.tolist()], object)
        return list(texts[inverse].tolist())

    lists = {"text": strings(words), "start": offsets.tolist(), "end": (offsets + lengths).tolist()}
    for key in keys:
        if key == "dep":
            lists["head"] = (heads.astype(np.int64) + indices).tolist()
        if key == "is_sent_start":
            lists[key] = (columns[key] == 1).tolist()
        else:
            lists[key] = strings(columns[key], (lambda text: "" if text == "_" else text) if key == "morph" else str)
    tokens = [dict(zip(lists, row)) for row in zip(*lists.values(), strict=True)]  # noqa: B905
    return [tokens[text] for text in batch.texts]
