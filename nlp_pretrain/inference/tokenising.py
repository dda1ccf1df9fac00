"""Docs from texts of any length, with the tokens that spaCy gives."""

import numpy as np
from spacy.attrs import NORM
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

from ..data.readers.records import Text
from ..data.tokenising.punctuation import tokenizer_for
from ..data.tokenising.tokenise import MAX_PART, split_text, token_attributes


def make_doc(nlp: Language, text: Text) -> Doc:
    """A very long run with no space is cut up, and so is a long text for a tokenizer that is not rule-based."""
    if isinstance(text, list):
        return Doc(nlp.vocab, words=text)
    is_rule_based = isinstance(nlp.tokenizer, Tokenizer)
    if len(text) <= MAX_PART or (is_rule_based and max(map(len, text.split()), default=0) <= MAX_PART):
        doc: Doc = tokenizer_for(text, nlp.tokenizer)(text)
        return doc
    parts = [tokenizer_for(part, nlp.tokenizer)(part) for part in split_text(text, is_rule_based)]
    if not is_rule_based:
        # Some of these give tags and lemmas too.
        return Doc.from_docs(parts, ensure_whitespace=False)
    words, norms, spaces = np.concatenate(list(map(token_attributes, parts))).T
    return Doc(nlp.vocab, words=words.tolist(), spaces=spaces.astype(bool).tolist()).from_array([NORM], norms)
