"""A frozen sentence encoder whose head starts from the vectors of the labels' names."""

from collections.abc import Callable, Iterable, Sequence

import safetensors.torch
import torch
from spacy.tokens import Doc
from torch import Tensor
from torch.nn.functional import normalize

from ...annotation import Kind
from ...config.trained import Origin
from ...huggingface.loading import load_model
from ...huggingface.origin import describe_origin
from ...huggingface.transformer import torch_threads
from ...stages import StageOutput
from ...utils import clock
from ...utils.files import digest
from .classifier import MAX_POOL, VERSION, FrozenClassifier, annotated_rows, targets_of
from .head import head_from_names
from .vectors import TextVectors

_CALIBRATION_TEXTS = 64
# The mean of fewer texts would take away what they are about.
_MIN_CENTRED_TEXTS = 100


class NamedClassifier(FrozenClassifier):
    def __init__(self, vectors: TextVectors, kind: Kind, names: Sequence[str], threads: int) -> None:
        """`names` has a text for each of the kind's categories."""
        super().__init__(vectors, [kind], threads)
        self._names = names

    def describe(self) -> tuple[Origin, int, str]:
        """Its origin, its size in bytes, and its fingerprint."""
        loaded = load_model(self.vectors.name, self.vectors.layer, lambda depth: depth)
        size = sum(each.numel() * each.element_size() for each in loaded.model.parameters())
        fingerprint = digest(VERSION, loaded.fingerprint, loaded.setup, self.vectors.key)
        return describe_origin(self.vectors.name, loaded.fingerprint), size, fingerprint

    def train(
        self,
        docs: Sequence[Doc],
        held_out: Sequence[Doc],
        raw: Iterable[Sequence[Doc]],
        seconds: float,
        progress: Callable[[float], None],
    ) -> StageOutput:
        started_at = clock.now()
        (kind,) = self._kinds
        read: list[Tensor] = []
        n_words, is_unlimited = 0, True
        self.vectors.sample = list(self._names)
        for chunk in raw:
            progress(used := (clock.now() - started_at) / seconds)
            if sum(map(len, read)) >= MAX_POOL or not (is_unlimited := not read or used < 0.8):
                break
            if texts := [doc for doc in chunk if doc.text.strip()]:
                self.vectors.sample += [] if read else [doc.text[:1000] for doc in texts[:_CALIBRATION_TEXTS]]
                read.append(self.vectors.read(texts))
                n_words += sum(map(len, texts))
        names = normalize(self.vectors.encode(self._names)[:, 0])
        docs = [docs[row] for row in annotated_rows(docs, kind).tolist()] if docs else []
        vectors = torch.cat([self.vectors.read(docs) if docs else names[:0], *read])
        mean = vectors.mean(dim=0) if len(vectors) >= _MIN_CENTRED_TEXTS else torch.zeros(names.shape[1])
        self._tensors = {"mean": mean, "deviation": torch.ones(names.shape[1])}
        features, pool = normalize(vectors - mean).tensor_split([len(docs)])
        targets = targets_of(docs, kind).reshape(len(docs), len(names))
        with torch_threads(self._threads):
            linear = head_from_names(names, features, targets, pool, kind.factory == "textcat")
        self._tensors |= {f"0.scored.{key}": each.contiguous() for key, each in linear._asdict().items()}
        return StageOutput(
            content=safetensors.torch.save(self._tensors),
            words=n_words,
            seconds=clock.now() - started_at,
            details={"layer": self.vectors.layer, "tfidf_texts": 0, "sample": self.vectors.sample},
            is_unlimited=is_unlimited,
        )

    def load(self, output: StageOutput, docs: Sequence[Doc]) -> None:
        super().load(output, docs)
        self.vectors.sample = output.details["sample"]
