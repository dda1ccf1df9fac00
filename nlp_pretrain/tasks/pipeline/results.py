"""What the stages of a pipeline run return. Scores are on the labels that the run chooses by."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...annotation.raw_text import Ranking
from ...annotation.store import AnnotatedCorpus
from ...config.trained import Origin
from ...optim.base import StateDict
from ...scoring import Estimate
from ...teachers.base import FitOutcome
from ...training.task import Task
from .roles import Roles


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A trained pipeline that may be handed over."""

    # For `summary.json`, and for messages.
    name: str
    description: str
    roles: Roles
    values: StateDict
    weights_file: bytes
    estimate: Estimate

    @property
    def is_earlier(self) -> bool:
        """Whether it is from a stage before the student's, and so knows only the labels."""
        return self.name in ("baseline", "first_fit")


@dataclass(frozen=True, kw_only=True)
class TeacherReport:
    origin: Origin
    estimate: Estimate | None
    # Why it does not annotate, if it doesn't.
    rejection: str | None
    # The components for which it is worse than what the run has without it, and which it therefore doesn't teach.
    untaught: Sequence[str] = ()
    # On rank 0, for `run.teacher.save`: a temporary folder that holds it.
    saved: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Results:
    """A field for each stage, by its name. That of one which has not run is None."""

    baseline: Fit | None = None
    fine_tuning: FitOutcome | None = None
    teacher: TeacherReport | None = None
    selection: Ranking | None = None
    # The tok2vec's weights.
    pretraining: bytes | None = None
    first_fit: Fit | None = None
    annotation: AnnotatedCorpus | None = None
    student: Task | None = None
