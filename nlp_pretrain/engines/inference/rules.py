"""spaCy's attribute ruler and rule-based lemmatizer. spaCy's own code judges each distinct token, once."""

import threading
from typing import Any

import numpy as np
from spacy.attrs import DEP, ENT_IOB, ENT_TYPE, IDS, LEMMA, MORPH, NORM, ORTH, POS, SENT_START, SPACY, TAG
from spacy.matcher import Matcher
from spacy.pipeline import AttributeRuler, Lemmatizer
from spacy.tokens import Doc

from ...annotation.doc_batch import DocBatch, distinct
from ..fused.matching import UnsupportedModel

# Those that a rule may set, and that it may match by. A word's own attributes, such as LOWER, follow from ORTH.
_SETTABLE = (TAG, POS, MORPH, LEMMA, DEP, NORM)
_MATCHABLE = (*_SETTABLE, SENT_START, SPACY, ENT_IOB, ENT_TYPE)
_UNSUPPORTED_KEYS = {"OP", "_", "ENT_ID", "ENT_KB_ID"}
_MAX_KNOWN_TOKENS = 200_000
# In a smaller batch, spaCy's loop is quicker.
_MIN_TOKENS = 100


class FusedAttributeRuler:
    """A pattern matches where each of its tokens does, so each of those is matched as a pattern of its own."""

    def __init__(self, pipe: AttributeRuler) -> None:
        self._pipe = pipe
        self._n_rules = len(pipe.attrs)
        self._matcher = Matcher(pipe.vocab)
        # For each pattern: its tokens' numbers, the one that it changes, and the attributes that it sets.
        self._patterns: list[tuple[list[int], int, dict[Any, Any]]] = []
        self._numbers: dict[int, int] = {}
        keys: set[str] = set()
        rules: list[Any] = pipe.patterns
        for rule, attributes in zip(rules, pipe.attrs, strict=True):
            for pattern in rule["patterns"]:
                keys.update(str(key).upper() for token in pattern for key in token)
                is_plain = attributes.keys() <= set(_SETTABLE) and -len(pattern) <= rule["index"] < len(pattern)
                if not is_plain or keys & _UNSUPPORTED_KEYS or any(map(str.isdecimal, keys)):
                    raise UnsupportedModel("its patterns have operators or extensions")
                self._patterns.append((list(map(self._add, pattern)), rule["index"] % len(pattern), attributes))
        matched = {IDS.get(key.removeprefix("IS_") if key == "IS_SENT_START" else key) for key in keys}
        self._read = [each for each in _MATCHABLE if each in matched]
        self._lock = threading.Lock()
        # By a distinct token's key: the numbers of the patterns' tokens that it matches.
        self._known: dict[int, list[int]] = {}

    def __call__(self, batch: DocBatch) -> None:
        # Rules may have been added since.
        if len(batch) < _MIN_TOKENS or len(self._pipe.attrs) != self._n_rules:
            for doc in batch.docs:
                self._pipe(doc)
            return
        matches, indices = self._match(batch)
        columns = dict(zip(_SETTABLE, batch.read(*_SETTABLE), strict=True))
        stops = np.repeat(batch.bounds[1:], batch.lengths)
        occurs = matches.any(axis=1)
        changed: set[int] = set()
        for numbers, index, attributes in self._patterns:
            if occurs[numbers].all():
                starts = np.flatnonzero(matches[numbers[0]][indices])
                starts = starts[starts + len(numbers) <= stops[starts]]
                for offset, number in enumerate(numbers[1:], start=1):
                    starts = starts[matches[number][indices[starts + offset]]]
                for attribute, value in attributes.items():
                    columns[attribute][starts + index] = value
                changed.update(attributes)
        if changed:
            batch.write({attribute: columns[attribute] for attribute in changed})

    def _add(self, token: dict[str, Any]) -> int:
        number = len(self._numbers)
        self._numbers[self._pipe.vocab.strings.add(str(number))] = number
        self._matcher.add(str(number), [[token]])
        return number

    def _match(self, batch: DocBatch) -> tuple[Any, Any]:
        """(patterns' tokens, distinct tokens): whether they match. And each token's index among the distinct ones."""
        columns = batch.read(ORTH, *self._read)
        unique, examples, indices = distinct(list(columns))
        keys = unique.tolist()
        with self._lock:
            if len(self._known) > _MAX_KNOWN_TOKENS:
                self._known = {}
            if new := [index for index, key in enumerate(keys) if key not in self._known]:
                words, *values = columns[:, examples[new]]
                doc = Doc(batch.vocab, words=words.tolist())
                if values:
                    DocBatch([doc]).write(dict(zip(self._read, values, strict=True)))
                found: dict[int, list[int]] = {keys[index]: [] for index in new}
                for name, start, _ in self._matcher(doc, allow_missing=True):
                    found[keys[new[start]]].append(self._numbers[name])
                self._known |= found
            lists = [self._known[key] for key in keys]
        matches = np.zeros((len(self._numbers), len(keys)), bool)
        matches[
            [number for each in lists for number in each], np.repeat(np.arange(len(keys)), list(map(len, lists)))
        ] = True
        return matches, indices


class FusedRuleLemmatizer:
    """Those of spaCy's languages read nothing of a token but these attributes."""

    def __init__(self, pipe: Lemmatizer) -> None:
        self._pipe = pipe

    def __call__(self, batch: DocBatch) -> None:
        pipe = self._pipe
        if len(batch) < _MIN_TOKENS:
            for doc in batch.docs:
                pipe(doc)
            return
        # It checks its tables.
        pipe(Doc(batch.vocab))
        columns = batch.read(LEMMA, ORTH, POS, MORPH, SENT_START)
        _, examples, indices = distinct(list(columns))
        lemmas = columns[0, examples]
        # In the texts' order, since Spanish's cache makes a lemma depend on which token came first.
        np.minimum.at(examples, indices, np.arange(len(batch)))
        texts = batch.text_of(examples)
        places = np.column_stack([texts, examples - batch.bounds[texts]]).tolist()
        for index in np.argsort(examples).tolist():
            if pipe.overwrite or not lemmas[index]:
                text, token = places[index]
                lemmas[index] = batch.vocab.strings.add(pipe.lemmatize(batch.docs[text][token])[0])
        batch.write({LEMMA: lemmas[indices]})
