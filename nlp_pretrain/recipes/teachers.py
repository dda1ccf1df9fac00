"""Checking `--teacher`, and finding what it annotates."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spacy.language import Language
from spacy.util import get_lang_class

from ..annotation import Kind
from ..config.functions import config_errors
from ..config.trained import is_chat_model, load_trained_pipeline
from ..errors import ConfigError, install_extra
from ..events import Emit, Notice, RunWarning, ignore
from ..teachers import encoder
from ..teachers.models import find_offer
from ..teachers.models.base import Offer
from .components import FACTORIES, Component, components_of, stock_component
from .options import InitOptions
from .transformer import names_model

AUTO = "auto"
ENCODER_FACTORIES = ("tok2vec", "transformer", "curated_transformer")
_MULTILINGUAL = ("xx", "mul")


@dataclass(frozen=True)
class SpacyTeacher:
    name: str
    nlp: Language

    @classmethod
    def load(cls, name: str) -> "SpacyTeacher":
        return cls(name, load_trained_pipeline(name))

    @property
    def lang(self) -> str | None:
        return self.nlp.lang

    def components(self, labelled: Sequence[Component]) -> list[Component]:
        """A component for each kind of annotation that its trainable components give."""
        found = {each.kind: each for each in components_of(self.nlp, self.nlp.pipe_names)}
        components = [each for each in found.values() if not each.kind.is_classifier]
        classifiers = [each for each in components_of(self.nlp, self.nlp.pipe_names) if each.kind.is_classifier]
        # The categories of several classifiers don't exclude each other.
        if len(classifiers) > 1:
            categories = frozenset(name for each in classifiers for name in each.categories)
            classifiers = [replace(stock_component("textcat_multilabel"), categories=categories)]
        components += classifiers
        return sorted(components, key=lambda each: FACTORIES.index(each.kind.factory))

    def other_names(self) -> list[str]:
        """Its rule-based components, and trainable ones of which `init` writes none."""
        known = {each.name for each in components_of(self.nlp, self.nlp.pipe_names)}
        names = [name for name in self.nlp.pipe_names if name not in known]
        return [name for name in names if self.nlp.get_pipe_meta(name).factory not in ENCODER_FACTORIES]

    def annotates(self, kind: Kind) -> bool:
        """By any component, a rule-based one too."""
        for name in self.nlp.pipe_names:
            meta, config = self.nlp.get_pipe_meta(name), self.nlp.get_pipe_config(name)
            # These two don't declare all that they assign.
            if meta.factory == "attribute_ruler" and kind.factory in ("tagger", "morphologizer"):
                return True
            if meta.factory == "span_ruler" and kind.factory == "ner" and config.get("annotate_ents"):
                return True
            has_key = kind.factory != "spancat" or config.get("spans_key", kind.spans_key) == kind.spans_key
            if kind.assigns in meta.assigns and has_key:
                return True
        return False


@dataclass(frozen=True)
class OfferingTeacher:
    """Any other model that annotates with no labelled examples."""

    name: str
    offer: Offer
    labels: Sequence[str]

    @property
    def lang(self) -> str | None:
        return self.offer.lang

    def components(self, labelled: Sequence[Component]) -> list[Component]:
        """With labels, an encoder is taken to be meant for what those annotate."""
        if any(self.annotates(each.kind) for each in labelled) or (labelled and self.offer.is_encoder):
            return []
        if not self.offer.kinds:
            return [stock_component(self.offer.factories[0])]
        # A parser finds the sentences itself.
        kinds = [kind for kind in self.offer.kinds if kind.factory != "senter" or "parser" not in self.offer.factories]
        kinds = sorted({replace(kind, categories=()) for kind in kinds}, key=lambda kind: FACTORIES.index(kind.factory))
        return [Component(kind.factory, kind) for kind in kinds]

    def other_names(self) -> list[str]:
        return []

    def annotates(self, kind: Kind) -> bool:
        return self.offer.gives(kind)


KnownTeacher = SpacyTeacher | OfferingTeacher


def describe_teacher(options: InitOptions, *, is_pipeline: bool) -> KnownTeacher | None:
    """None for one that must first learn from labels."""
    name, labels = options.teacher, options.reading.get("labels", ())
    if not name or is_pipeline:
        return SpacyTeacher.load(name) if name else None
    is_named = is_chat_model(name) or os.path.isfile(name) or (name != AUTO and names_model(name))  # noqa: PTH113
    if not (offer := find_offer(name, labels, options.reading.get("encoding")) if is_named else None):
        if labels and not options.train:
            if has_extra() and not is_named and name != AUTO:
                check_encoder(name, ignore)
            raise ConfigError(
                f"--teacher {name} can't label texts by the names in --labels. Give a sentence encoder such as "
                "sentence-transformers/all-MiniLM-L6-v2, an NLI model or openai:MODEL, or add --train."
                + ("" if has_extra() else f"\nThe first two need an extra. {install_extra('teacher')}")
            )
        return None
    if not (offer.own_labels or labels or options.train):
        raise ConfigError(f"--teacher {name} must be told its labels, as in --labels billing,delivery.")
    return OfferingTeacher(name, offer, offer.own_labels or labels)


def has_extra() -> bool:
    return all(map(importlib.util.find_spec, ["torch", "transformers"]))


def check_encoder(name: str, emit: Emit, option: str = "--teacher") -> None:
    """A config may be written on one machine and run on another, so a missing extra is never an error."""
    if not names_model(name):
        problem = (
            "it is no trained spaCy pipeline or Hugging Face model" if os.path.exists(name) else "it does not exist"
        )
        raise ConfigError(
            f"{option} {name}: {problem}.\n"
            "Give a model's name, such as google-bert/bert-base-cased, or a folder with config.json or config.cfg."
        )
    if has_extra():
        encoder.check_encoder(name)
    else:
        emit(RunWarning(f"A teacher needs an extra, so {name} is not checked. {install_extra('teacher')}"))


def choose_language(
    options: InitOptions, source: tuple[str, str] | None, teacher: KnownTeacher | None, emit: Emit
) -> str:
    """The pipeline's language. `source` is the name and the language of `--from`."""
    given = [(f"--from {source[0]}", source[1])] if source else []
    given += [("--lang", options.lang)] if options.lang else []
    # A multilingual teacher suits any language.
    if teacher and teacher.lang and not (given and teacher.lang in _MULTILINGUAL):
        given.append((f"--teacher {teacher.name}", teacher.lang))
    origin, lang = given[0] if given else ("", "en")
    for other, other_lang in given[1:]:
        if _language_class(other_lang) is not _language_class(lang):
            raise ConfigError(f"The languages differ: {origin} has {lang}, and {other} has {other_lang}. Choose one.")
    reason = f"as in {origin}." if origin else "the default. For another, give --lang."
    emit(Notice(f"Language: {lang}, {reason}"))
    return lang


def _language_class(lang: str) -> type[Language]:
    with config_errors(f"The language {lang}", "can't be used"):
        return get_lang_class(lang)
