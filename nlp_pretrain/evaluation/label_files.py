"""The labels of `--train` and `--dev`: in a form that spaCy reads, and checked against those that the run has seen."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import DocBin

from ..config.load import Settings
from ..config.tree import lookup
from ..data.labels import read_labels
from ..errors import InputError, PretrainError
from ..events import Emit, ignore
from ..tasks.pipeline.roles import layer_of
from ..utils.files import write_file

# Of the characters. Short texts, such as "Thanks!", recur in sets that are independent.
_MAX_SHARED = 0.1
# The two counts may come from different tokenizers.
_MAX_LABEL_RATIO = 1.1


def check_exists(option: str, path: Path) -> None:
    """spaCy would only warn of a wrong path, and then fail to find labels."""
    if not os.path.exists(path):
        raise InputError(f"{option}: {path} does not exist.")
    if path.suffix == ".spacy" and path.is_file():
        try:
            is_empty = not len(DocBin().from_disk(path))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{option}: {path} is not a .spacy file, or is damaged.") from None
        if is_empty:
            raise InputError(f"{option}: {path} holds no documents.")


def as_docbin(path: Path, copy: Path, nlp: Language, settings: Settings, emit: Emit) -> Path:
    """The path itself if spaCy reads it, or else `copy`, with its labels."""
    if any(path.rglob("*.spacy")) if path.is_dir() else path.suffix == ".spacy":
        return path
    layers = list(filter(None, (layer_of(pipe) for _, pipe in nlp.pipeline)))
    docs = read_labels(str(path), nlp, settings.run, emit, layers=layers)
    write_file(copy, DocBin(docs=docs).to_bytes())
    return copy


def leak_warnings(dev: Path, texts: list[str], train: Path, run: Settings, nlp: Language) -> Iterator[str]:
    """Where the development `texts` are also among those that were trained on or chosen by."""
    seen = {"--train has too": str(train)}
    if run.run.task == "pipeline":
        training = run.config["training"]
        seen["the run was trained on or chose by"] = lookup(run.config, f"{training['train_corpus']}.path")
        seen["the run chose by"] = lookup(run.config, f"{training['dev_corpus']}.path")
    elif run.run.valid:
        seen["the run chose by"] = run.run.valid
    warned = set()
    for what, path in seen.items():
        if not path or (resolved := Path(str(path)).resolve()) in warned:
            continue
        shared = texts if resolved == dev.resolve() else _shared(texts, str(path), run, nlp)
        if sum(map(len, shared)) > _MAX_SHARED * sum(map(len, texts)):
            warned.add(resolved)
            yield (
                f"{len(shared):,} of the {len(texts):,} texts in --dev are ones that {what}, so the scores flatter. "
                "For scores to rely on, give --dev a set that nothing has seen."
            )


def _shared(texts: list[str], path: str, run: Settings, nlp: Language) -> list[str]:
    # The run's files may be gone, or in a form that only its own reader knows.
    with suppress(PretrainError):
        others = {doc.text.strip() for doc in read_labels(path, nlp, run.run, ignore)}
        return [text for text in texts if text.strip() in others]
    return []


def shortage_warnings(train: Path, summary: Mapping[str, Any], run: Settings, nlp: Language) -> Iterator[str]:
    """Where the run had more labels than its alternatives get."""
    with suppress(PretrainError, KeyError):
        had = summary["pipeline"]["human_labelled_words"]
        if had > _MAX_LABEL_RATIO * (given := sum(map(len, read_labels(str(train), nlp, run.run, ignore)))):
            yield (
                f"The run learned from {had:,} labelled words, and its alternatives get only the {given:,} of --train, "
                "so the comparison flatters it. Give --train the run's own labels."
            )
