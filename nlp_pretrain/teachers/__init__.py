"""Teachers: models whose annotations of raw text a pipeline learns from. `states/` gives a tok2vec its targets.

Importing this package imports neither torch nor transformers. Opening a Hugging Face teacher does.
"""

from collections.abc import Callable

from ..config.trained import is_trained_pipeline
from .base import Model, ModelRequest, Teacher, TeacherRequest
from .encoder import EncoderTeacher
from .spacy_pipeline import PipelineModel, PipelineTeacher

__all__ = ["ModelRequest", "Teacher", "TeacherRequest", "open_model", "open_teacher"]

# Each kind of teacher, with whether a name is one of its kind. The first that takes a name opens it.
_REGISTRY: list[tuple[Callable[[str], bool], Callable[[TeacherRequest], Teacher]]] = [
    (is_trained_pipeline, PipelineTeacher),
    (lambda name: True, EncoderTeacher),
]


def open_teacher(request: TeacherRequest) -> Teacher:
    return next(opener for takes, opener in _REGISTRY if takes(request.name))(request)


def open_model(request: ModelRequest) -> Model:
    return PipelineModel(request)
