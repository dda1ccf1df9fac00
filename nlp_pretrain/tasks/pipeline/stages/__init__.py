"""Which stages a pipeline run has, and each one's share of the time. The student has the rest.

with a teacher      baseline, fine-tuning (of an encoder), selection, annotation, pretraining, student
with no teacher     baseline, pretraining, first fit, annotation by that fit, student
a trained pipeline  first fit (if there are labels), annotation by that fit and by the pipeline itself, student
with no raw text    student

A teacher that turns out to be of no use is dropped, and the run goes on as if it had none.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from ....stages import Stage
from ..inputs import Inputs
from ..results import Results
from ..training.fused import expected_engine
from .annotation import annotate
from .selection import can_select, select
from .student import learns_slowly, prepare_student
from .teacher import judge_teacher
from .training import fit_on_labels, pretrain

# By the student's engine: the stages in their order, each with the most of a time budget that it takes.
_WITH_TEACHER = {
    "fused": {
        "baseline": 0.02,
        "fine_tuning": 0.36,
        "teacher": 0.0,
        "selection": 0.04,
        "annotation": 0.36,
        "pretraining": 0.03,
    },
    "generic": {"baseline": 0.06, "fine_tuning": 0.25, "teacher": 0.0, "annotation": 0.25, "pretraining": 0.05},
}
_WITHOUT_TEACHER = {
    "fused": {"baseline": 0.06, "pretraining": 0.2, "first_fit": 0.08, "annotation": 0.25},
    "generic": {"baseline": 0.1, "pretraining": 0.12, "first_fit": 0.2, "annotation": 0.1},
}
# A student with no parser gains more from further annotations than from further passes.
_SPARED_BY_STUDENT = 0.1


def plan(inputs: Inputs, results: Results) -> list[Stage[Any]]:
    """All of the run's stages, going by the `results` so far."""
    engine = expected_engine(inputs.components, inputs.labels, inputs.tok2vec, inputs.settings)
    time_left = 1.0
    if results.teacher and results.teacher.rejection:
        time_left -= 0.0 if results.fine_tuning in (None, "not_started") else _WITH_TEACHER[engine]["fine_tuning"]
        inputs = replace(inputs, teacher=None)
    needed = _needed(inputs, results) if inputs.corpus else {}
    shares = (_WITH_TEACHER if inputs.teacher else _WITHOUT_TEACHER)[engine]
    if inputs.teacher and engine == "fused" and not learns_slowly(inputs):
        shares = shares | {"annotation": shares["annotation"] + _SPARED_BY_STUDENT}
    if inputs.teacher and inputs.teacher.is_slow and "fine_tuning" not in needed:
        shares = shares | {"annotation": shares["annotation"] + shares["fine_tuning"]}
    if "selection" in shares and can_select(inputs, shares["selection"]):
        needed["selection"] = "Choosing the texts to annotate", partial(select, inputs)
        shares = shares | {"annotation": shares["annotation"] - shares["selection"]}
    inherits = {"annotation": ("fine_tuning", "selection")} if inputs.teacher else {}
    stages = [
        Stage(name, needed[name][0], share * time_left, needed[name][1], inherits.get(name, ()))
        for name, share in shares.items()
        if name in needed
    ]
    return [*stages, Stage("student", "Training the pipeline", 1.0, partial(prepare_student, inputs, results))]


def _needed(inputs: Inputs, results: Results) -> dict[str, tuple[str | None, Any]]:
    """Each stage's title, and its function."""
    roles, teacher, settings = inputs.roles, inputs.teacher, inputs.settings
    main = inputs.components.pretrained
    is_main_new = inputs.tok2vec is not None and main in roles.trained and main not in inputs.components.sourced
    can_self_train = not teacher and inputs.components.known_kinds(inputs.labelled)
    self_trains = bool(can_self_train and (settings.run.student.self_training or roles.has_trained_start))
    found: dict[str, tuple[str | None, Any]] = {}
    is_compared = inputs.labelled and inputs.labels.valid and not roles.has_trained_start
    if is_compared or (teacher and teacher.lacks):
        found["baseline"] = "Training on the labels alone, to compare with", partial(fit_on_labels, inputs, None)
    if teacher and teacher.fit_title:
        found["fine_tuning"] = teacher.fit_title, teacher.fit
    if teacher:
        found["teacher"] = None, partial(judge_teacher, inputs, teacher, results)
    if is_main_new and settings.run.student.pretrain_words != 0 and not settings.config["initialize"]["init_tok2vec"]:
        found["pretraining"] = "Pretraining the tok2vec", partial(pretrain, inputs, has_first_fit=self_trains)
    if self_trains:
        found["first_fit"] = "Training on the labels, to annotate with", partial(fit_on_labels, inputs, results)
    if teacher or roles.rehearsed or self_trains:
        found["annotation"] = "Annotating the raw text", partial(annotate, inputs, results)
    return found
