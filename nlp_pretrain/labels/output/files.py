"""Writing records or Docs in the form that a file's name, or `--format`, asks for.

Any process may encode a batch of them. One then writes the batches in order, and holds none but those of a `.spacy`.
"""

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from spacy.language import Language
from spacy.tokens import Doc, DocBin, Span

from ...annotation.scores import is_score_key
from ...errors import ConfigError, InputError, MissingExtra, install_extra, suggest
from ...events import Emit, RunWarning
from ...utils.files import replacing, writing
from ...utils.json_text import to_json
from ..forms import conllu, doccano, label_studio, prodigy
from ..forms.model_labels import MODEL_LABELLED
from ..forms.rows import Fields
from . import tables

_TABLES = (".csv", ".tsv", ".parquet")
_SUFFIXES = (".jsonl", ".json", *_TABLES, ".spacy", ".conllu")
# What each tool imports.
_TOOLS = {"label-studio": (label_studio, (".json",)), "doccano": (doccano, (".jsonl", ".json"))}


@dataclass(frozen=True)
class Output:
    path: Path
    # `--format`
    tool: str | None = None

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_table(self) -> bool:
        return self.suffix in _TABLES

    @property
    def takes_docs(self) -> bool:
        return self.suffix in (".spacy", ".conllu")

    def check(self, *, overwrite: bool) -> None:
        """Before any work is done."""
        path, tool = self.path, self.tool
        if tool is not None and tool not in _TOOLS:
            raise ConfigError(f"--format {tool}: there is no such format. {suggest(tool, _TOOLS)}")
        suffixes = _TOOLS[tool][1] if tool else _SUFFIXES
        if self.suffix not in suffixes:
            subject = (
                f"With --format {tool}, the output's" if tool else "The output's form is given by its suffix, so its"
            )
            raise ConfigError(f"Can't write {path}. {subject} name must end in {' or '.join(suffixes)}.")
        if os.path.isdir(path):
            raise InputError(f"{path} is a folder. Name the file to write.")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
        if self.suffix == ".parquet" and not find_spec("pyarrow"):
            raise MissingExtra(f"Writing Parquet needs pyarrow.\n{install_extra('parquet')}")

    def encode_docs(self, docs: Sequence[Doc]) -> bytes:
        return DocBin(docs=docs, store_user_data=True).to_bytes() if self.suffix == ".spacy" else conllu.encode(docs)

    def encode_records(self, records: Sequence[Fields]) -> bytes:
        if self.is_table:
            return pickle.dumps(records if self.suffix == ".parquet" else tables.as_cells(records))
        records = _TOOLS[self.tool][0].to_import(records) if self.tool else records
        return pickle.dumps(records) if self.tool == "doccano" else self._json(records)

    def write(self, batches: Iterable[bytes]) -> None:
        """Whole or not at all."""
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as file:
            if self.is_table or self.tool == "doccano":
                self._write_columns(file, batches)
            elif self.suffix == ".spacy":
                merged = DocBin(store_user_data=True)
                for batch in batches:
                    merged.merge(DocBin(store_user_data=True).from_bytes(batch))
                file.write(merged.to_bytes())
            else:
                self._write_json(file, batches)

    def _json(self, records: Iterable[Fields]) -> bytes:
        return (b"\n" if self.suffix == ".jsonl" else b",\n").join(map(to_json, records))

    def _write_json(self, file: IO[bytes], batches: Iterable[bytes]) -> None:
        if self.suffix == ".json":
            file.write(b"[\n")
            file.writelines(b",\n" + batch if index else batch for index, batch in enumerate(batches))
            file.write(b"\n]\n")
        else:
            file.writelines(batch + b"\n" * (self.suffix == ".jsonl") for batch in batches)

    def _write_columns(self, file: IO[bytes], batches: Iterable[bytes]) -> None:
        """The columns are known only once every record has been seen, so the records wait in a file."""
        with TemporaryFile(dir=self.path.parent) as spool:
            sizes = [spool.write(batch) for batch in batches]

            def read() -> Iterator[list[Fields]]:
                spool.seek(0)
                return (pickle.loads(spool.read(size)) for size in sizes)

            if self.tool:
                keys = tables.column_names(read)
                self._write_json(file, (self._json(doccano.filled(each, keys) for each in batch) for batch in read()))
            elif self.suffix == ".parquet":
                tables.write_parquet(file, read)
            else:
                tables.write_text(file, read, "," if self.suffix == ".csv" else "\t")


def write_labels(output: Output, docs: Sequence[Doc], nlp: Language, emit: Emit) -> None:
    """What the form can't hold is named."""
    tasks = [] if output.suffix == ".spacy" else prodigy.to_tasks(docs, nlp)
    lost = list(_losses(docs, tasks, output.tool or output.suffix))
    if output.tool and not any(task.keys() & {"label", "spans"} for task in tasks):
        raise ConfigError(f"--format {output.tool} holds spans and categories, and the labels have neither in full.")
    if output.suffix == ".conllu" and not any(
        prodigy.token_attributes(doc) or doc.has_annotation("ENT_IOB") for doc in docs
    ):
        raise ConfigError(f"CoNLL-U can't hold {' or '.join(lost)}, and the labels have nothing else. Write .jsonl.")
    output.write([output.encode_docs(docs) if output.takes_docs else output.encode_records(tasks)])
    if lost:
        emit(RunWarning(f"{output.path} can't hold, and so lacks: {'; '.join(lost)}. A .spacy file holds everything."))


def _losses(docs: Sequence[Doc], tasks: Sequence[Fields], form: str) -> Iterator[str]:
    if form == ".spacy":
        return
    keys = {key for doc in docs for key in doc.user_data} - {MODEL_LABELLED}
    if any(map(is_score_key, keys)):
        yield "the spans' scores"
    if not all(map(is_score_key, keys)) or any(span.kb_id for doc in docs for span in doc.ents):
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
