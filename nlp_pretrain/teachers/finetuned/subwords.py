"""Turning words into subwords, and subwords' states into words' states.

A word is any token but white space. Each is tokenised alone, as if after a space. So the teacher sees the same input
whether or not a Doc has its natural spacing, which labels from treebanks and IOB files often lack.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from spacy.tokens import Doc, Token
from torch import Tensor

from ...data.lexicon import Ids

# A longer word, such as a URL, keeps this many subwords at each end.
_KEPT_AT_EACH_END = 8

Word = tuple[int, ...]


def words_of(doc: Doc) -> list[Token]:
    return [token for token in doc if not token.text.isspace()]


def tokenize(tokenizer: Any, texts: Sequence[Sequence[Token]]) -> list[list[Word]]:
    """Each word's subword ids. There is at least one, even if the tokenizer's normalisation deletes the word."""
    forms = list(dict.fromkeys(word.text for text in texts for word in text))
    found = tokenizer([f" {form}" for form in forms], add_special_tokens=False, verbose=False) if forms else {}
    unknown = (tokenizer.unk_token_id or 0,)
    # SentencePiece puts a lone word marker before punctuation and Chinese, where natural text has none.
    marker = tokenizer.convert_tokens_to_ids("▁") if tokenizer.is_fast else None
    words = {}
    for form, ids in zip(forms, found.get("input_ids", []), strict=True):
        if len(ids) > 1 and ids[0] == marker != tokenizer.unk_token_id and _needs_no_space(form):
            ids = ids[1:]
        if len(ids) > 2 * _KEPT_AT_EACH_END:
            ids = ids[:_KEPT_AT_EACH_END] + ids[-_KEPT_AT_EACH_END:]
        words[form] = tuple(ids) or unknown
    return [[words[word.text] for word in text] for text in texts]


def _needs_no_space(form: str) -> bool:
    return form.lower() == form.upper() and not form[0].isdigit()


def flatten(words: Iterable[Word]) -> Ids:
    return np.array([subword for word in words for subword in word], np.int64)


def pool_words(states: Tensor, texts: Sequence[Sequence[Word]]) -> Tensor:
    """The mean state of each word's subwords: (n_subwords, width) to (n_words, width)."""
    counts = torch.tensor([len(word) for text in texts for word in text], dtype=torch.long, device=states.device)
    subwords = torch.arange(len(states), device=states.device)
    return torch.nn.functional.embedding_bag(subwords, states, counts.cumsum(0) - counts, mode="mean")
