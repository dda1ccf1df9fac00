"""What every reader of a label file needs."""

from dataclasses import dataclass, field

from spacy.language import Language

from ..config.schema import RunSettings
from ..events import Emit
from .problems import Problems


@dataclass
class Context:
    nlp: Language
    run: RunSettings
    problems: Problems
    emit: Emit
    # The keys of each file that has named ones and lacks `run.label_field`. Another file may have it.
    without_label_field: dict[str, list[str]] = field(default_factory=dict)
    has_label_field: bool = False
