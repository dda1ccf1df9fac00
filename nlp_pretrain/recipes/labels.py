"""What the user's labels annotate, and so which components can learn from them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from spacy.language import Language
from spacy.tokens import Doc

from ..config.schema import RunSettings, validate
from ..data.annotation import Kind, Layer
from ..errors import InputError
from ..events import Emit, Event, Notice, RunWarning
from ..labels import read_labels
from ..labels.holdout import shared_message, text_key
from ..labels.tokenizer import TOO_MANY, check_tokenizer, mismatch
from .components import KINDS, Component, describe
from .options import InitOptions

DEFAULT_MIN_ACTION_FREQ = 30
# A threshold of 5 suits 8,000 words, and spaCy's default is reached at 48,000.
_WORDS_PER_ACTION = 1600
# A spancat's time grows with its longest n-gram, so the longest few spans are given up.
_SPANS_COVERED = 0.99
_CHEAP_SPAN_LENGTH = 8
_MAX_SPAN_LENGTH = 32
_TOKEN_VALUES = {"tagger": "tag_", "trainable_lemmatizer": "lemma_", "parser": "dep_"}


class Labels:
    """The Docs of `--train`, if it is given. What is wrong in the files is reported once the components are known."""

    def __init__(self, options: InitOptions, nlp: Language) -> None:
        self._options = options
        self._nlp = nlp
        self._run = validate(RunSettings, dict(options.reading), "run")
        self._events: list[Event] = []
        self._layers: list[Layer] = []
        self._dev: list[Doc] = []
        self.docs: list[Doc] = []
        if options.train is not None:
            # Not yet strict: what a guess at the components can't use may suit the real ones.
            lenient = self._run.model_copy(update={"strict": False})
            self.docs = read_labels(
                options.train, None, nlp, lenient, self._events.append, dev_splits=(), is_guess=True
            ).train

    def read_for(self, components: Sequence[Component]) -> None:
        """Read them again with `--dev`, as a run of these components will."""
        self._layers = [component.layer for component in components]
        has_spancat = any(layer.kind == "spancat" for layer in self._layers)
        # The first reading may have said why it chose a spancat.
        self._events = [
            each for each in self._events if isinstance(each, Notice) and has_spancat and "spancat" in each.text
        ]
        options = self._options
        found = read_labels(options.train, options.dev, self._nlp, self._run, self._events.append, layers=self._layers)
        self.docs, self._dev = found.train, found.dev

    def fit_tokenizer(self) -> bool:
        """Whether the tokenizer gives most of what the components are to learn."""
        return mismatch(self.docs, self._nlp, self._layers) <= TOO_MANY

    def report(self, emit: Emit, *, checks_tokens: bool) -> None:
        """Emit what the reader found, and check the tokenizer and `--dev`."""
        for event in dict.fromkeys(self._events):
            emit(event)
        if checks_tokens:
            check_tokenizer(self.docs, self._nlp, self._layers, emit)
        if not self._dev:
            return
        dev = f"--dev {self._options.dev}" if self._options.dev else f"The validation split of {self._options.train}"
        if self._layers and not any(layer.is_in(doc) for layer in self._layers for doc in self._dev):
            raise InputError(f"{dev} annotates nothing that the pipeline predicts, so it can give no score.")
        texts = {text_key(doc.text) for doc in self.docs}
        n_shared = sum(text_key(doc.text) in texts for doc in self._dev)
        if n_shared == len(self._dev) and self._options.dev:
            raise InputError(f"Every text of {dev} is in --train too. Give other texts, or leave --dev out.")
        if n_shared:
            emit(RunWarning(shared_message(n_shared, len(self._dev))))

    def annotate(self, layer: Layer) -> bool:
        if layer.kind in _TOKEN_VALUES:
            # spaCy's converters write these where a file has no value.
            values = (getattr(token, _TOKEN_VALUES[layer.kind]) for doc in self.docs for token in doc)
            return any(value not in ("", "-", "_") for value in values)
        if layer.kind == "ner":
            return any(doc.ents for doc in self.docs)
        if layer.kind == "spancat":
            return any(doc.spans.get(layer.spans_key) for doc in self.docs)
        # spaCy counts the first token of any Doc as a sentence's start.
        return any(layer.is_in(doc) for doc in self.docs if len(doc) > 1 or layer.kind != "senter")

    def components(self) -> list[Component]:
        """A component for each kind of annotation."""
        layers = [layer for kind in KINDS for layer in self._candidates(kind) if self.annotate(layer)]
        return [Component(layer.kind, layer) for layer in layers]

    def _candidates(self, kind: Kind) -> list[Layer]:
        if kind == "spancat":
            return [Layer(kind, key) for key in sorted({key for doc in self.docs for key in doc.spans})]
        if kind == "senter":
            has_boundaries = any(token.is_sent_start for doc in self.docs for token in doc[1:])
            return [Layer(kind)] if has_boundaries and not self.annotate(Layer("parser")) else []
        if Layer(kind).is_classifier and (kind == "textcat") != self._are_categories_exclusive():
            return []
        return [Layer(kind)]

    def _are_categories_exclusive(self) -> bool:
        has_one_each = all(sum(value > 0.5 for value in doc.cats.values()) == 1 for doc in self.docs if doc.cats)
        return has_one_each and len(self.categories) > 1

    @property
    def categories(self) -> list[str]:
        return sorted({name for doc in self.docs for name in doc.cats})

    def summary(self) -> str:
        return ", ".join(describe(component.layer) for component in self.components()) or "nothing"

    def fit(self, component: Component, emit: Emit) -> Component:
        """The new component, with the settings that depend on the labels."""
        if component.layer.kind == "parser":
            return replace(component, min_action_freq=self.min_action_freq(DEFAULT_MIN_ACTION_FREQ, emit))
        if component.layer.kind == "spancat" and self.annotate(component.layer):
            sizes = {*component.sizes, *self._span_sizes(component.layer.spans_key, emit)}
            return replace(component, sizes=tuple(sorted(sizes)))
        if component.layer.is_classifier:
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
