"""What every kind of annotation needs of spaCy's Docs."""

from spacy.tokens import Doc
from spacy.vocab import Vocab

# spaCy's values of ENT_IOB. Zero is not annotated.
IOB_INSIDE, IOB_OUTSIDE, IOB_BEGIN = 1, 2, 3


def plain_copy(doc: Doc, vocab: Vocab | None = None) -> Doc:
    """The same tokens, with no annotation."""
    words, spaces = [token.text for token in doc], [bool(token.whitespace_) for token in doc]
    return Doc(doc.vocab if vocab is None else vocab, words, spaces)
