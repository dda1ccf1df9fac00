"""`convert`: show what a label file is read as, and write it in another form."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import spacy
from spacy.tokens import Doc

from ..config.functions import config_errors
from ..config.schema import RunSettings, validate
from ..errors import ConfigError
from ..events import Emit
from ..labels import read_labels
from ..labels.forms.prodigy import to_tasks
from ..labels.output.files import Output, write_labels
from ..labels.reading import labels_in
from ..recipes.components import requested_factories, stock_component
from ..recipes.options import InitOptions

_N_EXAMPLES = 3
_TOKEN_COUNTS = {"tags": "tag_", "parts of speech": "pos_", "dependencies": "dep_"}


class Conversion(TypedDict):
    # How many files there are of each form.
    forms: dict[str, int]
    texts: int
    words: int
    # For each kind of annotation, how often each label occurs.
    counts: dict[str, dict[str, int]]
    # In the form of a JSON line.
    examples: list[dict[str, Any]]


def convert(options: InitOptions, output: Path | None, tool: str | None, emit: Emit, *, overwrite: bool) -> Conversion:
    """It reads `options.train` as `init` does. `tool` is `--format`."""
    if not options.train_names.strip():
        raise ConfigError("convert needs a label file, such as labels.csv.")
    if output is not None:
        Output(output, tool).check(overwrite=overwrite)
    elif tool:
        raise ConfigError("--format needs an OUTPUT to write.")
    kinds = (
        None
        if options.pipeline is None
        else [stock_component(factory).kind for factory in requested_factories(options.pipeline)]
    )
    with config_errors(f"A tokenizer for --lang {options.lang}"):
        nlp = spacy.blank(options.lang or "en")
    run = validate(RunSettings, dict(options.reading), "run")
    found = read_labels(options.train, None, nlp, run, emit, kinds=kinds, dev_splits=())
    if output is not None:
        write_labels(Output(output, tool), found.train, nlp, emit)
    docs = found.train
    tasks = to_tasks(sorted(docs, key=lambda doc: not any(labels_in(doc)))[:_N_EXAMPLES], nlp)
    return Conversion(
        forms=found.forms, texts=len(docs), words=sum(map(len, docs)), counts=_counts(docs), examples=tasks
    )


def _counts(docs: Sequence[Doc]) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = {}
    for doc in docs:
        if doc.cats:
            counts.setdefault("categories", Counter()).update(dict.fromkeys(doc.cats, 0))
        for kind, label in labels_in(doc):
            title = "categories" if kind.is_classifier else "entities" if kind.factory == "ner" else "spans"
            counts.setdefault(title, Counter())[label] += 1
        for title, attribute in _TOKEN_COUNTS.items():
            if values := [value for token in doc if (value := getattr(token, attribute))]:
                counts.setdefault(title, Counter()).update(values)
    return {title: dict(each.most_common()) for title, each in counts.items()}
