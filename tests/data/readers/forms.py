"""The same texts in every format that people save them in."""

import bz2
import csv
import functools
import gzip
import io
import json
import lzma
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import spacy
from spacy.tokens import DocBin

from nlp_pretrain.data.readers import read_records
from nlp_pretrain.data.readers.compression import zstd
from nlp_pretrain.data.readers.records import Source

from ...support import json_lines, make_texts

TEXTS = make_texts(30)


def read(name, content, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_records([Source(name, path, **options)]))


def table(rows, **options):
    csv.writer(buffer := io.StringIO(), **{"lineterminator": "\n", **options}).writerows(rows)
    return buffer.getvalue()


def numbered(texts):
    return [["id", "text"], *enumerate(texts)]


@functools.cache
def english():
    return spacy.blank("en")


def docbin(texts):
    return DocBin(docs=english().pipe(texts)).to_bytes()


def parquet(texts, column="text"):
    pyarrow.parquet.write_table(pyarrow.table({"id": range(len(texts)), column: texts}), buffer := io.BytesIO())
    return buffer.getvalue()


def conllu(texts):
    def rows(doc):
        for token in doc:
            misc = "_" if token.whitespace_ else "SpaceAfter=No"
            yield "\t".join([str(token.i + 1), token.text, *"_" * 7, misc]) + "\n"

    return "".join(f"# sent_id = 1\n{''.join(rows(doc))}\n" for doc in english().pipe(texts))


MULTILINE_FORMS = {
    "a.jsonl": json_lines,
    "escaped.NDJSON": lambda texts: "".join(json.dumps({"id": [1, {}], " Text": text}) + "\n\n" for text in texts),
    "lines.json": json_lines,
    "strings.json": json.dumps,
    "array.jsonl": lambda texts: json.dumps([{"text": text} for text in texts]),
    "indented.json": lambda texts: json.dumps(
        [{"text": text, "n": [[]]} for text in texts], indent=2, ensure_ascii=False
    ),
    "from-jq.jsonl": lambda texts: "\n".join(json.dumps({"text": text}, indent=2) for text in texts),
    "a.csv": lambda texts: table(numbered(texts)),
    "quoted.csv": lambda texts: table(numbered(texts), quoting=csv.QUOTE_ALL, delimiter="|"),
    "titled.csv": lambda texts: table(
        [["Notes, 2020", ""], ["", ""], ["Nr", "TEXT "], *enumerate(texts), []], delimiter=";"
    ),
    "one-column.csv": lambda texts: table([["text"], *([text] for text in texts)]),
    "a.tsv": lambda texts: table(numbered(texts), delimiter="\t"),
    "excel.txt": lambda texts: table(numbered(texts), delimiter="\t"),
    "json.txt": json_lines,
    "array.txt": json.dumps,
    "indented.txt": lambda texts: json.dumps([{"text": text} for text in texts], indent=1),
    "titled-text.csv": lambda texts: table([["Text", ""], [], *numbered(texts)]),
    "no-suffix": json_lines,
}


TEXT_FORMS = MULTILINE_FORMS | {
    "a.txt": "\n\n".join,
    "plain": "\n".join,
    "a.conllu": conllu,
    "commas.txt": lambda texts: table(numbered(texts)),
    "titled.txt": lambda texts: table([["My notes"], *numbered(texts)], delimiter="\t"),
    "unquoted.tsv": lambda texts: "".join(f"{number}\t{text}\n" for number, text in numbered(texts)),
    "unquoted.csv": lambda texts: "\n".join(["text", *texts]),
    "joined.csv": lambda texts: table(numbered(texts[:9])) + "\ufeff" + table(numbered(texts[9:])),
}


COMPRESSIONS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}


ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
