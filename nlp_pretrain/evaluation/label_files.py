"""The labels of `--train` and `--dev`: in a form that spaCy reads, and checked against those that the run has seen."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from ..labels.reading import as_paths
from ..labels.records import Split
from ..labels.tokenizer import NEGLIGIBLE, check_tokenizer
from ..utils.files import replacing

# Of the characters. Short texts, such as "Thanks!", recur in sets that are independent.
_MAX_SHARED = 0.1
# The two counts may come from different tokenizers.
_MAX_LABEL_RATIO = 1.1


def as_docbins(
    paths: Mapping[str, Sequence[Path]],
    scratch: Path,
    pipeline: Path,
    nlp: Language,
    run: Settings,
    emit: Emit,
    *,
    gold_preproc: bool,
) -> tuple[dict[str, Path], set[str]]:
    """A `.spacy` file for each of the `paths`, "train" and "dev", and the keys of the first's texts.

    Labels are spelt as in the run's `pipeline`.
    """
    kinds = list(filter(None, (kind_of(pipe) for _, pipe in nlp.pipeline)))
    known = []
    with suppress(OSError, ValueError, KeyError):
        by_component = json.loads((pipeline / "meta.json").read_bytes())["labels"]
        names = [name for name, pipe in nlp.pipeline if (kind := kind_of(pipe)) and kind.has_chosen_labels]
        known = [label for name in names for label in by_component.get(name, ())]
    train, dev = list(map(str, paths.get("train", ()))), next(map(str, paths.get("dev", ())), None)
    splits: tuple[Split, ...] = ("test", "dev") if dev else ()
    found = read_labels(train, dev, nlp, run.run, emit, kinds=kinds, dev_splits=splits, known=known)
    if not gold_preproc and check_tokenizer(found.train or found.dev, nlp, kinds, emit) > NEGLIGIBLE:
        # spaCy's reader then tokenises their text, as the pipeline will.
        for doc in (*found.train, *found.dev):
            doc.has_unknown_spaces = False
    for name in paths:
        with replacing(scratch / f"{name}.spacy") as file:
            docbin.write(file, getattr(found, name))
    return {name: scratch / f"{name}.spacy" for name in paths}, {text_key(doc.text) for doc in found.train}


def texts_of_run(
    run: Settings, summary: Mapping[str, Any], nlp: Language, read: Mapping[tuple[Path, ...], set[str]]
) -> tuple[set[str], set[str]]:
    """The keys of the labelled texts that it trained on, and of those that it chose by.

    `read` has those of training files that need not be read again, by their resolved paths.
    """

    def texts(paths: Any, splits: Sequence[Split]) -> set[str]:
        found: set[str] = set()
        for path in as_paths(paths):
            # The run's files may be gone, or in a form that only its own reader knows.
            with suppress(PretrainError):
                train, dev = (None, path) if splits else (path, None)
                labels = read_labels(train, dev, nlp, run.run, ignore, dev_splits=splits, is_guess=True)
                found.update(text_key(doc.text) for doc in (*labels.train, *labels.dev))
        return found

    if run.run.task != "pipeline":
        return set(), texts(run.run.valid, ("dev", "test"))
    train, dev = (lookup(run.config, f"{run.config['training'][f'{name}_corpus']}.path") for name in ("train", "dev"))
    # With no file of its own, the development set is a split of the training files.
    dev = dev or (lookup(summary, "pipeline.scored_on") != "held_out" and train)
    return read.get(tuple(Path(each).resolve() for each in as_paths(train))) or texts(train, ()), texts(
        dev, ("dev", "test")
    )


def unseen(dev: Sequence[Example], trained: set[str], chosen_by: set[str], emit: Emit) -> list[Example]:
    """Those of `dev` whose texts were not `trained` on."""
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


def label_shortage(n_words: int, summaries: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A reason, if one of these runs had more labels than the `n_words` that the alternatives get."""
    had = max(lookup(summary, "pipeline.human_labelled_words") or 0 for summary in summaries)
    if had > _MAX_LABEL_RATIO * n_words:
        yield (
            f"The run learned from {had:,} labelled words, and its alternatives get only the {n_words:,} of --train. "
            "Give --train the run's own labels."
        )
