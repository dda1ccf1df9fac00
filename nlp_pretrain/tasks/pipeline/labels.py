"""The user's labels: read by the config's corpora, and divided into those to train on and those to choose by."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
import srsly
from spacy.language import Language
from spacy.training import Example
from thinc.api import fix_random_seed

from ...config.functions import config_errors, resolve
from ...config.load import Settings
from ...config.tree import Section, lookup
from ...data.annotation import Layer
from ...data.labels import read_labels
from ...errors import ConfigError, InputError
from ...events import Emit, Notice, RunWarning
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
    # Never trained on, by the student or by the teacher.
    valid: list[Example]
    valid_source: Literal["dev", "held_out"] | None
    augmenter: Augmenter | None

    @cached_property
    def words(self) -> int:
        return sum(map(len, self.train))

    @cached_property
    def train_digest(self) -> str:
        return _digest(self.train)

    @cached_property
    def valid_digest(self) -> str:
        return _digest(self.valid)

    def annotates(self, layer: Layer | None) -> bool:
        """For a component of an unknown kind, any labels may be its own."""
        return any(layer is None or layer.is_in(example.reference) for example in self.train)


def load_labels(settings: Settings, nlp: Language, layers: Sequence[Layer], emit: Emit) -> Labels:
    training = settings.config["training"]
    where = training["train_corpus"]
    train = _read_corpus(where, settings, nlp, layers, emit)
    dev = _read_corpus(training["dev_corpus"], settings, nlp, layers, emit)
    block = lookup(settings.config, f"{where}.augmenter")
    augmenter = resolve(block, f"{where}.augmenter") if block else None
    labels = Labels(train=train, valid=dev, valid_source="dev" if dev else None, augmenter=augmenter)
    if dev:
        texts = {example.text for example in train}
        if 10 * (shared := sum(example.text in texts for example in dev)) > len(dev):
            emit(
                RunWarning(f"{shared:,} of the {len(dev):,} development texts are also trained on, so scores flatter.")
            )
    else:
        labels = _hold_out(labels, settings.run.student.held_out_share)
    if train:
        emit(Notice(f"Labels: {len(labels.train):,} texts of {labels.words:,} words to train on. {_describe(labels)}"))
    return labels


def _describe(labels: Labels) -> str:
    count = len(labels.valid)
    if labels.valid_source == "dev":
        return f"The run chooses by {count:,} development texts"
    if not count:
        return "None are held out, so the run can't score them. Give --paths.dev for that"
    return f"{count:,} more are held out to choose by. So few give a rough score: for one to rely on, keep a test set"


def _hold_out(labels: Labels, share: float) -> Labels:
    """By distinct text, and the same for every seed, so that students can share a teacher."""
    texts = [example.text for example in labels.train]
    distinct = list(dict.fromkeys(texts))
    count = min(int(share * len(distinct)), _MAX_HELD_OUT)
    chosen = {distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))[:count]}
    return replace(
        labels,
        train=[example for example, text in zip(labels.train, texts, strict=True) if text not in chosen],
        valid=[example for example, text in zip(labels.train, texts, strict=True) if text in chosen],
        valid_source="held_out" if chosen else None,
    )


def _read_corpus(where: str, settings: Settings, nlp: Language, layers: Sequence[Layer], emit: Emit) -> list[Example]:
    block = lookup(settings.config, where)
    if not isinstance(block, dict):
        raise ConfigError(f"[training] names the corpus {where}, but the config has no such section.")
    if "path" in block and not block["path"]:
        return []
    # The augmenter is applied at each step instead, and never to the labels that are held out.
    block = {**block, "augmenter": None} if "augmenter" in block else block
    fix_random_seed(settings.seed)
    if block.get("@readers") == "spacy.Corpus.v1":
        examples = _read_files(where, block, settings, nlp, layers, emit)
    else:
        limit = _MAX_STREAMED if settings.config["training"]["max_epochs"] == -1 else None
        with config_errors(where, "can't be read"):
            examples = list(islice(resolve(block, where)(nlp), limit))
        if len(examples) == limit:
            emit(RunWarning(f"{where} is a stream. The run uses its first {limit:,} examples."))
        if not all(isinstance(example, Example) for example in examples):
            raise ConfigError(f"{where}: its reader must give Example objects.")
    if not (examples := [example for example in examples if len(example)]):
        raise InputError(f"{where} gives no labelled text.")
    return examples


def _read_files(
    where: str, block: Section, settings: Settings, nlp: Language, layers: Sequence[Layer], emit: Emit
) -> list[Example]:
    """spaCy's reader, on any form of label file."""
    reader = resolve(block, where)
    docs = read_labels(str(block["path"]), nlp, settings.run, emit, layers=layers)[: reader.limit or None]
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
