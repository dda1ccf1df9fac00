"""A fine-tuned Hugging Face model, with its own head. A long text is read in overlapping windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from spacy.tokens import Doc, Span, Token
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

from ...annotation.scores import set_score
from ...data.lexicon import Ids
from ...errors import ConfigError
from ...huggingface.alignment import windows
from ...huggingface.loading import load_with_head
from ...huggingface.origin import describe_origin
from ...huggingface.transformer import Transformer
from ...labels.tags import Tag, tag_scheme, token_spans
from ...utils.files import digest
from .base import Model, ModelRequest, outputs_of
from .names import respelt

# In subwords. A head was trained on texts of up to this length.
_WINDOW = 512
# The same for any input, so that a text's answer doesn't depend on the others.
CALIBRATION_TEXT = (
    "On 3 May 2021, Maria Weber of the Northern Rail Company told reporters in Lisbon that its new service was not "
    'as good as she had hoped. "We love the trains, but they\'re always late!" Prices rose by 12.5% (to $40), and '
    "nobody knows why. Can you tell me how to get my money back? It was a wonderful, quiet film about a terrible year. "
) * 4


class HubModel(Model):
    def __init__(self, request: ModelRequest, kind: Any) -> None:
        loaded = load_with_head(request.name, kind)
        self.nlp = request.nlp
        self.origin = describe_origin(request.name, loaded.fingerprint)
        self.fingerprint = digest(loaded.fingerprint, loaded.setup, request.factory, list(request.labels.items()))
        self.size = sum(each.numel() * each.element_size() for each in loaded.model.parameters())
        self._config, self._tokenizer = loaded.model.config, loaded.tokenizer
        precision = request.run.teacher.precision
        self._transformer = Transformer(loaded, precision, request.gpu_id, request.threads, window=_WINDOW)
        self._is_calibrated = False

    def close(self) -> None:
        self._transformer.close()

    @property
    def transformer(self) -> Transformer:
        """Converting it takes seconds, which a run that has its annotations need not spend."""
        if not self._is_calibrated:
            self._transformer.calibrate(self._subwords([CALIBRATION_TEXT])[0])
            self._is_calibrated = True
        return self._transformer

    def _subwords(self, texts: Sequence[str]) -> list[Ids]:
        found = self._tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        return [np.array(ids, np.int64) for ids in found]


class SequenceHead(HubModel):
    def __init__(self, request: ModelRequest, classes: Sequence[str]) -> None:
        super().__init__(request, AutoModelForSequenceClassification)
        names = respelt(classes, request)
        self.labels = list(names.values())
        self.outputs = outputs_of(request.factory, self.labels)
        self._columns = [classes.index(name) for name in names]
        self._is_multilabel = self._config.problem_type == "multi_label_classification"
        self._is_exclusive = request.factory == "textcat"

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """A long text has the mean of its windows' probabilities or, where it may have several labels, the largest."""
        texts = self._subwords([doc.text for doc in docs])
        pieces = [[ids[window.context] for window in windows(len(ids), self._transformer.window)] for ids in texts]
        if not any(pieces):
            return list(docs)
        logits = torch.from_numpy(self.transformer.logits([each for own in pieces for each in own]))
        for doc, own in zip(docs, logits.split(list(map(len, pieces))), strict=True):
            if len(own):
                scores = own.sigmoid().amax(dim=0) if self._is_multilabel else own.softmax(dim=1).mean(dim=0)
                scores = scores[self._columns]
                doc.cats = dict(
                    zip(self.labels, (scores / scores.sum() if self._is_exclusive else scores).tolist(), strict=True)
                )
        return list(docs)


class TokenHead(HubModel):
    def __init__(self, request: ModelRequest, classes: Sequence[str]) -> None:
        super().__init__(request, AutoModelForTokenClassification)
        if not self._tokenizer.is_fast:
            raise ConfigError(f"The tokenizer of {request.name} gives no offsets, so its tags can't be placed.")
        self._scheme = tag_scheme(classes) if request.factory == "ner" else {}
        types = list(dict.fromkeys(tag.label for tag in self._scheme.values() if tag.label))
        self._classes, self._names = classes, respelt(types or classes, request)
        self.labels = list(self._names.values())
        self.outputs = outputs_of(request.factory, self.labels)

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """A token has the tag of its first subword, which is the one that such a head is trained on."""
        if not docs:
            return []
        texts = [doc.text for doc in docs]
        encoded = self._tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        logits = self.transformer.states([np.array(ids, np.int64) for ids in encoded["input_ids"]])
        for doc, offsets, rows in zip(docs, encoded["offset_mapping"], logits, strict=True):
            tokens, first = _first_subwords(doc, np.array(offsets, np.int64).reshape(-1, 2))
            probabilities = torch.from_numpy(rows[first]).softmax(dim=1).numpy()
            classes = [self._classes[index] for index in probabilities.argmax(axis=1).tolist()]
            if self._scheme:
                self._set_entities(doc, tokens, first, classes, probabilities.max(axis=1))
            else:
                for token, name in zip(tokens, classes, strict=True):
                    token.tag_ = self._names.get(name, "")
        return list(docs)

    def _set_entities(
        self, doc: Doc, tokens: list[Token], first: Ids, classes: list[str], scores: NDArray[Any]
    ) -> None:
        tags = [self._scheme.get(name, Tag("O")) for name in classes]
        # Two tokens of one subword are in one entity.
        for index in np.flatnonzero(np.diff(first) == 0).tolist():
            if (tag := tags[index]).label:
                tags[index : index + 2] = Tag("I" if tag.position in "IL" else "B", tag.label), Tag("I", tag.label)
        spans = []
        for start, last, label in token_spans(tags):
            if label in self._names:
                spans.append(span := Span(doc, tokens[start].i, tokens[last].i + 1, self._names[label]))
                set_score(doc, span.start_char, span.end_char, span.label_, float(scores[start : last + 1].prod()))
        doc.set_ents(spans)


def _first_subwords(doc: Doc, offsets: Ids) -> tuple[list[Token], Ids]:
    """The tokens that have a subword, and the index of each one's first."""
    with_characters = np.flatnonzero(offsets[:, 1] > offsets[:, 0])
    starts, ends = np.maximum.accumulate(offsets[with_characters], axis=0).T
    tokens = [token for token in doc if not token.is_space]
    found = np.searchsorted(ends, [token.idx for token in tokens], side="right")
    has_one = np.append(starts, np.inf)[found] < [token.idx + len(token) for token in tokens]
    return [token for token, has in zip(tokens, has_one, strict=True) if has], with_characters[found[has_one]]
