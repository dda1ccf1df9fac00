"""The labels of `--train` and `--dev`: in a form that spaCy reads, and checked against those that the run has seen."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.training import Example

from ..annotation import kind_of
from ..config.load import Settings
from ..config.tree import lookup
from ..errors import InputError, PretrainError
from ..events import Emit, RunWarning, ignore
from ..labels import read_labels
from ..labels.forms import docbin
from ..labels.holdout import shared_message, text_key
from ..labels.records import Split
from ..labels.tokenizer import NEGLIGIBLE, check_tokenizer
from ..utils.files import replacing

# Of the characters. Short texts, such as "Thanks!", recur in sets that are independent.
_MAX_SHARED = 0.1
# The two counts may come from different tokenizers.
_MAX_LABEL_RATIO = 1.1


def as_docbins(
    paths: Mapping[str, Path],
    scratch: Path,
    pipeline: Path,
    nlp: Language,
    run: Settings,
    emit: Emit,
    *,
    gold_preproc: bool,
) -> dict[str, Path]:
    """A `.spacy` file for each of the `paths`, "train" and "dev". Labels are spelt as in the run's `pipeline`."""
    kinds = list(filter(None, (kind_of(pipe) for _, pipe in nlp.pipeline)))
    known = []
    with suppress(OSError, ValueError, KeyError):
        by_component = json.loads((pipeline / "meta.json").read_bytes())["labels"]
        names = [name for name, pipe in nlp.pipeline if (kind := kind_of(pipe)) and kind.has_chosen_labels]
        known = [label for name in names for label in by_component.get(name, ())]
    train, dev = (str(paths[name]) if name in paths else None for name in ("train", "dev"))
    splits: tuple[Split, ...] = ("test", "dev") if dev else ()
    found = read_labels(train, dev, nlp, run.run, emit, kinds=kinds, dev_splits=splits, known=known)
    if not gold_preproc and check_tokenizer(found.train or found.dev, nlp, kinds, emit) > NEGLIGIBLE:
        # spaCy's reader then tokenises their text, as the pipeline will.
        for doc in (*found.train, *found.dev):
            doc.has_unknown_spaces = False
    for name in paths:
        with replacing(scratch / f"{name}.spacy") as file:
            docbin.write(file, getattr(found, name))
    return {name: scratch / f"{name}.spacy" for name in paths}


def unseen(dev: Sequence[Example], train: Sequence[Example], run: Settings, nlp: Language, emit: Emit) -> list[Example]:
    """Those of `dev` that neither the run nor its alternatives train on."""
    trained = {text_key(example.text) for example in train}
    chosen_by: set[str] = set()
    if run.run.task == "pipeline":
        first, second = (
            lookup(run.config, f"{run.config['training'][key]}.path") for key in ("train_corpus", "dev_corpus")
        )
        own, chosen_by = _texts(first, second, run, nlp)
        trained |= own
    elif run.run.valid:
        chosen_by = _texts(None, run.run.valid, run, nlp)[1]
    kept = [example for example in dev if text_key(example.text) not in trained]
    if dev and not kept:
        raise InputError(
            "Every text of --dev is in --train, or in the run's own labels. Give texts that nothing has seen."
        )
    if len(kept) < len(dev):
        emit(RunWarning(shared_message(len(dev) - len(kept), len(dev))))
    texts = [text_key(example.text) for example in kept]
    if sum(map(len, shared := [text for text in texts if text in chosen_by])) > _MAX_SHARED * sum(map(len, texts)):
        emit(
            RunWarning(
                f"{len(shared):,} of the {len(texts):,} texts in --dev are ones that the run chose by, so the scores "
                "flatter. For scores to rely on, give --dev a set that nothing has seen."
            )
        )
    return kept


def _texts(train: object, dev: object, run: Settings, nlp: Language) -> tuple[set[str], set[str]]:
    found: tuple[set[str], set[str]] = set(), set()
    for paths in ((train, None), (None, dev)):
        # The run's files may be gone, or in a form that only its own reader knows.
        with suppress(PretrainError):
            first, second = (str(path) if path else None for path in paths)
            labels = read_labels(
                first, second, nlp, run.run, ignore, dev_splits=() if first and dev else ("dev", "test"), is_guess=True
            )
            for texts, docs in zip(found, (labels.train, labels.dev), strict=True):
                texts.update(text_key(doc.text) for doc in docs)
    return found


def shortage_warnings(n_words: int, summary: Mapping[str, Any]) -> Iterator[str]:
    """Where the run had more labels than the `n_words` that its alternatives get."""
    if (had := (summary.get("pipeline") or {}).get("human_labelled_words", 0)) > _MAX_LABEL_RATIO * n_words:
        yield (
            f"The run learned from {had:,} labelled words, and its alternatives get only the {n_words:,} of --train, "
            "so the comparison flatters it. Give --train the run's own labels."
        )
