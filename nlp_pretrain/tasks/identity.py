"""Which settings and data make two runs the same run. Each task adds what is its own."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from ..checkpoint.schema import CorpusIdentity, FlatConfig, RunIdentity
from ..config.functions import default_arguments
from ..config.load import Settings
from ..config.schema import RunSettings
from ..config.tree import flatten
from ..data.corpus import Corpus

_RUN_KEYS = {"mask_rate", "accumulate", "clip_global_norm", "vectors"}


class Identified(Protocol):
    """A teacher, by the digests of its weights and of what runs them."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def setup(self) -> str | None: ...


def build_identity(
    settings: Settings,
    *,
    blocks: Mapping[str, Any],
    run_keys: Collection[str],
    training: FlatConfig,
    teacher: Identified | None,
    **fields: Any,
) -> RunIdentity:
    """`fields` are the rest of `RunIdentity`'s, and `run_keys` the task's own settings in `[run]` that affect training.

    `blocks` are the config's sections that the identity draws on, by their dotted names, beside `[pretraining]`'s.
    """
    defaults = {"run": RunSettings.model_validate({}).model_dump()}
    for section, block in (pretraining_blocks(settings) | dict(blocks)).items():
        defaults |= default_arguments(block, section)
    return RunIdentity(
        training={
            "training.seed": settings.seed,
            "pretraining.dropout": settings.pretraining.dropout,
            **flatten({"run": settings.run.model_dump(include={*_RUN_KEYS, *run_keys})}),
            **training,
        },
        teacher_digest=teacher.fingerprint if teacher else None,
        teacher_setup=teacher.setup if teacher else None,
        defaults=flatten(defaults),
        **fields,
    )


def raw_text_identity(
    settings: Settings,
    corpus: Corpus,
    corpora: Mapping[str, CorpusIdentity],
    *,
    blocks: Mapping[str, Any],
    reading: FlatConfig,
    training: FlatConfig,
    **fields: Any,
) -> RunIdentity:
    """`build_identity` for a task that trains on batches of the raw text."""
    where = settings.pretraining.corpus
    shares = corpus.weights and [round(weight / sum(corpus.weights), 9) for weight in corpus.weights]
    return build_identity(
        settings,
        blocks={where: settings.reader, **blocks},
        run_keys={"shuffle", "valid_share"},
        # The test corpus may change, since no training depends on it.
        corpora={part.name: corpora[part.name] for part in corpus.parts if part is not corpus.test},
        reading=reading
        | flat_block(where, settings.reader, ".path")
        | flat_block("run", settings.run.model_dump(include={"encoding", "text_field"})),
        # A plateau schedule's min_rate is a stopping rule, and those may change.
        optimizer=flat_block("pretraining.optimizer", settings.optimizer, ".min_rate"),
        training={**training, **flat_block("pretraining.batcher", settings.batcher), f"{where}.weights": shares},
        **fields,
    )


def pretraining_blocks(settings: Settings) -> dict[str, Any]:
    return {f"pretraining.{name}": getattr(settings, name) for name in ("objective", "optimizer", "batcher")}


def flat_block(section: str, block: Any, *ignored: str) -> FlatConfig:
    """Its settings by their dotted names, but for those with an `ignored` ending."""
    return {name: value for name, value in flatten({section: block}).items() if not name.endswith(ignored)}
