"""Which settings and data make two runs of this task the same run."""

from collections.abc import Mapping

from ...checkpoint.schema import CorpusIdentity, RunIdentity
from ...config.load import Settings
from ...config.tree import flatten, lookup
from ...data.tokenising.fingerprint import tokenizer_settings
from ...objectives import TrainingData
from ..identity import flat_block, raw_text_identity
from .model import PretrainingModel
from .teacher_stage import TeacherModel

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
    section = model.pipeline.section
    block = lookup(config, section)
    ignored = _IGNORED_TEACHER_KEYS if teacher else ()
    return raw_text_identity(
        settings,
        data.corpus,
        corpora,
        blocks={section: block},
        reading=flatten(tokenizer_settings(config)),
        shapes={tensor.name: list(tensor.shape) for tensor in model.parameters.tensors},
        vectors_digest=data.vectors.fingerprint if model.uses_vectors else None,
        teacher=teacher,
        model=flat_block(section, block) | flat_block("pretraining.objective", settings.objective, *ignored),
        training={"nlp.lang": config["nlp"]["lang"]},
    )
