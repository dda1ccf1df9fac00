"""Writing the Docs from a custom reader into the cache."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example

from ..errors import InputError, brief
from ..events import TokenizerProgress
from ..utils import clock
from .context import ReadingContext
from .metadata import CorpusMetadata
from .read_stats import ReadStats
from .tokenising.tokenise import encode, token_attributes
from .writer import CorpusWriter

_CHUNK_TOKENS = 50_000

Reader = Callable[[Language], Iterable[object]]


def write_docs(
    reader: Reader,
    name: str,
    folder: Path,
    context: ReadingContext,
    *,
    max_length: int,
    max_words: float,
    max_seconds: float,
) -> dict[str, Any]:
    """Write the reader's Docs into `folder`, until its end or a limit. Returns the cache entry's metadata."""
    nlp = context.nlp
    stats = ReadStats()
    deadline = clock.now() + max_seconds
    arrays: list[NDArray[np.uint64]] = []
    pieces: list[int] = []
    n_written = 0
    is_truncated = False
    with CorpusWriter(folder, nlp.vocab) as writer:
        for doc in _docs(reader, name, nlp):
            if stats.words >= max_words or (stats.words > 0 and clock.now() > deadline):
                is_truncated = True
                break
            if doc.vocab is not nlp.vocab:
                for string in {string for token in doc for string in (token.text, token.norm_)}:
                    nlp.vocab.strings.add(string)
            arrays.append(token_attributes(doc))
            pieces += stats.add_text(len(doc), min_length=0, max_length=max_length)
            if stats.words - n_written + len(arrays) >= _CHUNK_TOKENS:
                writer.add(encode(nlp.vocab, arrays, min_length=0), pieces)
                context.emit(TokenizerProgress(stats.words, None))
                arrays = []
                pieces = []
                n_written = stats.words
        writer.add(encode(nlp.vocab, arrays, min_length=0), pieces)
    stats.check([], f"The corpus from {name}", min_length=0)
    return CorpusMetadata(stats=stats, is_truncated=is_truncated).to_json()


def _docs(reader: Reader, name: str, nlp: Language) -> Iterator[Doc]:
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
