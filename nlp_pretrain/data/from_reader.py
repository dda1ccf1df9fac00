"""Storing the Docs that a user's own reader gives."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example

from ..errors import InputError, brief
from ..events import TokenizerProgress
from .context import ReadingContext
from .tally import Tally
from .tokenise import encode, token_attributes
from .writer import CorpusWriter

_CHUNK_TOKENS = 50_000


def store_docs(
    reader: Any, name: str, folder: Path, context: ReadingContext, max_length: int, words: float, seconds: float
) -> dict[str, Any]:
    """Read to the end, or until there are so many words or so many seconds have passed."""
    nlp, tally, deadline = context.nlp, Tally(), time.perf_counter() + seconds
    arrays: list[NDArray[np.uint64]] = []
    pieces: list[int] = []
    written, was_cut = 0, False
    with CorpusWriter(folder, nlp.vocab) as writer:
        for doc in _docs(reader, name, nlp):
            if was_cut := tally.words >= words or (tally.words > 0 and time.perf_counter() > deadline):
                break
            if doc.vocab is not nlp.vocab:
                for string in {string for token in doc for string in (token.text, token.norm_)}:
                    nlp.vocab.strings.add(string)
            arrays.append(token_attributes(doc))
            pieces += tally.use(len(doc), 0, max_length)
            if tally.words - written + len(arrays) >= _CHUNK_TOKENS:
                writer.add(encode(nlp.vocab, arrays, 0), pieces)
                context.emit(TokenizerProgress(tally.words, None))
                arrays, pieces, written = [], [], tally.words
        writer.add(encode(nlp.vocab, arrays, 0), pieces)
    tally.check([], f"The corpus from {name}", 0)
    return {"tally": asdict(tally), "was_cut": was_cut}


def _docs(reader: Any, name: str, nlp: Language) -> Iterator[Doc]:
    try:
        for item in reader(nlp):
            if isinstance(item, Example):
                # The tokens are the reference's, as in spaCy. The tokenizer's Doc has the norms that training sees.
                same_words = [token.orth for token in item.x] == [token.orth for token in item.y]
                item = item.predicted if same_words else item.reference
            if not isinstance(item, Doc | Span):
                raise InputError(f"The reader {name} gave a {type(item).__name__}. It must give Docs or Examples.")
            yield item if isinstance(item, Doc) else item.as_doc()
    except OSError as error:
        raise InputError(f"The reader {name} can't read its corpus: {brief(error)}") from error
