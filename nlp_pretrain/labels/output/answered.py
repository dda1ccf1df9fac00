"""The input's records with a model's answers, in the output's form."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spacy.tokens import Doc

from ...data.read_stats import BAD_LINE_REASONS
from ...data.readers.records import BadLine
from ...data.readers.rows import Row
from ...errors import ConfigError
from ...events import Emit, Notice
from ...utils.json_text import to_json
from ..forms.model_labels import FIELDS, MODEL_LABELLED, PREDICTION, with_answer
from ..forms.rows import Fields
from .files import Output
from .predictions import Outputs, answers


@dataclass(frozen=True)
class AnswerEncoder:
    output: Output
    outputs: Outputs
    # Otherwise they are for a person to check.
    is_marked: bool = True

    def check(self, emit: Emit) -> None:
        """Refuse a form that holds none of the answers, and name what another lacks."""
        output, outputs = self.output, self.outputs
        if output.tool and outputs.token_keys and not (outputs.classifiers or outputs.has_spans):
            raise ConfigError(f"--format {output.tool} holds spans and categories, and the model gives neither.")
        if output.suffix == ".conllu" and outputs.classifiers and not (outputs.token_keys or outputs.has_spans):
            raise ConfigError("CoNLL-U can't hold categories, and the model gives nothing else. Write .jsonl.")
        if lost := list(self._losses()):
            emit(Notice(f"{output.path} will lack {'; '.join(lost)}. A .jsonl file holds everything"))

    def encode(self, rows: Sequence[Row], docs: Sequence[Doc]) -> bytes:
        if self.output.takes_docs:
            for row, doc in zip(rows, docs, strict=True) if self.is_marked else ():
                fields = {key: each for key, each in (row.fields | _skipped(row)).items() if each is not row.record}
                doc.user_data[MODEL_LABELLED] = True
                doc.user_data[FIELDS] = json.loads(to_json(fields), parse_int=_small_integer)
            return self.output.encode_docs(docs)
        records = []
        is_table = self.output.is_table
        for row, doc, answer in zip(rows, docs, answers(docs, self.outputs, with_score=is_table), strict=True):
            fields = row.fields
            # Offsets need their text, and annotation tools look for it under this name.
            if fields.get("text") is None and (isinstance(row.record, list) or (not is_table and "text" not in fields)):
                fields = fields | {"text": doc.text}
            if self.output.tool:
                text = row.record if isinstance(row.record, str) else doc.text
                own = {MODEL_LABELLED: True} if self.is_marked else {}
                records.append({**own, "text": text, FIELDS: fields | _skipped(row), PREDICTION: answer})
                continue
            for key in answer.keys() & {"spans", "tokens"} if is_table else ():
                answer[key] = None if answer[key] is None else to_json(answer[key]).decode()
            records.append(with_answer(fields, answer | _skipped(row), marks=self.is_marked))
        return self.output.encode_records(records)

    def _losses(self) -> Iterator[str]:
        output, outputs = self.output, self.outputs
        if output.suffix == ".conllu":
            yield "empty texts and white space"
            if outputs.classifiers:
                yield "categories"
            if outputs.has_spans:
                yield "entities' scores, and spans that are no entities"
        elif output.tool:
            if outputs.token_keys:
                yield "tags, lemmas, dependencies and sentence boundaries"
            if outputs.has_scores and (output.tool == "doccano" or outputs.classifiers):
                yield "the scores" if output.tool == "doccano" else "the scores of the categories that are not chosen"
        elif output.is_table and outputs.classifiers and outputs.has_scores:
            yield "the scores of the categories that are not chosen"


def _skipped(row: Row) -> Fields:
    return {"skipped": BAD_LINE_REASONS[row.record.reason]} if isinstance(row.record, BadLine) else {}


def _small_integer(digits: str) -> int | str:
    """A Doc's user data is stored by msgpack, whose integers have 64 bits."""
    return number if -(2**63) <= (number := int(digits)) < 2**64 else digits
