"""Write a corpus of the English that every Python has: its help topics and the standard library's docstrings."""

import ast
import json
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}


def docstrings() -> Iterator[str]:
    """Read from the source, since importing some modules has effects."""
    library = Path(sysconfig.get_path("stdlib"))
    packages = [path for path in library.iterdir() if path.is_dir() and path.name not in NOT_PROSE]
    for path in sorted([*library.glob("*.py"), *(path for package in packages for path in package.rglob("*.py"))]):
        if NOT_PROSE & set(path.relative_to(library).parts):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                yield ast.get_docstring(node) or ""


def paragraphs(document: str) -> Iterator[str]:
    """Those that are mostly words, rather than code or tables."""
    for block in re.split(r"\n\s*\n", document):
        words = block.split()
        if len(words) >= 6 and sum(word.strip(".,;:()\"'").isalpha() for word in words) >= 0.7 * len(words):
            yield " ".join(words)


def main(output: Path) -> None:
    texts = dict.fromkeys(text for document in [*topics.values(), *docstrings()] for text in paragraphs(document))
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
    print(f"Wrote {len(texts):,} paragraphs to {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
