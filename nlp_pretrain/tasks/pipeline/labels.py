"""The user's labels: read by the config's corpora, and divided into those to train on and those to choose by."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

import srsly
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import fix_random_seed

from ...annotation import Kind
from ...config.functions import config_errors, resolve
from ...config.load import Settings
from ...config.tree import Section, lookup
from ...errors import ConfigError, InputError
from ...events import Emit, Notice, RunWarning
from ...labels import read_labels
from ...labels.categories import hardened
from ...labels.forms.model_labels import is_model_labelled
from ...labels.holdout import held_out_texts, shared_message, text_key
from ...labels.tokenizer import NEGLIGIBLE, check_tokenizer
from ...utils.files import digest

Augmenter = Callable[[Language, Example], Iterable[Example]]

_ANNOTATION: list[int | str] = [
    *["ORTH", "NORM", "SPACY", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "SENT_START"],
    *["ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"],
]
_MAX_HELD_OUT = 500
# `training.max_epochs = -1` is spaCy's way to say that the reader may be endless.
_MAX_STREAMED = 100_000


@dataclass(frozen=True, kw_only=True)
class Labels:
    train: list[Example]
    # Nothing is trained on them before it is scored.
    valid: list[Example]
    valid_source: Literal["dev", "held_out"] | None
    augmenter: Augmenter | None

    @cached_property
    def words(self) -> int:
        return sum(map(len, self.train))

    @cached_property
    def model_labelled_words(self) -> int:
        """Those of `words` that `apply` has labelled."""
        return sum(len(example) for example in self.train if is_model_labelled(example.reference))

    @cached_property
    def train_digest(self) -> str:
        return _digest(self.train)

    @cached_property
    def valid_digest(self) -> str:
        return _digest(self.valid)

    def annotates(self, kind: Kind | None) -> bool:
        """For a component of an unknown kind, any labels may be its own."""
        return any(kind is None or kind.is_in(example.reference) for example in self.train)


def load_labels(settings: Settings, nlp: Language, kinds: Sequence[Kind], emit: Emit, *, is_checked: bool) -> Labels:
    """Unless it `is_checked`, they stay as they are read, on which a stored run's weights may depend."""
    train, dev = _read_corpora(settings, nlp, kinds, emit)
    where = settings.config["training"]["train_corpus"]
    block = lookup(settings.config, f"{where}.augmenter")
    augmenter = resolve(block, f"{where}.augmenter") if block else None
    labels = Labels(train=train, valid=dev, valid_source="dev" if dev else None, augmenter=augmenter)
    if is_checked:
        if not lookup(settings.config, f"{where}.gold_preproc"):
            labels = _on_plain_text(labels, nlp, kinds, emit)
        labels = _without_shared(labels, emit)
    if not labels.valid:
        labels = _hold_out(labels, settings.run.student.held_out_share, kinds if is_checked else [])
    if train:
        by_model = f", {labels.model_labelled_words:,} of them model-labelled" * bool(labels.model_labelled_words)
        counts = f"{len(labels.train):,} texts of {labels.words:,} words to train on{by_model}"
        emit(Notice(f"Labels: {counts}. {_describe(labels)}"))
    return labels


def _on_plain_text(labels: Labels, nlp: Language, kinds: Sequence[Kind], emit: Emit) -> Labels:
    """Where a file has tokens and no text, spaCy trains and scores on those, though the pipeline never meets them."""
    if check_tokenizer([each.reference for each in labels.train or labels.valid], nlp, kinds, emit) <= NEGLIGIBLE:
        return labels

    def retokenised(example: Example) -> Example:
        return (
            Example(nlp.make_doc(example.text), example.reference) if example.reference.has_unknown_spaces else example
        )

    return replace(labels, train=list(map(retokenised, labels.train)), valid=list(map(retokenised, labels.valid)))


def _without_shared(labels: Labels, emit: Emit) -> Labels:
    texts = {text_key(example.text) for example in labels.train} if labels.valid else set()
    valid = [example for example in labels.valid if text_key(example.text) not in texts]
    if n_shared := len(labels.valid) - len(valid):
        emit(RunWarning(shared_message(n_shared, len(labels.valid))))
    return replace(labels, valid=valid)


def _describe(labels: Labels) -> str:
    count = len(labels.valid)
    if labels.valid_source == "dev":
        return f"The run chooses by {count:,} development texts"
    if not count:
        return "None are held out, so the run can't score them. Give --paths.dev for that"
    return f"{count:,} more are held out to choose by. So few give a rough score: for one to rely on, keep a test set"


def _hold_out(labels: Labels, share: float, kinds: Sequence[Kind]) -> Labels:
    texts = [example.reference.text for example in labels.train]
    by_people = [example.reference for example in labels.train if not is_model_labelled(example.reference)]
    count = min(int(share * len({doc.text for doc in by_people})), _MAX_HELD_OUT)
    chosen = held_out_texts(by_people, kinds, count)
    return replace(
        labels,
        train=[example for example, text in zip(labels.train, texts, strict=True) if text not in chosen],
        valid=[example for example, text in zip(labels.train, texts, strict=True) if text in chosen],
        valid_source="held_out" if chosen else None,
    )


def label_paths(settings: Settings) -> tuple[list[str], str | None]:
    """Those of training and of development, where their corpora have spaCy's own reader."""
    found = []
    for key in ("train_corpus", "dev_corpus"):
        block = _reader_block(where := settings.config["training"][key], settings)
        path = block.get("path") if block.get("@readers") == "spacy.Corpus.v1" else None
        found.append([str(each) for each in (path if isinstance(path, list) else [path]) if each])
    if len(found[1]) > 1:
        raise ConfigError(f"{where}.path takes one file, folder or glob. Only the training labels may be a list.")
    return found[0], next(iter(found[1]), None)


def _read_corpora(settings: Settings, nlp: Language, kinds: Sequence[Kind], emit: Emit) -> list[list[Example]]:
    """Those of training and of development. spaCy's own reader is given any form of label file."""
    names = [settings.config["training"][key] for key in ("train_corpus", "dev_corpus")]
    blocks = [_reader_block(name, settings) for name in names]
    is_stock = [block.get("@readers") == "spacy.Corpus.v1" for block in blocks]
    is_unset = ["path" in block and not block["path"] for block in blocks]
    train, dev = label_paths(settings)
    # A validation split can take the place only of files that are not given.
    found = read_labels(
        train, dev, nlp, settings.run, emit, kinds=kinds, dev_splits=("dev", "test") if is_stock[1] else ()
    )
    corpora = []
    for where, block, docs, unset in zip(names, blocks, (found.train, found.dev), is_unset, strict=True):
        fix_random_seed(settings.seed)
        examples = (
            _to_examples(where, block, docs, nlp, emit)
            if docs
            else []
            if unset
            else _read_own(where, block, settings, nlp)
        )
        if len(examples) == _MAX_STREAMED and not docs and settings.config["training"]["max_epochs"] == -1:
            emit(RunWarning(f"{where} is a stream. The run uses its first {_MAX_STREAMED:,} examples."))
        corpora.append([example for example in examples if len(example)])
        if not corpora[-1] and not unset:
            raise InputError(f"{where} gives no labelled text.")
    return corpora


def _reader_block(where: str, settings: Settings) -> Section:
    block = lookup(settings.config, where)
    if not isinstance(block, dict):
        raise ConfigError(f"[training] names the corpus {where}, but the config has no such section.")
    # The augmenter is applied at each step instead, and never to the labels that are held out.
    return {**block, "augmenter": None} if "augmenter" in block else block


def _read_own(where: str, block: Section, settings: Settings, nlp: Language) -> list[Example]:
    limit = _MAX_STREAMED if settings.config["training"]["max_epochs"] == -1 else None
    with config_errors(where, "can't be read"):
        examples = list(islice(resolve(block, where)(nlp), limit))
    if not all(isinstance(example, Example) for example in examples):
        raise ConfigError(f"{where}: its reader must give Example objects.")
    for example, cats in zip(examples, hardened([example.reference.cats for example in examples]), strict=True):
        example.reference.cats = cats
    return examples


def _to_examples(where: str, block: Section, docs: list[Doc], nlp: Language, emit: Emit) -> list[Example]:
    # The reader refuses to be made with a list of paths, or with none, as for a validation split.
    reader = resolve({**block, "path": "."}, where)
    docs = docs[: reader.limit or None]
    examples = list((reader.make_examples_gold_preproc if reader.gold_preproc else reader.make_examples)(nlp, docs))
    if dropped := sum(map(len, docs)) - sum(len(example.reference) for example in examples):
        emit(RunWarning(f"{where}.max_length = {reader.max_length} leaves out {dropped:,} labelled words."))
    return examples


def _digest(examples: Sequence[Example]) -> str:
    """A DocBin would serve too, but takes ten times as long."""
    arrays = []
    rest = []
    for example in examples:
        doc = example.reference
        arrays += [example.predicted.to_array("ORTH").tobytes(), doc.to_array(_ANNOTATION).tobytes()]
        spans = {key: [(span.start, span.end, span.label_) for span in group] for key, group in doc.spans.items()}
        rest.append([len(example), len(doc), {name: float(value) for name, value in doc.cats.items()}, spans])
        # A component of the user's own may have its labels in extension attributes, which need not be serialisable.
        if doc.user_data:
            with suppress(TypeError):
                arrays.append(srsly.msgpack_dumps(doc.user_data))
    return digest(rest, b"".join(arrays))
