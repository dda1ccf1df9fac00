"""Running a transformer over passages, to get a hidden state for each spaCy token."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...data.lexicon import Ids
from ...errors import ConfigError
from ...huggingface.alignment import Passage, mean_pool
from ...huggingface.loading import LoadedModel
from ...huggingface.transformer import Transformer, model_errors


class Encoder:
    def __init__(self, loaded: LoadedModel, precision: str, gpu_id: int, threads: int) -> None:
        self._transformer = Transformer(loaded, precision, gpu_id, threads)
        self._tokenizer = loaded.tokenizer
        self.fingerprint = loaded.fingerprint
        self.setup = loaded.setup
        self.layer = loaded.layer
        self.depth = loaded.depth

    @property
    def precision(self) -> str:
        return self._transformer.precision

    def calibrate(self, passages: Sequence[Passage]) -> None:
        """Choose the precision, and convert the model, using these passages. Call it once, before `states`."""
        subwords = np.concatenate([ids for ids, _ in self._tokenize(passages)])
        if not len(subwords):
            raise ConfigError("The teacher's tokenizer finds no subwords in the corpus.")
        self._transformer.calibrate(subwords)

    def states(self, passages: Sequence[Passage]) -> NDArray[np.float32]:
        """(n_wanted_tokens, hidden_size). A token with no subwords, such as white space, has zeros."""
        with model_errors("on the corpus"):
            subwords = self._tokenize(passages)
        texts = zip(passages, subwords, self._transformer.states([ids for ids, _ in subwords]), strict=True)
        return np.concatenate([mean_pool(passage, offsets, rows) for passage, (_, offsets), rows in texts])

    def close(self) -> None:
        """Free the model's memory for training."""
        self._transformer.close()

    def _tokenize(self, passages: Sequence[Passage]) -> list[tuple[Ids, Ids]]:
        """Each passage's subword ids, and their offsets in characters."""
        pairs: list[tuple[Ids, Ids]] = []
        for passage in passages:
            if self._tokenizer.is_fast:
                found = self._tokenizer(
                    passage.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
                )
                ids = found["input_ids"]
                offsets = found["offset_mapping"]
            else:
                # A slow tokenizer returns no offsets, so it is given one token at a time.
                ids = []
                offsets = []
                for start, end in zip(passage.starts, passage.ends, strict=True):
                    word = self._tokenizer.encode(passage.text[start:end], add_special_tokens=False)
                    ids += word
                    offsets += [(start, end)] * len(word)
            pairs.append((np.array(ids, np.int64), np.array(offsets, np.int64).reshape(-1, 2)))
        return pairs
