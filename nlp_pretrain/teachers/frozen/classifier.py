"""A frozen encoder with its heads, from start to end: choose a layer, read the texts, fit, annotate."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from spacy.tokens import Doc
from torch import Tensor

from ...annotation import Kind
from ...annotation.docs import plain_copy
from ...annotation.store import FINAL_CATS
from ...config.schema import RunSettings
from ...huggingface.sentences import sentence_config
from ...huggingface.transformer import torch_threads
from ...stages import StageOutput
from ...utils import clock
from .head import fit_heads, validate
from .linear import Linear, probabilities
from .tfidf import Tfidf
from .vectors import TextVectors

# Raise it with any change to this package that alters the annotations.
VERSION = 2
# The raw texts that labels are spread over. Finding neighbours takes quadratic time.
MAX_POOL = 20_000
_BLOCK_TEXTS = 128
# The shares of a plain encoder's depth whose states are tried, and on how many texts.
_DEPTHS = (0.25, 0.5, 1.0)
_TRIED_TEXTS = 400
_TRIED_WORDS = 25_000
_COMPARED_TEXTS = 1000


class FrozenClassifier:
    def __init__(self, vectors: TextVectors, kinds: Sequence[Kind], threads: int) -> None:
        self.vectors = vectors
        # Of the texts that it has annotated.
        self.cached_words = 0
        self._kinds = kinds
        self._threads = threads
        self._tensors: dict[str, Tensor] = {}
        # If the heads have a text's words as features too.
        self._tfidf: Tfidf | None = None

    @classmethod
    def of(
        cls, run: RunSettings, kinds: Sequence[Kind], *, is_cached: bool, gpu_id: int, threads: int
    ) -> "FrozenClassifier":
        config = sentence_config(str(run.teacher.model))
        return cls(TextVectors(run, config, is_cached=is_cached, gpu_id=gpu_id, threads=threads), kinds, threads)

    def train(
        self,
        docs: Sequence[Doc],
        held_out: Sequence[Doc],
        raw: Iterable[Sequence[Doc]],
        seconds: float,
        progress: Callable[[float], None],
    ) -> StageOutput:
        """Each classifier gets a head from `docs`, which can be scored, and a final one from `held_out` too."""
        started_at = clock.now()

        def time_used() -> float:
            progress(used := (clock.now() - started_at) / seconds)
            return used

        docs = _shuffled(docs)
        self.vectors.sample = [doc.text for doc in docs]
        self._choose_layer(_first(docs))
        n_read = 0
        while n_read < len(docs) and (not n_read or time_used() < 0.8):
            n_read += len(self.vectors.read(docs[n_read : n_read + _BLOCK_TEXTS]))
        labelled = [*docs[:n_read], *held_out]
        vectors = self.vectors.read(labelled)
        with torch_threads(self._threads):
            self._tfidf = self._words_that_help(docs[:n_read], vectors[:n_read])
        read = [(vectors, self._words(labelled))]
        n_words, is_unlimited = sum(map(len, labelled)), n_read == len(docs)
        for chunk in raw:
            if sum(len(each) for each, _ in read[1:]) >= MAX_POOL or not (
                is_unlimited := is_unlimited and time_used() < 0.9
            ):
                break
            read.append((self.vectors.read(chunk), self._words(chunk)))
            n_words += sum(map(len, chunk))
        with torch_threads(self._threads):
            details = self._fit(labelled, n_read, *(torch.cat(each) for each in zip(*read, strict=True)))
        return StageOutput(
            content=safetensors.torch.save(self._tensors),
            words=n_words,
            seconds=clock.now() - started_at,
            details=details
            | {
                "layer": self.vectors.layer,
                "is_complete": n_read == len(docs),
                "tfidf_texts": n_read if self._tfidf else 0,
            },
            is_unlimited=is_unlimited,
        )

    def try_out(self, docs: Sequence[Doc]) -> Tensor:
        """The cross-validated loss of each of some of these Docs, to compare encoders by. It is closed afterwards."""
        tried = _first(_shuffled(docs))
        self.vectors.sample = [doc.text for doc in tried]
        losses = self._choose_layer(tried)
        self.close()
        return losses

    def load(self, output: StageOutput, docs: Sequence[Doc]) -> None:
        """What `train` gave for these `docs`, perhaps in another process."""
        self._tensors = safetensors.torch.load(output.content)
        self.vectors.layer = output.details["layer"]
        docs = _shuffled(docs)
        self.vectors.sample = [doc.text for doc in docs]
        self._tfidf = Tfidf.of(docs[:count]) if (count := output.details["tfidf_texts"]) else None

    def read(self, docs: Sequence[Doc]) -> Tensor:
        """Labelled texts' features, from the layer that suits their labels. It is closed afterwards."""
        tried = _first(_shuffled(docs))
        self.vectors.sample = [doc.text for doc in tried]
        self._choose_layer(tried)
        features = _self_standardised(self.vectors.read(docs))
        self.close()
        return features

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """All that `restore` needs, as JSON and tensors. Each classifier has its last head."""
        tensors = {key: each for key, each in self._tensors.items() if ".final." not in key}
        tensors |= {key.replace(".final.", ".scored."): each for key, each in self._tensors.items() if ".final." in key}
        return {"tfidf": self._tfidf and self._tfidf.words}, tensors

    def restore(self, details: Mapping[str, Any], tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        self._tfidf = None if details["tfidf"] is None else Tfidf(details["tfidf"])

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        annotated = [plain_copy(doc) for doc in docs]
        if not docs:
            return []
        features = self._features(self.vectors.read(docs, keeps=False), self._words(docs))
        self.cached_words += self.vectors.cached_words(docs)
        for number, kind in enumerate(self._kinds):
            for name in ("scored", "final"):
                if (weight := self._tensors.get(f"{number}.{name}.weight")) is not None:
                    logits = Linear(weight, self._tensors[f"{number}.{name}.bias"]).logits(features)
                    for doc, row in zip(
                        annotated, probabilities(logits, kind.factory == "textcat").tolist(), strict=True
                    ):
                        cats = doc.cats if name == "scored" else doc.user_data.setdefault(FINAL_CATS, {})
                        cats.update(zip(kind.categories, row, strict=True))
        return annotated

    def close(self) -> None:
        self.vectors.close()

    def _choose_layer(self, docs: Sequence[Doc]) -> Tensor:
        """A sentence encoder is used whole. Of another, the lowest layer that is as good as any, within the noise.

        It returns each Doc's loss with that layer.
        """
        is_given = self.vectors.config or self.vectors.layer
        self.vectors.open()
        depth = self.vectors.layer or 1
        layers = [depth] if is_given else sorted({math.ceil(share * depth) for share in _DEPTHS})
        if len(layers) == 1:
            vectors = self.vectors.read(docs)[:, None]
        else:
            vectors = self.vectors.encode([doc.text for doc in docs], [*layers[:-1], -1])
        with torch_threads(self._threads):
            losses = [self._losses(docs, _self_standardised(each)) for each in vectors.unbind(dim=1)]
        chosen = first_as_good(losses)
        if layers[chosen] != depth:
            self.close()
            self.vectors.layer = layers[chosen]
        elif len(layers) > 1:
            self.vectors.add(docs, vectors[:, chosen])
        return losses[chosen]

    def _words_that_help(self, docs: Sequence[Doc], vectors: Tensor) -> Tfidf | None:
        """None unless they lower the cross-validated loss by more than the noise."""
        tfidf, tried = Tfidf.of(docs), docs[:_COMPARED_TEXTS]
        plain = _self_standardised(vectors[:_COMPARED_TEXTS])
        losses = [self._losses(tried, each) for each in (plain, _joined(plain, tfidf.encode(tried)))]
        return tfidf if first_as_good(losses) else None

    def _words(self, docs: Sequence[Doc]) -> Tensor:
        return self._tfidf.encode(docs) if self._tfidf else torch.zeros(len(docs), 0)

    def _features(self, vectors: Tensor, words: Tensor) -> Tensor:
        return _joined(_standardised(vectors, self._tensors["mean"], self._tensors["deviation"]), words)

    def _losses(self, docs: Sequence[Doc], features: Tensor) -> Tensor:
        """Each text's cross-validated loss."""
        total = torch.zeros(len(docs))
        for kind in self._kinds:
            if len(rows := annotated_rows(docs, kind)) > 1:
                total[rows] += validate(
                    features[rows], targets_of(docs, kind)[rows], kind.factory == "textcat", (4.0,)
                ).losses
        return total

    def _fit(self, docs: Sequence[Doc], n_scored: int, vectors: Tensor, words: Tensor) -> dict[str, Any]:
        """The rows are of `docs`, and then of the raw texts."""
        # A sentence encoder's dimensions are on the scale that its training gave them.
        deviation = torch.ones(vectors.shape[1]) if self.vectors.config else vectors.std(dim=0, correction=0)
        self._tensors = {"mean": vectors.mean(dim=0), "deviation": deviation}
        features, pool = self._features(vectors, words).tensor_split([len(docs)])
        found = []
        for number, kind in enumerate(self._kinds):
            rows = annotated_rows(docs, kind)
            sizes = list(dict.fromkeys([int((rows < n_scored).sum()), len(rows)]))
            heads = fit_heads(features[rows], targets_of(docs, kind)[rows], pool, kind.factory == "textcat", sizes)
            for name, head in zip(("scored", "final"), heads, strict=False):
                self._tensors |= {
                    f"{number}.{name}.{key}": each.contiguous() for key, each in head.linear._asdict().items()
                }
            found.append({"score": heads[0].score, "threshold": heads[0].threshold, "is_spread": heads[0].is_spread})
        return {"heads": found, "pool": len(pool)}


def first_as_good(losses: Sequence[Tensor]) -> int:
    """Of models with a loss for each text: the first whose mean is within a standard error of the best."""
    excess = torch.stack(list(losses))
    excess = excess - excess[excess.mean(dim=1).argmin()]
    return int((excess.mean(dim=1) <= excess.std(dim=1, correction=0) / math.sqrt(excess.shape[1])).int().argmax())


def _shuffled(docs: Sequence[Doc]) -> list[Doc]:
    return [docs[index] for index in np.random.default_rng(0).permutation(len(docs))]


def _first(docs: Sequence[Doc]) -> Sequence[Doc]:
    """As many as a choice needs."""
    return docs[
        : min(_TRIED_TEXTS, 1 + int(np.searchsorted(np.cumsum([min(len(doc), 200) for doc in docs]), _TRIED_WORDS)))
    ]


def _standardised(vectors: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return torch.nn.functional.normalize((vectors - mean) / deviation.clamp(min=1e-6))


def _self_standardised(vectors: Tensor) -> Tensor:
    return _standardised(vectors, vectors.mean(dim=0), vectors.std(dim=0, correction=0))


def _joined(features: Tensor, words: Tensor) -> Tensor:
    return torch.nn.functional.normalize(torch.cat([features, words.float()], dim=1))


def annotated_rows(docs: Sequence[Doc], kind: Kind) -> Tensor:
    """The numbers of the Docs that a head can learn from. A softmax needs the right class."""
    is_usable = [any(kind.labelled(doc)) if kind.factory == "textcat" else kind.is_in(doc) for doc in docs]
    return torch.tensor(is_usable).nonzero()[:, 0]


def targets_of(docs: Sequence[Doc], kind: Kind) -> Tensor:
    unknown = 0.0 if kind.factory == "textcat" else math.nan
    return torch.tensor(
        [[doc.cats.get(name, unknown) for name in kind.categories] for doc in docs], dtype=torch.float32
    )
