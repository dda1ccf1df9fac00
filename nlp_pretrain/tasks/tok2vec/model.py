"""The model that this task trains: the pipeline's tok2vec, under the head of a pretraining objective."""

from collections.abc import Callable
from dataclasses import dataclass

from spacy.vocab import Vocab
from thinc.api import Model, fix_random_seed

from ...config import memory
from ...config.functions import config_errors
from ...config.load import Settings
from ...config.pipeline import Pipeline, has_static_vectors, sample_docs
from ...engines.build import build_network
from ...engines.corrections import correct_gradients
from ...engines.network import Network
from ...engines.parameters import Parameters
from ...errors import ConfigError
from ...objectives import Objective, Targets, TrainingData
from ...objectives.vectors import Vectors

# An objective in spaCy's convention, which builds a model around the tok2vec.
CustomObjective = Callable[[Vocab, Model], Model]
# It starts the names of the head's tensors in a stored state dict.
_HEAD_NAME = "head"


@dataclass(frozen=True)
class PretrainingModel:
    pipeline: Pipeline
    objective: Objective | CustomObjective
    network: Network

    @property
    def head(self) -> Model:
        return self.network.heads[_HEAD_NAME]

    @property
    def parameters(self) -> Parameters:
        return self.network.parameters

    @property
    def objectives(self) -> list[Objective]:
        """The objective, or the members of a mix. A custom objective has none."""
        return self.objective.members if isinstance(self.objective, Objective) else []

    @property
    def uses_vectors(self) -> bool:
        return any(isinstance(each, Vectors) for each in self.objectives) or has_static_vectors(self.pipeline.tok2vec)

    def targets(self, data: TrainingData) -> dict[str, Targets]:
        """By the name of the head. A custom objective makes its own."""
        return {_HEAD_NAME: self.objective.targets(data)} if isinstance(self.objective, Objective) else {}


def build_model(settings: Settings, pipeline: Pipeline, objective: Objective | CustomObjective) -> PretrainingModel:
    tok2vec = pipeline.tok2vec
    docs = sample_docs(pipeline.nlp)
    correct_gradients(tok2vec)
    fix_random_seed((settings.seed + 1) % 2**32)
    if isinstance(objective, Objective):
        width = tok2vec.predict(docs)[0].shape[1]
        head = objective.uninitialized_head(width, objective.output_width(pipeline.nlp.vocab))
        memory.check_models([tok2vec, head], settings)
        head.initialize()
    else:
        # Initializing the user's model would also reset the tok2vec inside it.
        weights = tok2vec.to_bytes()
        with config_errors("pretraining.objective"):
            head = objective(pipeline.nlp.vocab, tok2vec)
            if not isinstance(head, Model) or not callable(head.attrs.get("loss")):
                raise ConfigError('pretraining.objective must build a Thinc model with a function in attrs["loss"].')
            head.initialize(X=docs)
        tok2vec.from_bytes(weights)
    is_custom = not isinstance(objective, Objective)
    network = build_network(tok2vec, {_HEAD_NAME: head}, settings, has_custom_objective=is_custom)
    return PretrainingModel(pipeline, objective, network)
