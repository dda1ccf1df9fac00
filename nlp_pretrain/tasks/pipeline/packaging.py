"""Writing a pipeline so that it loads where only spaCy is installed."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from spacy.language import Language
from spacy.tokens import DocBin
from spacy.training import Example
from spacy.vocab import Vocab, create_vocab

from ...annotation.store import is_raw_text
from ...config.handoff import PATH_KEY, drop_raw_text
from ...config.load import Settings
from ...config.tree import assign, config_text, leaves, lookup
from .labels import Labels
from .roles import Roles
from .student import Student, build_student

# spaCy infers the shapes of layers from this many.
_SHAPE_EXAMPLES = 10


def rebuild_student(
    student: Student,
    roles: Roles,
    sample: Sequence[Example],
    labels: Labels,
    settings: Settings,
    *,
    is_student: bool,
    is_clean: bool,
) -> Student:
    """An untrained copy of the student or of an earlier fit, which was initialised from `sample`."""
    # Counting the labels again would take seconds.
    if label_data := student.label_data if is_student else None:
        sample = sample[:_SHAPE_EXAMPLES]
    vocab = student.nlp.vocab
    if is_clean:
        vocab = create_vocab(student.nlp.lang, student.nlp.Defaults)
        labelled = [example for example in sample if not is_raw_text(example)]
        copies = _copies_on(vocab, labelled)
        sample = [example if is_raw_text(example) else next(copies) for example in sample]
    return build_student(settings, roles, sample, vocab, label_data=label_data, for_training=False)


def _copies_on(vocab: Vocab, examples: Sequence[Example]) -> Iterator[Example]:
    predicted = DocBin(docs=(example.predicted for example in examples)).get_docs(vocab)
    references = DocBin(docs=(example.reference for example in examples)).get_docs(vocab)
    for copy, original in zip(map(Example, predicted, references), examples, strict=True):
        copy.reference.user_data = original.reference.user_data
        yield copy


def write_pipeline(nlp: Language, folder: Path, labels: Labels, settings: Settings) -> None:
    # These are for `spacy train`, and differ in each process.
    nlp.meta.pop("_sourced_vectors_hashes", None)
    nlp.to_disk(folder)
    (folder / "config.cfg").write_text(_portable_config(nlp, settings), encoding="utf-8")


def _portable_config(nlp: Language, settings: Settings) -> str:
    """Without the raw text's reader, and without the paths that only training needs."""
    config = nlp.config.copy()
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
