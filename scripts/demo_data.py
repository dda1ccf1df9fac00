"""Write the data of the tutorials and of `make demo`, from the docstrings that come with every Python.

topics/      What is a paragraph about? Its label is read off the module that it comes from.
parameters/  Which of its words name a parameter? Those are read off the function's signature.

A pipeline sees only the paragraphs, never the modules or the signatures.
"""

import ast
import csv
import json
import random
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
MODULES = {
    "concurrency": "asyncio concurrent multiprocessing queue subprocess threading",
    "email": "email imaplib mailbox poplib smtplib",
    "files": "_pyio bz2 glob gzip lzma os pathlib shutil tarfile tempfile zipfile",
    "maths": "_pydecimal fractions numbers random statistics",
    "testing": "bdb doctest pdb unittest",
    "web": "html http socketserver urllib wsgiref xmlrpc",
}
TOPICS = {module: topic for topic, modules in MODULES.items() for module in modules.split()}
N_LABELLED = 300
N_DEV = 500
N_NEW = 100


class Paragraph(NamedTuple):
    text: str
    topic: str | None
    parameters: set[str]


def read_paragraphs(library: Path) -> Iterator[Paragraph]:
    """They are read from the source, since importing some modules has effects."""
    packages = [path for path in library.iterdir() if path.is_dir() and path.name not in NOT_PROSE]
    for path in sorted([*library.glob("*.py"), *(path for package in packages for path in package.rglob("*.py"))]):
        parts = path.relative_to(library).with_suffix("").parts
        if NOT_PROSE.isdisjoint(parts):
            for docstring, parameters in docstrings(path):
                yield from (Paragraph(text, TOPICS.get(parts[0]), parameters) for text in prose(docstring))


def docstrings(path: Path) -> Iterator[tuple[str, set[str]]]:
    """Each with its function's parameters."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Module | ast.ClassDef):
            yield ast.get_docstring(node) or "", set()
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            # A parameter named `a` can't be told from the article.
            yield ast.get_docstring(node) or "", names - {"self", "cls", "a"}


def prose(docstring: str) -> Iterator[str]:
    """The paragraphs that are mostly words, rather than code or tables."""
    for block in re.split(r"\n\s*\n", docstring):
        words = block.split()
        if len(words) >= 6 and sum(word.strip(".,;:()\"'").isalpha() for word in words) >= 0.7 * len(words):
            yield " ".join(words)


def split(paragraphs: list[Paragraph]) -> tuple[list[Paragraph], list[Paragraph], list[Paragraph]]:
    """Some to label, some to validate on, and some to apply the pipeline to."""
    chosen = random.Random(0).sample(paragraphs, N_LABELLED + N_DEV + N_NEW)
    return chosen[:N_LABELLED], chosen[N_LABELLED:-N_NEW], chosen[-N_NEW:]


def raw_text(paragraphs: list[Paragraph], unseen: list[Paragraph]) -> list[str]:
    left_out = {each.text for each in unseen}
    return [each.text for each in paragraphs if each.text not in left_out]


def label_studio_task(number: int, paragraph: Paragraph) -> dict[str, object]:
    words = (word for word in re.finditer(r"\w+", paragraph.text) if word[0] in paragraph.parameters)
    values = ({"start": word.start(), "end": word.end(), "text": word[0], "labels": ["PARAMETER"]} for word in words)
    result = [{"from_name": "label", "to_name": "text", "type": "labels", "value": value} for value in values]
    return {"id": number, "data": {"text": paragraph.text}, "annotations": [{"result": result}]}


def write_table(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_topics(folder: Path, paragraphs: list[Paragraph]) -> None:
    paragraphs = [each for each in paragraphs if each.topic]
    labelled, dev, new = split(paragraphs)
    for name, part in (("labels.csv", labelled), ("dev.csv", dev)):
        write_table(folder / name, ["text", "label"], ([each.text, each.topic] for each in part))
    write_table(folder / "texts.csv", ["text"], ([text] for text in raw_text(paragraphs, dev + new)))
    write_table(folder / "new.csv", ["id", "text"], enumerate((each.text for each in new), start=1))


def write_parameters(folder: Path, paragraphs: list[Paragraph]) -> None:
    labelled, dev, new = split([each for each in paragraphs if each.parameters])
    for name, part in (("export.json", labelled), ("dev.json", dev)):
        tasks = [label_studio_task(number, each) for number, each in enumerate(part, start=1)]
        (folder / name).write_text(json.dumps(tasks, indent=1), encoding="utf-8")
    for name, texts in (("texts.jsonl", raw_text(paragraphs, dev + new)), ("new.jsonl", [each.text for each in new])):
        (folder / name).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")


def write_data(folder: Path, paragraphs: Iterable[Paragraph]) -> None:
    distinct = list({each.text: each for each in paragraphs}.values())
    for name, write in (("topics", write_topics), ("parameters", write_parameters)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        write(folder / name, distinct)
        print(f"Wrote {folder / name}")


if __name__ == "__main__":
    write_data(Path(sys.argv[1]), read_paragraphs(Path(sysconfig.get_path("stdlib"))))
