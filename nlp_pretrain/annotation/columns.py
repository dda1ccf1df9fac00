"""Texts with their targets as memory-mapped columns, so that a batch is a few array lookups and no Doc is made.

tokens      uint32, one for each token: 2 * word_id + has_space
targets     int32, a row for each token
categories  float32, a row for each text
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..data.batch import Batch
from ..data.corpus import Corpus
from ..data.lexicon import MASK_WORD, Ids
from ..utils.files import writing


class EncodedText(NamedTuple):
    tokens: Ids
    targets: NDArray[np.int32]
    categories: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class LabelledBatch(Batch):
    """Its `spans` are empty, since a text may be joined from several pieces."""

    tokens: NDArray[np.int64]
    targets: NDArray[np.int32]
    # NaN where a category is unknown.
    categories: NDArray[np.float32]
    # Whether the masked words are predicted too. If not, they are all replaced by [MASK], and there may be none.
    is_cloze: bool

    @cached_property
    def inputs(self) -> NDArray[np.int64]:
        if self.is_cloze:
            return super().inputs
        is_hidden = np.random.default_rng(self.key).random(len(self)) < self.mask_rate
        return np.where(is_hidden, MASK_WORD, self.words)

    @cached_property
    def _words_and_spaces(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        return self.tokens >> 1, (self.tokens & 1).astype(bool)


class ColumnStore:
    def __init__(self, folder: Path, corpus: Corpus, texts: Iterable[EncodedText]) -> None:
        """Write the texts, of which there must be one at least. Their word ids are those of `corpus`."""
        self._corpus = corpus
        lengths = [0]
        dtypes: dict[str, DTypeLike] = {"tokens": np.uint32, "targets": np.int32, "categories": np.float32}
        with writing(folder), ExitStack() as stack:
            files = {name: stack.enter_context((folder / name).open("wb")) for name in dtypes}
            for text in texts:
                lengths.append(len(text.tokens))
                for name, dtype in dtypes.items():
                    files[name].write(np.asarray(getattr(text, name), dtype).tobytes())
        self._starts = np.cumsum(lengths)
        self._tokens = _mapped(folder / "tokens", np.uint32, self._starts[-1])[:, 0]
        self._targets = _mapped(folder / "targets", np.int32, self._starts[-1])
        self._categories = _mapped(folder / "categories", np.float32, len(lengths) - 1)

    def batch(self, groups: Sequence[Sequence[int]], *, mask_rate: float, key: int, is_cloze: bool) -> LabelledBatch:
        """Each group of texts, by their numbers, is joined into one. A joined text has no categories."""
        sizes = np.array([len(group) for group in groups])
        texts = np.array([text for group in groups for text in group])
        firsts = np.cumsum(sizes) - sizes
        lengths = self._starts[texts + 1] - self._starts[texts]
        stops = np.cumsum(lengths)
        positions = np.arange(stops[-1]) + np.repeat(self._starts[texts + 1] - stops, lengths)
        tokens = self._tokens[positions].astype(np.int64)
        # A space follows each piece that another is joined to, unless the script has no spaces.
        tokens[np.delete(stops, firsts + sizes - 1) - 1] |= (tokens & 1).max()
        categories = self._categories[texts[firsts]]
        categories[sizes > 1] = np.nan
        return LabelledBatch(
            corpus=self._corpus,
            spans=[],
            lengths=np.add.reduceat(lengths, firsts),
            mask_rate=mask_rate,
            key=key,
            tokens=tokens,
            targets=self._targets[positions],
            categories=categories,
            is_cloze=is_cloze,
        )


def _mapped(path: Path, dtype: DTypeLike, n_rows: int) -> NDArray[Any]:
    if not path.stat().st_size:
        return np.empty((n_rows, 0), dtype)
    return np.asarray(np.memmap(path, dtype, mode="r")).reshape(n_rows, -1)
