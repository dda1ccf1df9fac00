"""From a batch of texts to masked sequences of subwords, in groups that need little padding."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...data.batch import MASK_TOKEN_SHARE, RANDOM_TOKEN_SHARE, Batch
from ...data.lexicon import Ids
from ...huggingface.alignment import special_tokens

# One more pass through the model costs about as much as this share of the largest group's tokens.
_GROUP_COST = 1 / 40


@dataclass(frozen=True)
class Group:
    """The input of one pass. `inputs` and `is_real` are (n_sequences, length), and the others (n_masked,)."""

    inputs: Ids
    is_real: np.ndarray[Any, Any]
    # In the flattened `inputs`.
    positions: Ids
    labels: Ids


@dataclass(frozen=True)
class _Sequence:
    inputs: Ids
    positions: Ids
    labels: Ids


class Masker:
    def __init__(self, tokenizer: Any, *, max_length: int, group_tokens: int, whole_words: bool) -> None:
        self._tokenizer = tokenizer
        self._group_tokens = group_tokens
        # Only a fast tokenizer tells where its subwords are.
        self.masks_whole_words = whole_words and tokenizer.is_fast
        self._prefix, self._suffix = (np.array(ids, np.int64) for ids in special_tokens(tokenizer))
        self._window = max_length - len(self._prefix) - len(self._suffix)
        self._ordinary = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)

    def groups(self, batch: Batch) -> list[Group]:
        """They depend only on the batch's texts and key. There is none if its texts have no subword."""
        sequences = sorted(self._sequences(batch), key=lambda each: -len(each.inputs))
        cuts = split_by_length([len(each.inputs) for each in sequences], self._group_tokens)
        return [self._pad(sequences[start:stop]) for start, stop in pairwise(cuts)]

    def _sequences(self, batch: Batch) -> Iterator[_Sequence]:
        """As in BERT, 80% of the chosen words become masks, 10% random subwords, and 10% stay."""
        texts = [each for each in self._subwords(batch) if len(each[0])]
        if not texts:
            return
        random = np.random.default_rng(batch.key)
        ids = np.concatenate([each for each, _ in texts])
        word = np.cumsum(np.concatenate([np.diff(words, prepend=-1) != 0 for _, words in texts])) - 1
        chance, action = random.random((2, word[-1] + 1))[:, word]
        is_chosen = chance <= max(batch.mask_rate, chance.min())
        inputs = np.where(is_chosen & (action < MASK_TOKEN_SHARE), self._tokenizer.mask_token_id, ids)
        is_replaced = is_chosen & (action >= 1 - RANDOM_TOKEN_SHARE)
        inputs[is_replaced] = random.choice(self._ordinary, int(is_replaced.sum()))
        for first, last in pairwise(np.cumsum([0, *(len(each) for each, _ in texts)]).tolist()):
            cuts = np.linspace(first, last, 1 + math.ceil((last - first) / self._window)).astype(int).tolist()
            for start, stop in pairwise(cuts):
                # A sequence with no mask has no loss.
                if len(chosen := np.flatnonzero(is_chosen[start:stop])):
                    row = np.concatenate([self._prefix, inputs[start:stop], self._suffix])
                    yield _Sequence(row, chosen + len(self._prefix), ids[start:stop][chosen])

    def _subwords(self, batch: Batch) -> Iterator[tuple[Ids, Ids]]:
        """For each text, its subwords' ids, and the number of the word that each is in."""
        words, _ = batch.corpus.lexicon.strings(batch.words)
        pieces = [word + " " * space for word, space in zip(words, batch.spaces.tolist(), strict=True)]
        by_text = [pieces[start:stop] for start, stop in pairwise([0, *np.cumsum(batch.lengths).tolist()])]
        encoded = self._tokenizer(
            ["".join(each).rstrip() for each in by_text],
            add_special_tokens=False,
            return_offsets_mapping=self.masks_whole_words,
            return_attention_mask=False,
            verbose=False,
        )
        for index, ids in enumerate(encoded["input_ids"]):
            word = np.arange(len(ids))
            if self.masks_whole_words and ids:
                # spaCy's tokens are the words, since a subword tokenizer finds none in a script without spaces.
                starts, ends = np.array(encoded["offset_mapping"][index]).T
                word_ends = np.cumsum([len(piece) for piece in by_text[index]])
                word = np.searchsorted(word_ends, np.maximum(starts, ends - 1), "right")
            yield np.array(ids, np.int64), word

    def _pad(self, sequences: Sequence[_Sequence]) -> Group:
        lengths = np.array([len(each.inputs) for each in sequences])
        is_real = np.arange(lengths[0]) < lengths[:, None]
        inputs = np.full(is_real.shape, self._tokenizer.pad_token_id or 0, np.int64)
        inputs[is_real] = np.concatenate([each.inputs for each in sequences])
        positions = np.concatenate([each.positions + row * lengths[0] for row, each in enumerate(sequences)])
        return Group(inputs, is_real, positions, np.concatenate([each.labels for each in sequences]))


def split_by_length(lengths: Sequence[int], max_tokens: int) -> list[int]:
    """Where to cut descending lengths into groups of at most `max_tokens` with padding, or of one sequence.

    The cuts minimise the sum over the groups of `size * longest + cost`, by dynamic programming.
    """
    count = len(lengths)
    best = np.zeros(count + 1)
    stops = [count] * count
    for start in reversed(range(count)):
        sizes = np.arange(1, 1 + min(count - start, max(1, max_tokens // lengths[start])))
        totals = best[start + sizes] + sizes * lengths[start] + _GROUP_COST * max_tokens
        best[start], stops[start] = totals.min(), start + int(sizes[totals.argmin()])
    cuts = [0]
    while cuts[-1] < count:
        cuts.append(stops[cuts[-1]])
    return cuts
