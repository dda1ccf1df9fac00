"""Turning texts into arrays of tokens."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import NORM, ORTH, SPACY
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..readers.records import Text
from .punctuation import tokenizer_for

# Sudachi, the Japanese tokenizer, takes 49,149 bytes at most.
MAX_PART = 10_000
# spaCy's rules take time quadratic in the length of a run with no space. No word or URL is this long.
MAX_RUN = 1000
_RUN_PART = 32
_BLOCK_TOKENS = 1 << 19
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{MAX_RUN + 1},}}")
# Best first. Splitting after a single space doesn't change the tokens.
_SPLIT_POINTS = (re.compile(r".*\S (?=\S)", re.DOTALL), re.compile(r".*[\s。！？、，]", re.DOTALL))


@dataclass(frozen=True)
class Tokens:
    """The tokens of some texts. Word ids are local to it, in order of first appearance."""

    # For each text.
    lengths: list[int]
    # For each token.
    words: NDArray[np.int32]
    spaces: NDArray[np.bool_]
    # For each word. Its key is a hash of its text and norm.
    keys: list[int]
    texts: list[str]
    # Empty where the norm is the lexeme's default.
    norms: list[str]


def tokenise(nlp: Language, texts: Sequence[Text], min_length: int) -> Tokens:
    is_rule_based = isinstance(nlp.tokenizer, Tokenizer)

    def attributes(text: Text) -> list[NDArray[np.uint64]]:
        if isinstance(text, list):
            return [token_attributes(Doc(nlp.vocab, words=text))]
        return [token_attributes(tokenizer_for(part, nlp.tokenizer)(part)) for part in split_text(text, is_rule_based)]

    return _encode_parts(nlp.vocab, map(attributes, texts), min_length)


def token_attributes(doc: Doc) -> NDArray[np.uint64]:
    """(n_tokens, 3): ORTH, NORM and SPACY."""
    return np.asarray(doc.to_array([ORTH, NORM, SPACY]), np.uint64)


def encode(vocab: Vocab, texts: Iterable[NDArray[np.uint64]], min_length: int) -> Tokens:
    """Assign word ids to texts' `token_attributes`. A text below `min_length` is in `lengths`, but has no tokens."""
    return _encode_parts(vocab, ([rows] for rows in texts), min_length)


def _encode_parts(vocab: Vocab, texts: Iterable[list[NDArray[np.uint64]]], min_length: int) -> Tokens:
    """A block of parts at a time, since sorting all of a very long text takes several copies of it."""
    lengths: list[int] = []
    blocks = [[np.empty((0, 3), np.uint64)]]
    size = 0
    for parts in texts:
        lengths.append(sum(map(len, parts)))
        for part in parts if lengths[-1] >= min_length else ():
            if (size := size + len(part)) > _BLOCK_TOKENS:
                blocks.append([])
                size = len(part)
            blocks[-1].append(part)
    ids: dict[int, int] = {}
    pairs: list[list[int]] = []
    words, spaces = [], []
    for block in blocks:
        table = np.concatenate(block)
        keys = table[:, 0] ^ (table[:, 1] * np.uint64(0x9E3779B97F4A7C15))
        distinct, first, sorted_ids = np.unique(keys, return_index=True, return_inverse=True)
        new = [index for index in np.sort(first).tolist() if not ids or int(keys[index]) not in ids]
        ids.update(zip(keys[new].tolist(), count(len(ids))))
        pairs += table[new, :2].tolist()
        words.append(np.array([ids[key] for key in distinct.tolist()], np.int32)[sorted_ids])
        spaces.append(table[:, 2].astype(bool))
    return Tokens(
        lengths=lengths,
        words=np.concatenate(words),
        spaces=np.concatenate(spaces),
        keys=list(ids),
        texts=[vocab.strings[orth] for orth, _ in pairs],
        norms=["" if vocab[orth].norm == norm else vocab.strings[norm] for orth, norm in pairs],
    )


def split_text(text: str, is_rule_based: bool) -> Iterator[str]:
    """Split a text into parts that are short enough to tokenise quickly. Their concatenation is the text."""
    start = 0
    if is_rule_based and len(text) > MAX_RUN:
        for run in _LONG_RUN.finditer(text):
            yield from _parts(text, start, run.start(), MAX_PART)
            # The last part of the run stays with the space that follows it.
            start = run.end() - 1
            yield from _parts(text, run.start(), start, _RUN_PART)
    yield from _parts(text, start, len(text), MAX_PART)


def _parts(text: str, start: int, end: int, size: int) -> Iterator[str]:
    while end - start > size:
        found = (pattern.match(text, start, start + size) for pattern in _SPLIT_POINTS)
        stop = next((match.end() for match in found if match), start + size)
        yield text[start:stop]
        start = stop
    yield text[start:end]
