"""What a pipeline run needs of a teacher, and what it tells one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ..annotation import Kind
from ..annotation.raw_text import RawText
from ..config.schema import RunSettings, TeacherSettings
from ..config.trained import Origin
from ..inference.pipeline import InferenceOptions
from ..stages import StageContext
from ..training.task import Runtime

# The last two are for lack of time.
FitOutcome = Literal["done", "cut_short", "not_started"]


class Accuracy(NamedTuple):
    value: float
    # How many it was measured on.
    texts: int


@dataclass(frozen=True, kw_only=True)
class TeacherRequest:
    name: str
    run: RunSettings
    # The student's pipeline, whose components have no weights yet.
    nlp: Language
    # What the student's components learn, by their names, and those of them that the labels annotate.
    kinds: Mapping[str, Kind]
    labelled: Collection[str]
    # The labels to train on, and a digest of them.
    examples: Sequence[Example]
    examples_digest: str
    # The labels that the run chooses by, and a digest of them if they are held out, and so are learned in the end.
    scored: Sequence[Example]
    held_out_digest: str | None
    # Whether an encoder's own weights may stay frozen, under a linear head or with adapters.
    may_freeze: bool
    # Whether its own labels are turned into those of the examples.
    maps_labels: bool
    # These take time: the student's pipeline, initialised from the examples, and some of the raw text.
    student: Callable[[], Language]
    raw_sample: Callable[[], list[Doc]]
    # The texts that it will be given to annotate, of which there will be no more than so many words.
    raw_text: Callable[["Teacher"], RawText | None]
    max_raw_words: float
    # Whether it may keep each text's vector in the cache. One that is opened only to be scored and timed must not.
    caches_texts: bool
    runtime: Runtime
    threads: int
    inference: InferenceOptions

    @property
    def settings(self) -> TeacherSettings:
        return self.run.teacher


class Teacher(Protocol):
    """Its methods are called in their order here."""

    # What it can teach, by the name of the student's component.
    kinds: dict[str, Kind]
    # By the same names: the user's labels that it never gives.
    lacks: dict[str, list[str]]
    # For `meta.json`.
    origin: Origin
    # Digests for the run's identity: of the model as it was given, and of the config files or code that run it.
    fingerprint: str
    setup: str
    # The title of the stage that calls `fit`, or None if it needs none.
    fit_title: str | None
    # The language that it is for, if it says.
    lang: str | None
    # The pipeline whose vocab its Docs are on, and whose scorers suit them.
    nlp: Language
    # From `fit` on: for each `textcat` on which it was cross-validated, what it is expected to have on new texts.
    accuracies: Mapping[str, Accuracy] = {}
    # Whether it has time for only a part of most corpora, and so gains from shorter texts and a longer stage.
    is_slow: bool = False
    # From `fit` on: whether that reads the raw text, so that the time of `annotate` is not its speed.
    reads_in_fit: bool = False
    # Whether a place where it finds no entity may still have one.
    is_partial: bool = False
    # A limit on the raw text that it is given, which is never exceeded.
    max_words: int | None = None

    @property
    def size(self) -> int:
        """Of its weights, in bytes."""

    @property
    def cached_words(self) -> int:
        """Of those that it has annotated: how many it did not have to read, since an earlier run had."""
        return 0

    def fit(self, stage: StageContext) -> FitOutcome:
        """Collective: learn from the labels."""

    @property
    def key(self) -> str:
        """A digest of all that its annotations depend on."""

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """New Docs of the same texts. Their tokens may differ."""

    def save(self, folder: Path) -> bool:
        """Write it to an empty folder, unless it has learned nothing that the model which it was given lacks."""
        return False

    def finish(self) -> None:
        """Report what it could not annotate."""
        return

    def close(self) -> None:
        """Free the model's memory."""
