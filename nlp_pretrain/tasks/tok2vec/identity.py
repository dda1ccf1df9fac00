"""Which settings and data make two runs of this task the same run."""

from collections.abc import Mapping
from typing import Any

from ...checkpoint.schema import CorpusIdentity, FlatConfig, RunIdentity
from ...config.functions import default_arguments
from ...config.load import Settings
from ...config.schema import RunSettings
from ...config.tree import flatten, lookup
from ...data.tokenising.fingerprint import tokenizer_settings
from ...objectives import TrainingData
from .model import PretrainingModel
from .teacher_stage import TeacherModel

_TRAINING_KEYS = {"mask_rate", "shuffle", "valid_share", "accumulate", "clip_global_norm"}
_READING_KEYS = {"encoding", "text_field"}
# A teacher is identified by its weights, and its targets by how many words it read.
_IGNORED_TEACHER_KEYS = (".model", ".precision", ".time_share")


def run_identity(
    settings: Settings,
    model: PretrainingModel,
    data: TrainingData,
    corpora: Mapping[str, CorpusIdentity],
    teacher: TeacherModel | None,
) -> RunIdentity:
    config = settings.config
    corpus = data.corpus
    reader_section = settings.pretraining.corpus
    model_section = model.pipeline.section
    blocks = {
        model_section: lookup(config, model_section),
        reader_section: settings.reader,
        "pretraining.objective": settings.objective,
        "pretraining.optimizer": settings.optimizer,
        "pretraining.batcher": settings.batcher,
    }

    def flat_block(section: str, ignored: tuple[str, ...] = ()) -> FlatConfig:
        flat = flatten({section: blocks[section]})
        return {name: value for name, value in flat.items() if not name.endswith(ignored)}

    def run_settings(keys: set[str]) -> FlatConfig:
        return flatten({"run": settings.run.model_dump(include=keys)})

    defaults: dict[str, Any] = {"run": {name: field.default for name, field in RunSettings.model_fields.items()}}
    for section, block in blocks.items():
        defaults |= default_arguments(block, section)
    shares = corpus.weights and [round(weight / sum(corpus.weights), 9) for weight in corpus.weights]
    return RunIdentity(
        # The test corpus may change, since no training depends on it.
        corpora={part.name: corpora[part.name] for part in corpus.parts if part is not corpus.test},
        reading=flatten(tokenizer_settings(config))
        | flat_block(reader_section, (".path",))
        | run_settings(_READING_KEYS),
        shapes={tensor.name: list(tensor.shape) for tensor in model.parameters.tensors},
        vectors_digest=data.vectors.fingerprint if model.uses_vectors else None,
        teacher_digest=teacher.fingerprint if teacher else None,
        teacher_setup=teacher.setup if teacher else None,
        model=flat_block(model_section) | flat_block("pretraining.objective", _IGNORED_TEACHER_KEYS if teacher else ()),
        # A plateau schedule's min_rate is a stopping rule, and those may change.
        optimizer=flat_block("pretraining.optimizer", (".min_rate",)),
        training={
            "nlp.lang": config["nlp"]["lang"],
            "training.seed": settings.seed,
            "pretraining.dropout": settings.pretraining.dropout,
            **flat_block("pretraining.batcher"),
            **run_settings(_TRAINING_KEYS),
            f"{reader_section}.weights": shares,
        },
        defaults=flatten(defaults),
    )
