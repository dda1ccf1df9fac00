"""Write raw text and a few labels from the English that every Python has: its help topics and docstrings.

The task is to find the words of a docstring that name one of its function's parameters. The labels are read off the
functions' signatures, which the pipeline never sees.
"""

import ast
import json
import random
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
N_LABELLED = 500
N_DEV = 500


def docstrings() -> Iterator[tuple[str, set[str]]]:
    """Each with its function's parameters. They are read from the source, since importing some modules has effects."""
    library = Path(sysconfig.get_path("stdlib"))
    packages = [path for path in library.iterdir() if path.is_dir() and path.name not in NOT_PROSE]
    for path in sorted([*library.glob("*.py"), *(path for package in packages for path in package.rglob("*.py"))]):
        if NOT_PROSE & set(path.relative_to(library).parts):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef):
                yield ast.get_docstring(node) or "", set()
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                names = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
                # A parameter named `a` can't be told from the article.
                yield ast.get_docstring(node) or "", names - {"self", "cls", "a"}


def paragraphs(document: str) -> Iterator[str]:
    """Those that are mostly words, rather than code or tables."""
    for block in re.split(r"\n\s*\n", document):
        words = block.split()
        if len(words) >= 6 and sum(word.strip(".,;:()\"'").isalpha() for word in words) >= 0.7 * len(words):
            yield " ".join(words)


def labelled(text: str, parameters: set[str]) -> dict[str, object]:
    tokens = list(re.finditer(r"\w+|\S", text))
    spans = [
        {"start": each.start(), "end": each.end(), "label": "PARAMETER"} for each in tokens if each[0] in parameters
    ]
    return {"text": text, "tokens": [each[0] for each in tokens], "spans": spans}


def main(folder: Path) -> None:
    documents = [*((topic, set[str]()) for topic in topics.values()), *docstrings()]
    parameters = {text: names for document, names in documents for text in paragraphs(document)}
    chosen = random.Random(0).sample([text for text, names in parameters.items() if names], N_LABELLED + N_DEV)
    dev = set(chosen[N_LABELLED:])
    files = {
        "train": [labelled(text, parameters[text]) for text in chosen[:N_LABELLED]],
        "dev": [labelled(text, parameters[text]) for text in chosen[N_LABELLED:]],
        "texts": [{"text": text} for text in parameters if text not in dev],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        path = folder / f"{name}.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
        print(f"Wrote {len(records):,} paragraphs to {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
