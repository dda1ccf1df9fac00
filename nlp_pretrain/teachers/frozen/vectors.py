"""A frozen encoder's vector for each text. In a run they are cached, for a later one with more text or labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from spacy.tokens import Doc
from torch import Tensor

from ...config.cache_kinds import TEXT_RESULTS_KIND
from ...config.schema import RunSettings
from ...data.text_cache import TextCache
from ...huggingface.loading import load_model
from ...huggingface.sentences import SentenceConfig, SentenceEncoder
from ...utils.files import digest


class TextVectors:
    def __init__(
        self, run: RunSettings, config: SentenceConfig | None, *, is_cached: bool, gpu_id: int, threads: int
    ) -> None:
        """Of `run.teacher`. `config` is None unless that is a sentence encoder."""
        self.name = str(run.teacher.model)
        self.config = config
        # They may be changed while it is closed. The sample is what int8 is calibrated on.
        self.layer = run.teacher.layers
        self.sample: list[str] = []
        self._run = run
        self._is_cached = is_cached
        self._device = gpu_id, threads
        self._encoder: SentenceEncoder | None = None
        self._cache: TextCache | None = None
        # By the text's digest, in fp16, and the digests of those that were not in the cache.
        self._kept: dict[str, Tensor] = {}
        self._encoded: set[str] = set()

    @property
    def key(self) -> str:
        """A digest of how a sentence encoder pools, which its weights' fingerprint doesn't cover."""
        dense = self.config.dense if self.config else ()
        return digest(self.config and replace(self.config, dense=()), *(each[0].numpy().tobytes() for each in dense))

    def open(self) -> SentenceEncoder:
        if self._encoder is None:
            loaded = load_model(self.name, self.layer, lambda depth: depth)
            self.layer = loaded.layer
            precision = self._run.teacher.precision
            self._encoder = SentenceEncoder(loaded, self.config or SentenceConfig(), precision, *self._device)
            if self._is_cached:
                # The sample is left out, since it changes only the rounding.
                key = [loaded.fingerprint, loaded.setup, self.key, precision]
                self._cache = TextCache(self._run.cache_dir, TEXT_RESULTS_KIND, key)
        return self._encoder

    def encode(self, texts: Sequence[str], layers: Sequence[int] = (-1,)) -> Tensor:
        """(n_texts, n_layers, width)."""
        self.open().calibrate(self.sample)
        return torch.from_numpy(self.open().encode(texts, layers))

    def read(self, docs: Sequence[Doc], *, keeps: bool = True) -> Tensor:
        """(n_docs, width). They are rounded to fp16 in any case, so that keeping them changes nothing."""
        keys = [digest(text) for text in (doc.text for doc in docs)]
        found = {key: self._kept[key] for key in keys if key in self._kept}
        if missing := {key: doc for key, doc in zip(keys, docs, strict=True) if key not in found}:
            self.open()
            for key, content in self._cache.find(missing).items() if self._cache else ():
                found[key] = torch.from_numpy(np.frombuffer(content, np.float16).copy())
        if new := [doc for key, doc in missing.items() if key not in found]:
            found |= self.add(new, self.encode([doc.text for doc in new])[:, 0], keeps=False)
        self._kept |= found if keeps else {}
        vectors = torch.stack([found[key] for key in keys]).float()
        return torch.nn.functional.normalize(vectors) if self.config else vectors

    def add(self, docs: Sequence[Doc], vectors: Tensor, *, keeps: bool = True) -> dict[str, Tensor]:
        """What `encode` gave for its last layer."""
        rows = {digest(doc.text): row for doc, row in zip(docs, vectors.half(), strict=True)}
        self._kept |= rows if keeps else {}
        if self._cache:
            self._encoded.update(new := rows.keys() - self._cache.find(rows))
            self._cache.add({key: rows[key].numpy().tobytes() for key in new})
        return rows

    def cached_words(self, docs: Sequence[Doc]) -> int:
        """Of Docs that it has read: the words of those that came from the cache."""
        return sum(len(doc) for doc in docs if digest(doc.text) not in self._encoded) if self._cache else 0

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
        if self._cache:
            self._cache.close()
        self._kept, self._encoder, self._cache = {}, None, None
