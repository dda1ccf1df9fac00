"""Which settings and data make two pipeline runs the same run."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from spacy.language import Language
from spacy.vectors import Vectors

from ...checkpoint.schema import CorpusIdentity, RunIdentity
from ...config.functions import called_functions
from ...config.handoff import PATH_KEY
from ...config.load import Settings
from ...config.tree import flatten, lookup
from ...config.user_code import pipeline_code, source_digests
from ...data.tokenising.fingerprint import tokenizer_settings
from ...utils.files import digest, file_digest
from ..identity import Identified, build_identity, pretraining_blocks
from .labels import Labels
from .roles import Components, model_of

_TRAIN_DIGEST, _VALID_DIGEST = "the digest of the labels", "the digest of the labels to choose by"
_COMPONENT_LISTS = ("frozen_components", "annotating_components", "score_weights")


def run_identity(
    settings: Settings,
    nlp: Language,
    components: Components,
    labels: Labels,
    corpora: Mapping[str, CorpusIdentity],
    teacher: Identified | None,
) -> RunIdentity:
    """It is known before any stage runs. The labels stand in for the shapes, which follow from them."""
    config = settings.config
    augmenter = f"{config['training']['train_corpus']}.augmenter"
    blocks = {
        "components": {name: config["components"][name] for name in nlp.component_names},
        "initialize.components": config["initialize"]["components"],
        **pretraining_blocks(settings),
        augmenter: lookup(config, augmenter),
    }
    named = flatten(blocks) | {"initialize.init_tok2vec": config["initialize"]["init_tok2vec"]}
    # Sources and files are identified by their content, wherever they now lie.
    model = {name: _by_content(name, value) for name, value in named.items() if not name.endswith(".source")}
    sourced = [_weights_digest(nlp, name) for name in components.sourced if name in components.order]
    vectors = nlp.vocab.vectors
    return build_identity(
        settings,
        blocks=blocks,
        run_keys={"student"},
        corpora=dict(corpora),
        reading=flatten(tokenizer_settings(config)),
        shapes={},
        vectors_digest=digest(vectors.to_bytes(exclude=["strings"]))
        if isinstance(vectors, Vectors) and vectors.size
        else None,
        teacher=teacher,
        model={
            "run.task": "pipeline",
            "nlp.pipeline": list(nlp.component_names),
            _TRAIN_DIGEST: labels.train_digest[:12],
            "the digest of the sourced weights": digest(sourced)[:12],
            **model,
        },
        optimizer={},
        training={
            "nlp.lang": nlp.lang,
            "run.teacher.max_words": settings.run.teacher.max_words,
            _VALID_DIGEST: labels.valid_digest[:12],
            **flatten({"training": {key: config["training"][key] for key in _COMPONENT_LISTS}}),
        },
    )


def identity_key(identity: RunIdentity) -> str:
    """For the cache's key of a training run within a stage."""
    corpora = {name: [corpus.token_digest, corpus.teacher_words] for name, corpus in identity.corpora.items()}
    digests = [identity.vectors_digest, identity.teacher_digest, identity.teacher_setup]
    return digest(corpora, identity.shapes, identity.model, identity.optimizer, identity.training, digests)


def code_digest(settings: Settings, nlp: Language) -> str:
    """Of the user's own functions and components, so that the cache gives no result of code that has changed."""
    found = list(pipeline_code(nlp))
    for section in ("components", "pretraining", settings.config["training"]["train_corpus"]):
        found += [each for _, _, each in called_functions(lookup(settings.config, section), section)]
    return digest(source_digests(found))


def _by_content(name: str, value: object) -> object:
    is_file = PATH_KEY.search(name) or name.endswith(".init_tok2vec")
    if is_file and isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113
        return f"a file whose digest is {file_digest(Path(value))[:12]}"
    return value


def _weights_digest(nlp: Language, name: str) -> str:
    with suppress(ValueError):
        return digest(model_of(nlp, name).to_bytes())
    return ""
