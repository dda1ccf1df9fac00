"""Laying some of a batch's rows out for the network.

The host has to know every product's shape without asking the card. So no layer but the last is pruned, each row is
embedded by itself, and the scored rows are listed in an array with room to spare.
"""

import math
from dataclasses import dataclass

import numpy as np
from spacy.attrs import IDX, SENT_START, SPACY

from ....data.batch import Batch
from ....data.vectors import WordVectors
from ....objectives import TrainingData
from ..features import POSITIONAL, Features
from ..network import Cone, Shard
from ..recognise import Architecture
from .device import Array, CudaDevice
from .tokens import Tokens

# Fewer than one batch in 10^12 masks more tokens than this allows for. Those beyond it would go unscored.
_SPARE_DEVIATIONS, _SPARE_ROWS = 8, 16


@dataclass(frozen=True)
class RowInputs:
    # For each table: four of its rows for each key, and each row's key.
    lookups: list[tuple[Array, Array]]
    # The static vectors, and each row's place among them, or -1.
    vectors: tuple[Array, Array] | None


def used_vectors(vectors: WordVectors) -> tuple[Array, Array]:
    """A table of just those that the corpus has a word for, and each word's row in it, or -1."""
    table, rows = vectors.table_and_rows
    used, places = np.unique(rows.clip(0), return_inverse=True)
    return table[used], np.where(vectors.known, places, -1)


class Shards:
    def __init__(self, card: CudaDevice, architecture: Architecture, data: TrainingData) -> None:
        self._card, self._architecture = card, architecture
        self._features = features = Features(architecture, data.corpus.lexicon, data.vectors)
        self._hashes = []
        for slot, attribute in enumerate(architecture.attributes):
            hashes = features.hashed(slot, np.arange(2)) if attribute in POSITIONAL else features.table_rows[:, slot]
            self._hashes.append(card.upload(hashes, np.uint32))
        self._vectors = None
        if architecture.static_vectors is not None:
            table, rows = used_vectors(data.vectors)
            self._vectors = card.upload(table, np.float32), card.upload(rows, np.int64)
        self._counting = card.xp.arange(0, dtype=np.int64)

    def shard(self, batch: Batch, tokens: Tokens, rows: range, only_masked: bool) -> tuple[Shard, Array]:
        """The shard that scores these rows of the padded matrix, and the token in each of its last rows, or -1."""
        card, window, reach = self._card, self._architecture.window, self._architecture.reach
        first, stop = rows.start - reach, rows.stop + reach
        row_tokens, types, *keys = card.xp.empty((5, stop - first), np.int64)
        places = tokens.ends, len(tokens.ends), reach, first, stop - first
        card.for_items("lay_out", stop - first, *places, tokens.inputs, tokens.spaces, row_tokens, types, *keys)

        expected = len(rows) * (batch.mask_rate if only_masked else 1)
        room = min(len(rows), int(expected + _SPARE_DEVIATIONS * math.sqrt(expected)) + _SPARE_ROWS)
        last_rows, last_starts, last_tokens = card.xp.empty((3, room), np.int64)
        candidates = row_tokens[reach:], len(rows), tokens.masked if only_masked else None
        card.launch("choose_rows", 1, *candidates, rows.start, room, last_rows, last_starts, last_tokens)

        if len(self._counting) < stop:
            self._counting = card.xp.arange(2 * stop, dtype=np.int64)
        margins = [layer * window for layer in range(len(self._architecture.layers))]
        read = [self._counting[first + margin : stop - margin] for margin in margins]
        starts = [self._counting[: len(written)] for written in read[1:]]
        cone = Cone([*read, last_rows], [*starts, last_starts])
        return Shard(cone, self._inputs(batch, row_tokens, *keys), types), last_tokens

    def _inputs(self, batch: Batch, tokens: Array, words: Array, spaces: Array, firsts: Array) -> RowInputs:
        keys, lookups = {SPACY: spaces, SENT_START: firsts, IDX: tokens}, []
        for slot, (attribute, hashes) in enumerate(zip(self._architecture.attributes, self._hashes, strict=True)):
            if attribute == IDX:
                # Hardly a model embeds a token's offset, so the host is left to work it out.
                offsets = self._features.positional(batch)[slot]
                hashes = self._card.upload(self._features.hashed(slot, offsets), np.uint32)
            lookups.append((hashes, keys.get(attribute, words)))
        return RowInputs(lookups, (self._vectors[0], self._vectors[1].take(words)) if self._vectors else None)
