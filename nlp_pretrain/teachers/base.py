"""What a pipeline run needs of a teacher, and what it tells one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ..annotation import Kind
from ..config.schema import TeacherSettings
from ..config.trained import Origin
from ..stages import StageContext
from ..training.task import Runtime


@dataclass(frozen=True, kw_only=True)
class TeacherRequest:
    name: str
    settings: TeacherSettings
    # What the student's components learn, by their names, and those of them that the labels annotate.
    kinds: Mapping[str, Kind]
    labelled: Collection[str]
    # The labels to train on, and a digest of them.
    examples: Sequence[Example]
    examples_digest: str
    # Whether its own labels are turned into those of the examples.
    maps_labels: bool
    # These take time: the student's pipeline, initialised from the examples, and some of the raw text.
    student: Callable[[], Language]
    raw_sample: Callable[[], list[Doc]]
    runtime: Runtime
    threads: int


class Teacher(Protocol):
    """Its methods are called in their order here."""

    # What it can teach, by the name of the student's component.
    kinds: dict[str, Kind]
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
    # Of its weights, in bytes.
    size: int

    def fit(self, stage: StageContext) -> bool:
        """Collective: learn from the labels. It returns False if the stage's time ran out first."""

    @property
    def key(self) -> str:
        """A digest of all that its annotations depend on."""

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """New Docs of the same texts. Their tokens may differ."""

    def close(self) -> None:
        """Free the model's memory."""
