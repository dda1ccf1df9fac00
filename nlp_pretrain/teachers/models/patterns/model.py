"""Matching patterns and terms. In a run, a place with no match is not taken to have no entity if it may have one."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from spacy.matcher import Matcher, PhraseMatcher
from spacy.tokens import Doc, Span
from spacy.util import filter_spans

from ....errors import InputError, brief
from ....events import Notice
from ....stages import StageOutput
from ....utils import clock
from ....utils.files import digest
from ..base import Chunks, Model, ModelRequest, outputs_of
from .files import Pattern
from .unlisted import Word, WordScores

# Raise it with any change to this package that alters the annotations.
_VERSION = 1
_MAX_FITTED_WORDS = 1_000_000
# What only a trained pipeline sets.
_ANNOTATED = {"TAG", "POS", "MORPH", "LEMMA", "DEP", "ENT_TYPE", "ENT_IOB", "ENT_ID", "ENT_KB_ID", "_"}


class PatternModel(Model):
    forks = is_partial = True
    fit_title = "Looking for names like the listed ones"

    def __init__(self, request: ModelRequest, patterns: Sequence[Pattern]) -> None:
        self.nlp = nlp = request.nlp
        self.labels = list(dict.fromkeys(pattern.label for pattern in patterns))
        self.outputs = outputs_of("ner", self.labels, has_scores=False)
        self.fingerprint = digest(_VERSION, patterns)
        self.origin = {"name": Path(request.name).name, "revision": None, "digest": self.fingerprint, "license": None}
        self._request = request
        self._exact, self._any_case = PhraseMatcher(nlp.vocab), PhraseMatcher(nlp.vocab, "LOWER")
        self._tokens = Matcher(nlp.vocab)
        for label, pattern, is_term in patterns:
            if isinstance(pattern, str):
                # Capitals tell a name from a common word.
                matcher = self._any_case if is_term and pattern.islower() else self._exact
                matcher.add(label, [nlp.make_doc(pattern)])
            else:
                self._add_tokens(label, pattern)
        self._wrong: set[tuple[str, str]] = set()
        self._wrong = self._contradicted(request.examples)
        self._scores: WordScores | None = None

    def fit(self, raw: Chunks, seconds: float, progress: Callable[[float], None]) -> StageOutput:
        started_at = clock.now()
        matched: list[tuple[Doc, list[Span]]] = []
        words, is_unlimited = 0, True
        for chunk in raw:
            progress(used := (clock.now() - started_at) / seconds)
            if words >= _MAX_FITTED_WORDS or not (is_unlimited := not words or used < 0.5):
                break
            matched += [(doc, self._matches(doc)) for doc in chunk]
            words += sum(map(len, chunk))
        if not any(spans for _, spans in matched):
            raise InputError(
                f"Nothing in {self._request.name} matches any of {words:,} words of the raw text.\n"
                "Check its spelling and letter case, or give more text."
            )
        content = json.dumps(WordScores.fit(matched, self.labels).by_word).encode()
        return StageOutput(content=content, words=words, seconds=clock.now() - started_at, is_unlimited=is_unlimited)

    def load(self, output: StageOutput) -> None:
        self._scores = WordScores({int(word): Word(*each) for word, each in json.loads(output.content).items()})

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        for doc in docs:
            spans = self._matches(doc)
            spans, unknown = self._scores.revise(doc, spans, self.labels) if self._scores else (spans, [])
            doc.set_ents(spans, missing=unknown)
        return list(docs)

    def _add_tokens(self, label: str, pattern: list[dict[str, object]]) -> None:
        if needed := sorted({key.upper() for token in pattern for key in token} & _ANNOTATED):
            raise InputError(
                f"{self._request.name} has a pattern for {label} that matches by {needed[0]}, which plain text lacks.\n"
                "Add an entity_ruler with these patterns to a trained pipeline, and give that one instead."
            )
        try:
            self._tokens.add(label, [pattern])
        # A regular expression is compiled here.
        except Exception as error:
            raise InputError(f"{self._request.name} has an invalid pattern for {label}: {brief(error)}") from None

    def _matches(self, doc: Doc) -> list[Span]:
        """The longest, where they overlap."""
        matchers = [each for each in (self._tokens, self._exact, self._any_case) if len(each)]
        spans = [span for matcher in matchers for span in matcher(doc, as_spans=True) if len(span)]
        return filter_spans([span for span in spans if not self._wrong or (span.text, span.label_) not in self._wrong])

    def _contradicted(self, examples: Sequence[Doc]) -> set[tuple[str, str]]:
        """The matches that the user's labels mostly have outside any entity, of the types that those labels have."""
        known = {span.label_ for doc in examples for span in doc.ents}
        margins: Counter[tuple[str, str]] = Counter()
        for span in (span for doc in examples for span in self._matches(doc) if span.label_ in known):
            margins[span.text, span.label_] += 1 if all(token.ent_iob_ == "O" for token in span) else -1
        if wrong := {key for key, margin in margins.items() if margin > 1}:
            self._request.emit(Notice(f"Your labels contradict {len(wrong):,} of the terms, which are left out"))
        return wrong
