"""Putting a head on the tok2vec, and choosing the engine that trains the two."""

from dataclasses import dataclass
from typing import Any

from thinc.api import Model, fix_random_seed, set_dropout_rate

from ..config.functions import config_errors
from ..config.load import Settings
from ..config.pipeline import Pipeline, has_static_vectors, sample_docs
from ..data.batch import Batch
from ..errors import ConfigError
from ..notices import Emit
from ..objectives import Material, Objective
from ..objectives.vectors import Vectors
from ..threads import Team
from .base import Engine
from .fused.recognise import Architecture, Unrecognised, recognise
from .generic import GenericEngine, OwnObjectiveEngine
from .parameters import Parameters
from .static_vectors import correct_static_vectors


@dataclass(frozen=True)
class Learner:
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


def build_learner(settings: Settings, pipeline: Pipeline, objective: Any) -> Learner:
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
    return Learner(pipeline, objective, head, Parameters(tok2vec, head))


def check_engine(learner: Learner, settings: Settings) -> None:
    """Refuse a choice that can't be met, before any time is spent on the corpus."""
    why_not_fused(learner, settings)


def why_not_fused(learner: Learner, settings: Settings) -> str | None:
    """Why the generic engine has to be used, if it has. Refuses a request for the fused one that can't be met."""
    if settings.run.engine == "generic":
        return "run.engine asks for it"
    try:
        _architecture(learner)
    except Unrecognised as reason:
        if settings.run.engine == "fused":
            raise ConfigError(
                f'run.engine = "fused" can\'t run this model: {reason}.\nUse "auto" or "generic".'
            ) from None
        return f"the fused one can't run this model: {reason}"
    return None


def build_engine(
    learner: Learner, settings: Settings, material: Material, team: Team, probe: Batch, emit: Emit
) -> Engine:
    """On a GPU, the fused engine is first tried on `probe`."""
    lexicon, vectors = material.corpus.lexicon, material.vectors
    tok2vec, head, parameters = learner.pipeline.tok2vec, learner.head, learner.parameters
    # Only now, since loading weights also loads the rate that they were saved with.
    for model in (tok2vec, head):
        set_dropout_rate(model, float(settings.pretraining.dropout))
    why = why_not_fused(learner, settings)
    if not isinstance(learner.objective, Objective):
        return OwnObjectiveEngine(head, lexicon, parameters, why)
    targets = learner.objective.targets(material)
    if why:
        return GenericEngine(tok2vec, head, targets, lexicon, parameters, why)
    # Importing it loads or compiles its kernels.
    from .fused.engine import FusedEngine

    return FusedEngine(_architecture(learner), targets, lexicon, vectors, parameters, team)


def _architecture(learner: Learner) -> Architecture:
    if not isinstance(learner.objective, Objective):
        raise Unrecognised("its objective is your own")
    if learner.parameters.ops.device_type != "cpu":
        raise Unrecognised("it is on a GPU")
    return recognise(learner.pipeline.tok2vec, learner.head)
