"""Classifying by the labels' names and descriptions, and spreading that to similar texts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from spacy.tokens import Doc
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from ...annotation import kind_named
from ...errors import ConfigError
from ...huggingface.sentences import sentence_config
from ...stages import StageOutput
from ...utils import clock
from ...utils.files import digest
from ..frozen.linear import Linear, fit_linear, probabilities
from ..frozen.named import NamedClassifier
from ..frozen.vectors import TextVectors
from ..saving import save_frozen
from .base import Chunks, Model, ModelRequest, in_words, outputs_of
from .heads import HubModel
from .names import entailment_class

_TITLE = "Matching the texts to the labels"
_HYPOTHESIS = "This example is {}."
# An NLI model judges so many pairs between two looks at the clock.
_BLOCK_PAIRS = 32
# With fewer judged texts for each label, there is nothing to spread.
_MIN_TEXTS_PER_LABEL = 4
_SPREADING_STRENGTH = 8.0


def _check_labels(request: ModelRequest) -> None:
    if request.factory == "textcat" and len(request.labels) < 2:
        raise ConfigError(
            "--labels needs two names or more. For a yes-or-no question, add --pipeline textcat_multilabel."
        )


class SimilarityModel(Model):
    """A sentence encoder. The user's examples, if there are any, stand beside the names."""

    fit_title = _TITLE

    def __init__(self, request: ModelRequest) -> None:
        _check_labels(request)
        self.nlp, self.labels = request.nlp, list(request.labels)
        self.outputs = outputs_of(request.factory, self.labels)
        self._request = request
        self._kind = replace(kind_named(request.factory), categories=tuple(self.labels))
        config = sentence_config(request.name)
        device = {"gpu_id": request.gpu_id, "threads": request.threads}
        vectors = TextVectors(request.run.with_teacher(request.name), config, is_cached=request.caches_texts, **device)
        names = [in_words(*each) for each in request.labels.items()]
        self._classifier = NamedClassifier(vectors, self._kind, names, request.threads)
        self.origin, self.size, fingerprint = self._classifier.describe()
        self.fingerprint = digest(fingerprint, request.factory, list(request.labels.items()))

    def preview(self, texts: Chunks) -> None:
        self.load(self.fit(texts, math.inf, lambda done: None))

    def fit(self, raw: Chunks, seconds: float, progress: Callable[[float], None]) -> StageOutput:
        return self._classifier.train(self._request.examples, (), raw, seconds, progress)

    def load(self, output: StageOutput) -> None:
        self._classifier.load(output, ())

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        return self._classifier.annotate(docs)

    @property
    def cached_words(self) -> int:
        return self._classifier.cached_words

    def save(self, folder: Path) -> bool:
        save_frozen(folder, self._classifier, {self._kind: 0.5}, self.origin, self.nlp.lang)
        return True

    def close(self) -> None:
        self._classifier.close()


class EntailmentModel(HubModel):
    """An NLI model reads a text once for each label, which is slow.

    So in a run it judges as many texts as fit. The others get the answers of those that have similar words, by a
    logistic regression on the mean of their subwords' embeddings.
    """

    fit_title = _TITLE

    def __init__(self, request: ModelRequest) -> None:
        _check_labels(request)
        super().__init__(request, AutoModelForSequenceClassification)
        self.labels = list(request.labels)
        self.outputs = outputs_of(request.factory, self.labels)
        self._is_exclusive = request.factory == "textcat"
        # A description that is a sentence is the hypothesis itself.
        described = (in_words(*each) for each in request.labels.items())
        self._hypotheses = [each if each.endswith(".") else _HYPOTHESIS.format(each) for each in described]
        classes = [name.lower() for _, name in sorted(self._config.id2label.items())]
        self._entailment = entailment_class(classes) or 0
        self._contradiction = next((i for i, name in enumerate(classes) if name.startswith(("contra", "not"))), 0)
        self._embeddings = self._transformer.input_embeddings()
        self._fitted: dict[str, Tensor] = {}
        # By the digest of the text.
        self._judged: dict[str, Tensor] = {}

    def fit(self, raw: Chunks, seconds: float, progress: Callable[[float], None]) -> StageOutput:
        started_at = clock.now()
        docs: list[Doc] = []
        judged = []
        size = math.ceil(_BLOCK_PAIRS / len(self.labels))
        is_unlimited = True
        for block in (chunk[first : first + size] for chunk in raw for first in range(0, len(chunk), size)):
            progress(used := (clock.now() - started_at) / seconds)
            if not (is_unlimited := used < 0.95):
                break
            docs += block
            judged.append(self._judge(block))
        if len(docs) < _MIN_TEXTS_PER_LABEL * len(self.labels) and not is_unlimited:
            raise ConfigError(
                f"The teacher had time for only {len(docs):,} texts, since it reads each once for each label."
                "\nRaise --run.max_minutes, or use a sentence encoder such as sentence-transformers/all-MiniLM-L6-v2."
            )
        vectors, targets = self._vectors(docs), torch.cat(judged)
        mean = vectors.mean(dim=0)
        linear = fit_linear(
            torch.nn.functional.normalize(vectors - mean), targets, _SPREADING_STRENGTH, self._is_exclusive
        )
        if not self._is_exclusive:
            # Its fit weighs a label's positive and negative texts alike.
            linear = Linear(linear.weight, linear.bias + targets.mean(dim=0).logit(1e-3))
        return StageOutput(
            content=safetensors.torch.save({"mean": mean, "judged": targets, **linear._asdict()}),
            words=sum(map(len, docs)),
            seconds=clock.now() - started_at,
            details={"texts": [digest(doc.text) for doc in docs]},
            is_unlimited=is_unlimited,
        )

    def load(self, output: StageOutput) -> None:
        self._fitted = safetensors.torch.load(output.content)
        self._judged = dict(zip(output.details["texts"], self._fitted["judged"], strict=True))

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        if not (with_text := [doc for doc in docs if doc.text.strip()]):
            return list(docs)
        if fitted := self._fitted:
            features = torch.nn.functional.normalize(self._vectors(with_text) - fitted["mean"])
            rows = probabilities(Linear(fitted["weight"], fitted["bias"]).logits(features), self._is_exclusive)
        else:
            rows = self._judge(with_text)
        for doc, row in zip(with_text, rows, strict=True):
            doc.cats = dict(zip(self.labels, self._judged.get(digest(doc.text), row).tolist(), strict=True))
        return list(docs)

    def _judge(self, docs: Sequence[Doc]) -> Tensor:
        """(texts, labels), as Transformers' zero-shot pipeline gives them."""
        pairs = [(doc.text, hypothesis) for doc in docs for hypothesis in self._hypotheses]
        logits = torch.from_numpy(self.transformer.pair_logits(pairs)).view(len(docs), len(self.labels), -1)
        if self._is_exclusive:
            return logits[..., self._entailment].softmax(dim=1)
        return (logits[..., self._entailment] - logits[..., self._contradiction]).sigmoid()

    def _vectors(self, docs: Sequence[Doc]) -> Tensor:
        texts = self._subwords([f" {doc.text}" for doc in docs])
        starts = torch.tensor(np.cumsum([0, *map(len, texts[:-1])]))
        return torch.nn.functional.embedding_bag(torch.from_numpy(np.concatenate(texts)), self._embeddings, starts)
