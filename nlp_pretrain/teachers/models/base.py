"""What a model gives with no labelled examples, and what it is asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc

from ...annotation import Kind
from ...config.schema import RunSettings
from ...config.trained import Origin
from ...events import Emit
from ...labels.output.predictions import Outputs
from ...stages import StageOutput

CLASSIFIERS = ("textcat", "textcat_multilabel")
# Texts, some at a time.
Chunks = Iterable[Sequence[Doc]]


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    name: str
    # Only its tokenizer and its language are used.
    nlp: Language
    # The kind of annotation, by its stock component.
    factory: str
    # Each name with its description, which may be empty.
    labels: Mapping[str, str]
    # The user's labelled texts, if there are any.
    examples: Sequence[Doc] = ()
    # Otherwise it is for `apply`.
    is_teacher: bool = False
    caches_texts: bool = False
    run: RunSettings
    threads: int
    gpu_id: int
    emit: Emit


@dataclass(frozen=True, kw_only=True)
class Offer:
    """It is known without loading the model's weights."""

    # What it can give. The first is the default.
    factories: tuple[str, ...]
    # If it has several heads: what they give, all at once, each with its labels.
    kinds: Mapping[Kind, Sequence[str]] = field(default_factory=dict)
    lang: str | None = None
    # Empty if it is told them.
    own_labels: tuple[str, ...] = ()
    # Whether it is a Hugging Face model, which can be fine-tuned instead, and has word vectors.
    is_encoder: bool = False
    # Whether it reads the texts on another machine.
    is_remote: bool = False
    # Whether a few examples of each label make a better teacher of it than their names do.
    prefers_examples: bool = False
    open: Callable[[ModelRequest], "Model"] = field(compare=False)

    def gives(self, kind: Kind) -> bool:
        keys = [own.spans_key for own in self.kinds if own.factory == kind.factory]
        return kind.factory in self.factories and (not keys or kind.spans_key in keys)

    def labels_of(self, kind: Kind) -> list[str]:
        """Of one of its several heads."""
        place = kind.factory, kind.spans_key
        return [
            label for own, labels in self.kinds.items() if (own.factory, own.spans_key) == place for label in labels
        ]


class Model:
    """Its methods are called in their order here."""

    nlp: Language
    outputs: Outputs
    labels: Sequence[str]
    # For `meta.json`, and digests of all that it is, its labels included, and of where it runs.
    origin: Origin
    fingerprint: str
    setup = ""
    # In bytes.
    size = 0
    # Whether `apply` runs copies of it in worker processes, each on one thread.
    forks = False
    # The names of its components that run on the fused engine, and of those that run through spaCy.
    fused: Sequence[str] = ()
    unfused: Sequence[str] = ()
    # The title of a run's stage that calls `fit`, or None if it needs none.
    fit_title: str | None = None
    # Whether a place where it finds nothing may still have an entity.
    is_partial = False

    @property
    def cached_words(self) -> int:
        """As a teacher's."""
        return 0

    def preview(self, texts: Chunks) -> None:
        """For `apply`, which has no `fit`: it may read the input before it annotates it."""

    def fit(self, raw: Chunks, seconds: float, progress: Callable[[float], None]) -> StageOutput:
        """Learn from the raw text, within so many seconds."""
        raise NotImplementedError

    def load(self, output: StageOutput) -> None:
        """What `fit` gave, perhaps in another process."""
        raise NotImplementedError

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """It may change the Docs that it is given."""
        raise NotImplementedError

    def save(self, folder: Path) -> bool:
        """As a teacher's."""
        return False

    def finish(self) -> None:
        """Report what it could not annotate."""

    def close(self) -> None:
        """Free its memory."""


def outputs_of(factory: str, labels: Iterable[str], *, has_scores: bool = True) -> Outputs:
    if factory in CLASSIFIERS:
        return Outputs(classifiers=[(list(labels), None if factory == "textcat" else 0.5)], has_scores=has_scores)
    token_keys = frozenset(["tag"] * (factory == "tagger"))
    return Outputs(has_spans=factory == "ner", token_keys=token_keys, has_scores=has_scores)


def in_words(name: str, description: str) -> str:
    """What a model is told of a label. Names are often identifiers, such as card_arrival."""
    return description or name.replace("_", " ").strip()
