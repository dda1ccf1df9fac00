"""What makes two runs the same run."""

import json
from dataclasses import dataclass
from typing import Any

from ..config.load import Settings
from ..config.tree import leaves, lookup
from ..data.corpus import Provenance
from ..data.fingerprint import tokenizer_settings
from ..engines.build import Learner
from ..objectives import Material

_RUN_KEYS = {"mask_rate", "shuffle", "valid_share", "accumulate", "clip_global_norm"}
_READING_KEYS = {"encoding", "text_field"}
# The teacher is known by its weights, and its work by how many words it read.
_TEACHER_KEYS_THAT_MAY_CHANGE = (".model", ".precision", ".time_share")


@dataclass(frozen=True)
class Identity:
    """Corpora and settings are by dotted name. `reading` only explains a change in a corpus's tokens."""

    corpora: dict[str, Provenance]
    reading: dict[str, Any]
    shapes: dict[str, list[int]]
    # A fingerprint of the word vectors, where they are used.
    vectors: str | None
    model: dict[str, Any]
    optimizer: dict[str, Any]
    training: dict[str, Any]
    # A fingerprint of its weights.
    teacher: str | None = None


def identify(settings: Settings, learner: Learner, material: Material, teacher: str | None) -> Identity:
    corpus, config, pipeline = material.corpus, settings.config, learner.pipeline
    # Not `pipeline.where`: saved states know the model by the config as written, and by a component's whole tok2vec.
    where = pipeline.section_of(pipeline.layer and "tok2vec", config)
    reader = {
        name: value
        for name, value in leaves(settings.reader, settings.pretraining.corpus)
        if not name.endswith(".path")
    }
    # A plateau schedule's min_rate is left out below: it is a stopping rule, which may change.
    optimizer = _flat({"pretraining.optimizer": settings.optimizer})
    objective = {
        name: value
        for name, value in _flat({"pretraining.objective": settings.objective}).items()
        if not (teacher and name.endswith(_TEACHER_KEYS_THAT_MAY_CHANGE))
    }
    parts = [*corpus.train, *([] if corpus.valid is None else [corpus.valid])]
    shares = corpus.weights and [round(weight / sum(corpus.weights), 9) for weight in corpus.weights]
    return Identity(
        corpora={part.name: part.provenance for part in parts},
        reading=_flat(tokenizer_settings(config) | reader | {"run": settings.run.model_dump(include=_READING_KEYS)}),
        shapes={tensor.name: list(tensor.shape) for tensor in learner.parameters.tensors},
        vectors=material.vectors.fingerprint if learner.uses_vectors else None,
        teacher=teacher,
        model=_flat({where: lookup(config, where)}) | objective,
        optimizer={name: value for name, value in optimizer.items() if not name.endswith(".min_rate")},
        training=_flat(
            {
                "nlp.lang": config["nlp"]["lang"],
                "training.seed": settings.seed,
                "pretraining": {"dropout": settings.pretraining.dropout, "batcher": settings.batcher},
                "run": settings.run.model_dump(include=_RUN_KEYS),
                f"{settings.pretraining.corpus}.weights": shares,
            }
        ),
    )


def _flat(sections: dict[str, Any]) -> dict[str, Any]:
    """As it will be when read back from a saved state."""
    return json.loads(json.dumps(dict(leaves(sections)), default=lambda value: type(value).__name__))
