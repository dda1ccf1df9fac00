"""Writing a pipeline so that it loads where only spaCy is installed."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.pipeline import MultiLabel_TextCategorizer
from spacy.tokens import DocBin
from spacy.training import Example
from spacy.vectors import Vectors
from spacy.vocab import Vocab, create_vocab

from ...annotation.store import is_raw_text
from ...config.handoff import PATH_KEY, drop_raw_text
from ...config.load import Settings
from ...config.trained import Origin
from ...config.tree import assign, config_text, leaves, lookup
from .labels import Labels
from .results import Fit
from .student import Student, build_student

# spaCy infers the shapes of layers from this many.
_SHAPE_EXAMPLES = 10


def rebuild_student(
    student: Student,
    fit: Fit,
    sample: Sequence[Example],
    labels: Labels,
    settings: Settings,
    *,
    is_clean: bool = False,
    for_training: bool = False,
) -> Student:
    """A copy with the weights of the student, which was initialised from `sample`, or of an earlier fit.

    A clean one has never run, so that its strings don't grow with the raw text, or depend on restarts.
    """
    # Counting the labels again would take seconds.
    label_data = None if fit.is_earlier else student.label_data
    sample = labels.train if fit.is_earlier else sample[:_SHAPE_EXAMPLES] if label_data else sample
    vocab = student.nlp.vocab
    if is_clean:
        vocab = create_vocab(student.nlp.lang, student.nlp.Defaults)
        if settings.has_own_vectors:
            # The original would bring its strings along, which are those of the raw text.
            vectors = student.nlp.vocab.vectors
            vocab.vectors = Vectors(name=vectors.name).from_bytes(vectors.to_bytes(exclude=["strings"]))
        labelled = [example for example in sample if not is_raw_text(example)]
        copies = _copies_on(vocab, labelled)
        sample = [example if is_raw_text(example) else next(copies) for example in sample]
    copy = build_student(settings, fit.roles, sample, vocab, label_data=label_data, for_training=for_training)
    copy.load(fit.weights_file, fit.values)
    return copy


def _copies_on(vocab: Vocab, examples: Sequence[Example]) -> Iterator[Example]:
    predicted = DocBin(docs=(example.predicted for example in examples)).get_docs(vocab)
    references = DocBin(docs=(example.reference for example in examples)).get_docs(vocab)
    for copy, original in zip(map(Example, predicted, references), examples, strict=True):
        copy.reference.user_data = original.reference.user_data
        yield copy


def credit_sources(
    meta: dict[str, Any], adapted: Sequence[Origin], teacher: Origin | None, vectors: Origin | None
) -> None:
    """Fill in the keys that `spacy package` shows on a pipeline's card, unless the user's own code has set them."""
    uses = [*((origin, "adapted") for origin in adapted), (teacher, "teacher"), (vectors, "word vectors")]
    roles: dict[tuple[str | None, str | None], list[str]] = {}
    for origin, role in uses:
        if origin:
            roles.setdefault((origin["name"], origin["license"]), []).append(role)
    if not roles:
        return
    # The hub spells "MIT" as "mit".
    licenses: dict[str, str] = {}
    for _, license in roles:
        if license:
            licenses.setdefault(license.casefold(), license)
    terms = "; ".join(
        f"{name} ({', '.join(used)}): {license or 'not stated'}" for (name, license), used in roles.items()
    )
    card = {
        # As in SPDX, AND says that all of them apply.
        "license": " AND ".join(licenses.values()),
        "sources": [{"name": name, "license": license} for name, license in roles],
        "notes": f"Licences of the models that this pipeline learned from: {terms}. "
        "Its training data may have terms of its own.",
    }
    meta.update({key: value for key, value in card.items() if not meta.get(key)})


def write_pipeline(nlp: Language, folder: Path, settings: Settings) -> None:
    # These are for `spacy train`, and differ in each process.
    nlp.meta.pop("_sourced_vectors_hashes", None)
    nlp.to_disk(folder)
    (folder / "config.cfg").write_text(_portable_config(nlp, settings), encoding="utf-8")


def _portable_config(nlp: Language, settings: Settings) -> str:
    """Without the raw text's reader, and without the paths that only training needs."""
    config = nlp.config.copy()
    for name, pipe in nlp.components:
        if isinstance(pipe, MultiLabel_TextCategorizer):
            config["components"][name]["threshold"] = pipe.cfg["threshold"]
    drop_raw_text(config, settings)
    needed_to_load = str([config["nlp"], config["components"]])
    for name, value in list(leaves(config)):
        section, _, key = name.partition(".")
        if section in ("nlp", "components") or any(f"${{{section}{dot}{key}}}" in needed_to_load for dot in ".:"):
            continue
        resolved = lookup(settings.config, name)
        is_variable = isinstance(value, str) and value.startswith("${") and value.endswith("}")
        if not is_variable and _is_path(name, resolved):
            assign(config, name, None)
    return config_text(config)


def _is_path(name: str, value: object) -> bool:
    if isinstance(value, list):
        return any(_is_path(name, each) for each in value)
    if not isinstance(value, str):
        return False
    is_absolute = len(value) > 1 and os.path.isabs(os.path.expanduser(value))  # noqa: PTH117
    return name.startswith("paths.") or is_absolute or bool(PATH_KEY.search(name) and os.path.exists(value))
