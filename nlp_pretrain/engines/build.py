"""Putting a head on the tok2vec, and choosing the engine that trains the two."""

from dataclasses import dataclass
from typing import Any

from thinc.api import Model, fix_random_seed, set_dropout_rate

from ..config.functions import config_errors
from ..config.load import Settings
from ..config.pipeline import Pipeline, has_static_vectors, sample_docs
from ..data.batch import Batch
from ..errors import ConfigError, PretrainError, brief
from ..events import Emit, RunWarning
from ..jit.thread_pool import ThreadPool
from ..objectives import Objective, TrainingData
from ..objectives.vectors import Vectors
from .base import Engine
from .fused.cuda.check import check_against
from .fused.cuda.device import CudaDevice, KernelError
from .fused.cuda.engine import CudaEngine
from .fused.recognise import Architecture, Unrecognised, recognise
from .generic import GenericEngine, OwnObjectiveEngine
from .parameters import Parameters
from .static_vectors import correct_static_vectors


@dataclass(frozen=True)
class PretrainingModel:
    """A network with its head, ready to be given to an engine once any saved weights are loaded."""

    pipeline: Pipeline
    objective: Any
    head: Model
    parameters: Parameters

    @property
    def objectives(self) -> list[Objective]:
        """Those of our own that it learns from."""
        return self.objective.members if isinstance(self.objective, Objective) else []

    @property
    def uses_vectors(self) -> bool:
        return any(isinstance(each, Vectors) for each in self.objectives) or has_static_vectors(self.pipeline.tok2vec)


def build_model(settings: Settings, pipeline: Pipeline, objective: Any) -> PretrainingModel:
    tok2vec, docs = pipeline.tok2vec, sample_docs(pipeline.nlp)
    correct_static_vectors(tok2vec)
    fix_random_seed((settings.seed + 1) % 2**32)
    if isinstance(objective, Objective):
        width = tok2vec.predict(docs)[0].shape[1]
        head = objective.head(width, objective.output_width(pipeline.nlp.vocab))
    else:
        # Initialising the user's model would also reset the tok2vec inside it.
        weights = tok2vec.to_bytes()
        with config_errors("pretraining.objective"):
            head = objective(pipeline.nlp.vocab, tok2vec)
            if not isinstance(head, Model) or not callable(head.attrs.get("loss")):
                raise ConfigError('pretraining.objective must build a Thinc model with a function in attrs["loss"].')
            head.initialize(X=docs)
        tok2vec.from_bytes(weights)
    has_card = tok2vec.ops.device_type == "gpu" and settings.run.engine != "generic"
    card = CudaDevice(settings.run.precision) if has_card else None
    return PretrainingModel(pipeline, objective, head, Parameters(tok2vec, head, card))


def check_engine(model: PretrainingModel, settings: Settings) -> None:
    """Refuse a choice that can't be met, before any time is spent on the corpus."""
    if not _why_not_fused(model, settings) and not model.parameters.card:
        from .fused.cpu.engine import cpu_precision

        cpu_precision(settings.run.precision)


def build_engine(
    model: PretrainingModel, settings: Settings, data: TrainingData, pool: ThreadPool, probe: Batch, emit: Emit
) -> Engine:
    """The fused engine is first tried on `probe`."""
    _set_dropout(model, 0.0)
    engine = _choose(model, settings, data, pool, probe, emit)
    # Only now, since loading weights also loads the rate that they were saved with.
    _set_dropout(model, float(settings.pretraining.dropout))
    if engine.fallback_reason and settings.run.precision not in ("auto", engine.precision):
        emit(RunWarning(f'run.precision = "{settings.run.precision}" has no effect: the generic engine runs in fp32.'))
    return engine


def _choose(
    model: PretrainingModel, settings: Settings, data: TrainingData, pool: ThreadPool, probe: Batch, emit: Emit
) -> Engine:
    lexicon, parameters, why = data.corpus.lexicon, model.parameters, _why_not_fused(model, settings)
    if not isinstance(model.objective, Objective):
        return OwnObjectiveEngine(model.head, lexicon, parameters, why)
    targets = model.objective.targets(data)
    generic = GenericEngine(model.pipeline.tok2vec, model.head, targets, lexicon, parameters, why)
    if why:
        return generic
    if not parameters.card:
        # Importing them imports Numba.
        from ..jit.compiling import telling_of_compiling
        from .fused.cpu.engine import CpuEngine, cpu_precision

        precision = cpu_precision(settings.run.precision)
        with telling_of_compiling(emit):
            fused = CpuEngine(_architecture(model), targets, data, parameters, pool, precision)
            fused.warm_up(probe)
        return fused
    try:
        engine = CudaEngine(parameters.card, _architecture(model), targets, data, parameters, emit)
        check_against(engine, generic, parameters, probe)
        return engine
    except (KernelError, RuntimeError, MemoryError) as error:
        # CuPy's errors, from the driver and from cuBLAS, are of these kinds too.
        problem = f"The fused engine can't be used on this GPU: {brief(error)}."
    if settings.run.engine == "fused":
        raise PretrainError(f'{problem}\nUse run.engine = "auto" or "generic".')
    emit(RunWarning(f"{problem} The generic engine, which is slower, runs instead."))
    generic.fallback_reason = "the fused one failed its check"
    return generic


def _why_not_fused(model: PretrainingModel, settings: Settings) -> str | None:
    if settings.run.engine == "generic":
        return "run.engine asks for it"
    try:
        _architecture(model)
    except Unrecognised as reason:
        if settings.run.engine == "fused":
            raise ConfigError(
                f'run.engine = "fused" can\'t run this model: {reason}.\nUse "auto" or "generic".'
            ) from None
        return f"the fused one can't run this model: {reason}"
    return None


def _architecture(model: PretrainingModel) -> Architecture:
    if not isinstance(model.objective, Objective):
        raise Unrecognised("its objective is your own")
    return recognise(model.pipeline.tok2vec, model.head)


def _set_dropout(model: PretrainingModel, rate: float) -> None:
    for layer in (model.pipeline.tok2vec, model.head):
        set_dropout_rate(layer, rate)
