"""A teacher that a run has saved, with all of its heads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from spacy.tokens import Doc
from torch import Tensor

from ...annotation import Kind, kind_named
from ...errors import ConfigError, InputError, brief
from ...huggingface.loading import LoadedModel, load_model
from ...huggingface.sentences import SentenceConfig
from ...huggingface.transformer import Transformer, torch_threads
from ...labels.output.predictions import Outputs
from ...utils.files import digest, file_digest
from ..finetuned.heads import HEADS
from ..finetuned.network import EncoderWithHeads
from ..frozen.classifier import FrozenClassifier
from ..frozen.vectors import TextVectors
from ..saving import FORMAT, HEADS_FILE
from .base import Model, ModelRequest
from .heads import CALIBRATION_TEXT

# The keys of `tokens` in a record, by the kind's factory.
_TOKEN_KEYS = {
    "tagger": ["tag"],
    "morphologizer": ["pos", "morph"],
    "trainable_lemmatizer": ["lemma"],
    "senter": ["is_sent_start"],
    "parser": ["dep"],
}


def saved_kinds(name: str, meta: Mapping[str, Any]) -> dict[Kind, list[str]]:
    """Each head's kind and labels."""
    if meta["teacher_format"] > FORMAT:
        raise ConfigError(f"{name} was saved by a newer nlp-pretrain. Upgrade to use it.")
    kinds = {}
    for head in meta["heads"]:
        categories = tuple(head["labels"]) if kind_named(head["factory"]).is_classifier else ()
        kinds[kind_named(head["factory"], head["spans_key"], categories)] = head["labels"]
    return kinds


class SavedModel(Model):
    def __init__(self, request: ModelRequest, meta: Mapping[str, Any]) -> None:
        if request.labels and not request.is_teacher:
            raise ConfigError(f"--labels: {request.name} is a saved teacher, which has its own.")
        kinds = saved_kinds(request.name, meta)
        loaded = load_model(request.name, None, lambda depth: depth)
        self.nlp, self.labels = request.nlp, [label for labels in kinds.values() for label in labels]
        self.outputs = Outputs(
            classifiers=[
                (kind.categories, None if kind.factory == "textcat" else head.get("threshold", 0.5))
                for kind, head in zip(kinds, meta["heads"], strict=True)
                if kind.is_classifier
            ],
            has_spans=any(kind.factory in ("ner", "spancat") for kind in kinds),
            token_keys=frozenset(key for kind in kinds for key in _TOKEN_KEYS.get(kind.factory, ())),
        )
        self.size = sum(each.nbytes for each in loaded.model.parameters())
        self._threads = request.threads
        path = Path(request.name, HEADS_FILE)
        try:
            tensors = safetensors.torch.load(path.read_bytes())
            self._network = (_frozen if meta["frozen"] else _fine_tuned)(request, meta, list(kinds), tensors, loaded)
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(f"The saved teacher {request.name} is damaged: {brief(error)}") from error
        self.fingerprint = digest(loaded.fingerprint, loaded.setup, file_digest(path), meta["heads"], meta["frozen"])
        self.origin = meta["teacher"] | {"digest": self.fingerprint}

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        if not any(doc.text.strip() for doc in docs):
            return list(docs)
        with torch_threads(self._threads):
            return self._network.annotate(docs)

    def close(self) -> None:
        (self._network if isinstance(self._network, FrozenClassifier) else self._network.transformer).close()


def _fine_tuned(
    request: ModelRequest, meta: Mapping[str, Any], kinds: list[Kind], tensors: dict[str, Tensor], loaded: LoadedModel
) -> EncoderWithHeads | FrozenClassifier:
    width = loaded.model.config.hidden_size
    heads = [
        HEADS[kind.factory](kind, head["inventory"], width) for kind, head in zip(kinds, meta["heads"], strict=True)
    ]
    transformer = Transformer(loaded, request.run.teacher.precision, request.gpu_id, request.threads)
    network = EncoderWithHeads(loaded, transformer, heads)
    network.heads.load_state_dict({key.removeprefix("heads."): each for key, each in tensors.items()})
    network.eval().requires_grad_(False)
    transformer.calibrate(np.array(loaded.tokenizer(CALIBRATION_TEXT, verbose=False)["input_ids"][1:-1], np.int64))
    # The transformer has a converted copy.
    del network.encoder
    return network


def _frozen(
    request: ModelRequest, meta: Mapping[str, Any], kinds: list[Kind], tensors: dict[str, Tensor], loaded: LoadedModel
) -> EncoderWithHeads | FrozenClassifier:
    config = None
    if pooling := meta["frozen"]["pooling"]:
        dense = tuple(
            (tensors[f"dense.{number}.weight"], tensors.get(f"dense.{number}.bias"), activation)
            for number, activation in enumerate(pooling["dense"])
        )
        config = SentenceConfig(**pooling | {"poolings": tuple(pooling["poolings"]), "dense": dense})
    run = request.run.with_teacher(request.name)
    vectors = TextVectors(run, config, is_cached=False, gpu_id=request.gpu_id, threads=request.threads)
    vectors.layer, vectors.sample = loaded.layer, [CALIBRATION_TEXT]
    classifier = FrozenClassifier(vectors, kinds, request.threads)
    classifier.restore(meta["frozen"], tensors)
    return classifier
