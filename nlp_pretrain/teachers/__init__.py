"""Teachers: models whose annotations of raw text a pipeline learns from. `states/` gives a tok2vec its targets.

Importing this package imports neither torch nor transformers. Opening a Hugging Face teacher does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import spacy
from numpy.typing import NDArray
from spacy.tokens import Doc

from ..annotation import Kind
from ..config.functions import config_errors
from ..config.schema import RunSettings, label_descriptions
from ..config.trained import is_trained_pipeline, refuse_near_pipeline
from ..data.tokenising.chunks import enlarge_cache
from ..errors import ConfigError
from ..events import Emit
from .base import Teacher, TeacherRequest
from .encoder import EncoderTeacher, check_encoder, needs_extra
from .models import find_offer
from .models.base import Model, ModelRequest
from .models.teacher import ModelTeacher, serves_as_it_is
from .spacy_pipeline import PipelineModel, PipelineTeacher

__all__ = ["Teacher", "TeacherRequest", "encoder_features", "open_model", "open_teacher"]


def _pipeline_teacher(request: TeacherRequest) -> Teacher | None:
    return PipelineTeacher(request) if is_trained_pipeline(request.name) else None


def _model_teacher(request: TeacherRequest) -> Teacher | None:
    offer = find_offer(request.name, request.run.labels or (), request.run.encoding)
    if not (offer and serves_as_it_is(offer, request)):
        return None
    teacher = ModelTeacher(request, offer)
    # A head for other labels than the user's is thrown away.
    if not teacher.kinds and offer.is_encoder:
        teacher.close()
        return None
    return teacher


# Each gives None for a teacher that is not of its kind.
_REGISTRY: list[Callable[[TeacherRequest], Teacher | None]] = [_pipeline_teacher, _model_teacher, EncoderTeacher]


def open_teacher(request: TeacherRequest) -> Teacher:
    return next(filter(None, (opener(request) for opener in _REGISTRY)))


def encoder_features(run: RunSettings, docs: Sequence[Doc], kinds: Sequence[Kind], threads: int) -> NDArray[Any] | None:
    """A vector for each labelled text, if the run's teacher is an encoder that has not been taught any labels."""
    if not (name := run.teacher.model) or is_trained_pipeline(name):
        return None
    if (offer := find_offer(name, run.labels or (), run.encoding)) and (offer.kinds or not offer.is_encoder):
        return None
    with needs_extra():
        from .frozen.classifier import FrozenClassifier
    return FrozenClassifier.of(run, kinds, is_cached=True, gpu_id=-1, threads=threads).read(docs).numpy()


def open_model(
    name: str,
    run: RunSettings,
    *,
    lang: str | None,
    pipeline: Sequence[str] | None,
    threads: int,
    gpu_id: int,
    emit: Emit,
) -> Model:
    """Whatever can be a teacher with no labelled examples. The options are `apply`'s."""
    if is_trained_pipeline(name):
        if run.labels:
            raise ConfigError(f"--labels: {name} is a trained pipeline, which has its own.")
        model = PipelineModel(name, pipeline, run, threads=threads, gpu_id=gpu_id, emit=emit)
        if lang and model.nlp.lang not in (lang, "xx"):
            raise ConfigError(f"--lang {lang}: {name} is for the language {model.nlp.lang}.")
        return model
    refuse_near_pipeline(name, name)
    if not (offer := find_offer(name, run.labels or (), run.encoding)):
        check_encoder(name)
        raise ConfigError(
            f"{name} can't annotate as it is. A sentence encoder or an NLI model needs --labels, "
            "and another encoder must first learn from labelled texts, in a run."
        )
    if offer.kinds and pipeline and set(pipeline) | {"senter"} != {*offer.factories, "senter"}:
        raise ConfigError(f"--pipeline: {name} gives all of {', '.join(offer.factories)} at once.")
    factory, *others = offer.factories[:1] if offer.kinds else pipeline or offer.factories[:1]
    if others or factory not in offer.factories:
        raise ConfigError(f"--pipeline: {name} gives one of {', '.join(offer.factories)}.")
    with config_errors(f"A tokenizer for --lang {lang}"):
        nlp = spacy.blank(lang or offer.lang or "en")
    enlarge_cache(nlp)
    # With no student, `run.precision` can only mean the model's.
    if offer.is_encoder and run.precision != "auto" and run.teacher.precision == "auto":
        if run.precision == "int16":
            raise ConfigError(f"run.precision: {name} can't run in int16. Use fp32, bf16, fp16 or int8.")
        run = run.model_copy(update={"teacher": run.teacher.model_copy(update={"precision": run.precision})})
    labels = label_descriptions(run)
    return offer.open(
        ModelRequest(
            name=name, nlp=nlp, factory=factory, labels=labels, run=run, threads=threads, gpu_id=gpu_id, emit=emit
        )
    )
