"""Writing Docs in the form that a file's name, or `--format`, asks for."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from spacy.language import Language
from spacy.tokens import Doc, Span

from ..errors import ConfigError, InputError, suggest
from ..events import Emit, RunWarning
from ..utils.files import replacing, writing
from .forms import columns, conllu, docbin, doccano, label_studio, prodigy
from .forms.rows import Fields

_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".spacy", ".conllu")
# What each tool imports.
_TOOLS = {"label-studio": (label_studio, (".json",)), "doccano": (doccano, (".jsonl", ".json"))}


def check_output(path: Path, tool: str | None, *, overwrite: bool) -> None:
    """Before any work is done."""
    if tool is not None and tool not in _TOOLS:
        raise ConfigError(f"--format {tool}: there is no such format. {suggest(tool, _TOOLS)}")
    suffixes = _TOOLS[tool][1] if tool else _SUFFIXES
    if path.suffix.lower() not in suffixes:
        subject = f"With --format {tool}, the output's" if tool else "The output's form is given by its suffix, so its"
        raise ConfigError(f"Can't write {path}. {subject} name must end in {' or '.join(suffixes)}.")
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name the file to write.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or add --overwrite.")


def write_labels(path: Path, docs: Sequence[Doc], nlp: Language, tool: str | None, emit: Emit) -> None:
    """Whole or not at all. What the form can't hold is named."""
    suffix = path.suffix.lower()
    tasks = [] if suffix == ".spacy" else prodigy.to_tasks(docs, nlp)
    lost = list(_losses(docs, tasks, tool or suffix))
    if tool:
        if not any(task.keys() & {"label", "spans"} for task in tasks):
            raise ConfigError(f"--format {tool} holds spans and categories, and the labels have neither in full.")
        tasks = _TOOLS[tool][0].to_import(tasks)
    elif suffix == ".conllu" and not any(
        prodigy.token_attributes(doc) or doc.has_annotation("ENT_IOB") for doc in docs
    ):
        raise ConfigError(f"CoNLL-U can't hold {' or '.join(lost)}, and the labels have nothing else. Write .jsonl.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        _write(file, suffix, docs, tasks)
    if lost:
        emit(RunWarning(f"{path} can't hold, and so lacks: {'; '.join(lost)}. A .spacy file holds everything."))


def _write(file: IO[bytes], suffix: str, docs: Sequence[Doc], tasks: Sequence[Fields]) -> None:
    if suffix == ".spacy":
        docbin.write(file, docs)
    elif suffix == ".conllu":
        conllu.write(file, docs)
    elif suffix == ".parquet":
        columns.write_parquet(file, tasks)
    elif suffix in (".csv", ".tsv"):
        columns.write_table(file, tasks, "," if suffix == ".csv" else "\t")
    else:
        lines = [json.dumps(task, ensure_ascii=False) for task in tasks]
        file.write(("\n".join(lines) + "\n" if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]\n").encode())


def _losses(docs: Sequence[Doc], tasks: Sequence[Fields], form: str) -> Iterator[str]:
    if form == ".spacy":
        return
    if any(doc.user_data or any(span.kb_id for span in doc.ents) for doc in docs):
        yield "links to a knowledge base and extension attributes"
    if form == ".conllu":
        if any(doc.cats for doc in docs):
            yield "categories"
        if any(doc.spans for doc in docs):
            yield "spans that may overlap"
        if any(token.is_space or token.is_sent_start for doc in docs for token in doc[1:]):
            yield "which sentences form a text, and its white space"
        return
    if any(len(doc.spans) > 1 for doc in docs):
        yield "all groups of spans but the first"
    if any(doc.spans and not _keys(doc.ents) <= _keys(prodigy.spans_of(doc) or ()) for doc in docs):
        yield "entities beside a group of spans"
    if form in _TOOLS:
        if any(map(prodigy.token_attributes, docs)):
            yield "tags, lemmas, dependencies and sentence boundaries"
        if any("cats" in task for task in tasks):
            yield "categories of partly annotated texts, and those that no text has"
        has_spans = any("spans" in task for task in tasks)
        if any("unannotated" in task or (has_spans and "spans" not in task) for task in tasks):
            yield "that some tokens are not annotated, which become outside any entity"


def _keys(spans: Iterable[Span]) -> set[tuple[int, int, str]]:
    return {(span.start, span.end, span.label_) for span in spans}
