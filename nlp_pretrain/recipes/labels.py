"""What the user's labels annotate, and so which components can learn from them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from spacy.language import Language
from spacy.tokens import Doc

from ..annotation import Kind, kind_named
from ..config.schema import RunSettings, validate
from ..errors import InputError
from ..events import Emit, Event, Notice, RunWarning
from ..labels import read_labels
from ..labels.holdout import shared_message, text_key
from ..labels.tokenizer import TOO_MANY, check_tokenizer, mismatch
from .components import FACTORIES, Component
from .options import InitOptions

DEFAULT_MIN_ACTION_FREQ = 30
# A threshold of 5 suits 8,000 words, and spaCy's default is reached at 48,000.
_WORDS_PER_ACTION = 1600
# A spancat's time grows with its longest n-gram, so the longest few spans are given up.
_SPANS_COVERED = 0.99
_CHEAP_SPAN_LENGTH = 8
_MAX_SPAN_LENGTH = 32


class LabelFiles:
    """The Docs of `--train`, if it is given. What is wrong in the files is reported once the components are known."""

    def __init__(self, options: InitOptions, nlp: Language) -> None:
        self._options = options
        self._nlp = nlp
        self._run = validate(RunSettings, dict(options.reading), "run")
        self._events: list[Event] = []
        self._kinds: list[Kind] = []
        self._dev: list[Doc] = []
        self.docs: list[Doc] = []
        if options.train:
            # Not yet strict: what a guess at the components can't use may suit the real ones.
            lenient = self._run.model_copy(update={"strict": False})
            self.docs = read_labels(
                options.train, None, nlp, lenient, self._events.append, dev_splits=(), is_guess=True
            ).train

    def read_for(self, components: Sequence[Component]) -> None:
        """Read them again with `--dev`, as a run of these components will."""
        self._kinds = [component.kind for component in components]
        has_spancat = any(kind.factory == "spancat" for kind in self._kinds)
        # The first reading may have said why it chose a spancat.
        self._events = [
            each for each in self._events if isinstance(each, Notice) and has_spancat and "spancat" in each.text
        ]
        options = self._options
        found = read_labels(options.train, options.dev, self._nlp, self._run, self._events.append, kinds=self._kinds)
        self.docs, self._dev = found.train, found.dev

    def fit_tokenizer(self) -> bool:
        """Whether the tokenizer gives most of what the components are to learn."""
        return mismatch(self.docs, self._nlp, self._kinds) <= TOO_MANY

    def report(self, emit: Emit, *, checks_tokens: bool) -> None:
        """Emit what the reader found, and check the tokenizer and `--dev`."""
        for event in dict.fromkeys(self._events):
            emit(event)
        if checks_tokens:
            check_tokenizer(self.docs, self._nlp, self._kinds, emit)
        if not self._dev:
            return
        dev = (
            f"--dev {self._options.dev}"
            if self._options.dev
            else f"The validation split of {self._options.train_names}"
        )
        if self._kinds and not any(kind.is_in(doc) for kind in self._kinds for doc in self._dev):
            raise InputError(f"{dev} annotates nothing that the pipeline predicts, so it can give no score.")
        texts = {text_key(doc.text) for doc in self.docs}
        n_shared = sum(text_key(doc.text) in texts for doc in self._dev)
        if n_shared == len(self._dev) and self._options.dev:
            raise InputError(f"Every text of {dev} is in --train too. Give other texts, or leave --dev out.")
        if n_shared:
            emit(RunWarning(shared_message(n_shared, len(self._dev))))

    def annotate(self, kind: Kind) -> bool:
        return any(map(kind.has_values, self.docs))

    def components(self) -> list[Component]:
        """A component for each kind of annotation."""
        kinds = [kind for factory in FACTORIES for kind in self._candidates(factory) if self.annotate(kind)]
        return [Component(kind.factory, kind) for kind in kinds]

    def _candidates(self, factory: str) -> list[Kind]:
        if factory == "spancat":
            return [kind_named(factory, key) for key in sorted({key for doc in self.docs for key in doc.spans})]
        if factory == "senter":
            has_boundaries = any(token.is_sent_start for doc in self.docs for token in doc[1:])
            return [kind_named(factory)] if has_boundaries and not self.annotate(kind_named("parser")) else []
        if kind_named(factory).is_classifier and (factory == "textcat") != self._are_categories_exclusive():
            return []
        return [kind_named(factory)]

    def _are_categories_exclusive(self) -> bool:
        has_one_each = all(sum(value > 0.5 for value in doc.cats.values()) == 1 for doc in self.docs if doc.cats)
        return has_one_each and len(self.categories) > 1

    @property
    def categories(self) -> list[str]:
        return sorted({name for doc in self.docs for name in doc.cats})

    def summary(self) -> str:
        return ", ".join(component.kind.description for component in self.components()) or "nothing"

    def fit(self, component: Component, emit: Emit) -> Component:
        """The new component, with the settings that depend on the labels."""
        if component.kind.factory == "parser":
            return replace(component, min_action_freq=self.min_action_freq(DEFAULT_MIN_ACTION_FREQ, emit))
        if component.kind.factory == "spancat" and self.annotate(component.kind):
            sizes = {*component.sizes, *self._span_sizes(component.kind.spans_key, emit)}
            return replace(component, sizes=tuple(sorted(sizes)))
        if component.kind.is_classifier:
            return replace(component, categories=component.categories.union(self.categories))
        return component

    def min_action_freq(self, current: int, emit: Emit) -> int | None:
        """A lower threshold than `current`, if there are too few labels for that one."""
        words = sum(token.has_dep() for doc in self.docs for token in doc)
        lowered = max(1, words // _WORDS_PER_ACTION)
        if not words or lowered >= current:
            return None
        emit(
            Notice(
                f"With {words:,} parsed words, the parser's min_action_freq is lowered from {current} to {lowered}, "
                "so that it learns the rarer relations too."
            )
        )
        return lowered

    def _span_sizes(self, key: str, emit: Emit) -> range:
        lengths = sorted(len(span) for doc in self.docs for span in doc.spans.get(key, ()))
        percentile = lengths[math.ceil(_SPANS_COVERED * len(lengths)) - 1]
        longest = max(1, min(lengths[-1], max(percentile, _CHEAP_SPAN_LENGTH), _MAX_SPAN_LENGTH))
        if n_longer := sum(length > longest for length in lengths):
            emit(
                RunWarning(
                    f"The spancat considers spans of up to {longest} tokens, which leaves out {n_longer:,} of the "
                    f"{len(lengths):,} under {key!r}. To find those too, add to its suggester's sizes."
                )
            )
        return range(1, longest + 1)
