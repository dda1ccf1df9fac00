"""A Doc for each record: from the file's own tokens, or from the tokenizer."""

import graphlib
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from spacy.language import Language
from spacy.parts_of_speech import IDS as UNIVERSAL_TAGS
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..data.tokenising.punctuation import tokenizer_for
from ..errors import InputError, brief
from .records import BadRecordError, Place, Record

# Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese, with their punctuation.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_UNSPACED = re.compile(f"[{UNSPACED}]")
_LATIN_WORD = re.compile(r"[A-Za-z]{2,}")
# spaCy's own limit.
MAX_CHARACTERS = 1_000_000
# spaCy's tokenizer takes quadratic time on these.
_MAX_RUN, _MAX_PUNCTUATION = 5000, 1000
_LONG_RUN = re.compile(rf"[^\s{UNSPACED}]{{{_MAX_PUNCTUATION + 1},}}")
_PUNCTUATION = re.compile(r"[\W_]+")
# A Doc's argument for each attribute of a token.
TOKEN_ATTRIBUTES = {"tag": "tags", "pos": "pos", "morph": "morphs", "lemma": "lemmas", "dep": "deps"}


def check_length(text: str, place: Place) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{place}: the text is over the limit of {MAX_CHARACTERS:,} characters. Break it up.")
    for run in _LONG_RUN.findall(text):
        if len(run) > _MAX_RUN or max(map(len, _PUNCTUATION.findall(run)), default=0) > _MAX_PUNCTUATION:
            raise InputError(
                f"{place}: the text has {len(run):,} characters with no space, starting with {run[:20]!r}.\n"
                f"The limit is {_MAX_RUN:,}, or {_MAX_PUNCTUATION:,} of punctuation. Shorten them."
            )


def make_docs(records: Iterable[Record], nlp: Language) -> None:
    for record in records:
        if record.tokens is not None:
            record.doc = record.tokens
        else:
            record.doc = tokenizer_for(record.text, nlp.tokenizer)(record.text)


def is_unspaced(words: Iterable[str]) -> bool:
    """Whether most are of a script that puts no spaces between words."""
    found = [bool(_UNSPACED.match(word)) for word in words]
    return 2 * sum(found) > len(found)


def spaces_between(words: Sequence[str]) -> list[bool]:
    """Where the script has none, there is one only between two Latin words."""
    is_latin = [bool(_LATIN_WORD.fullmatch(word)) for word in words]
    return [this and following for this, following in pairwise([*is_latin, False])]


def sentence_doc(vocab: Vocab, words: Sequence[str], *, is_unspaced: bool, **attributes: Any) -> Doc:
    """For tokens whose text the file doesn't give."""
    spaces = spaces_between(words) if is_unspaced else None
    starts: list[Any] = [index == 0 for index in range(len(words))]
    return Doc(vocab, words=list(words), spaces=spaces, sent_starts=starts, **attributes)


def _align(tokens: Sequence[Mapping[str, Any]], text: str) -> tuple[list[str], list[bool], list[int]]:
    """The text's words and spaces as spaCy has them, with its other white space as tokens, and each word's index.

    It gives what `spacy.util.get_words_and_spaces` does, in linear time.
    """
    found: list[str] = []
    spaces: list[bool] = []
    indices = []
    position = 0
    for token in tokens:
        word, start = token["text"], token.get("start")
        if not (word.isspace() and type(start) is int and start >= position and text.startswith(word, start)):
            start = text.find(word, position)
        if start < 0 or text[position:start].strip():
            raise BadRecordError("its tokens don't spell its text")
        if gap := text[position:start]:
            _add_gap(gap, found, spaces)
        indices.append(len(found))
        found.append(word)
        spaces.append(False)
        position = start + len(word)
    if text[position:].strip():
        raise BadRecordError("its tokens don't spell its text")
    if gap := text[position:]:
        _add_gap(gap, found, spaces)
    return found, spaces, indices


def _add_gap(gap: str, words: list[str], spaces: list[bool]) -> None:
    if words and gap.startswith(" "):
        spaces[-1], gap = True, gap[1:]
    if gap:
        words.append(gap)
        spaces.append(False)


def annotated_doc(vocab: Vocab, tokens: Sequence[Mapping[str, Any]], text: str | None) -> tuple[Doc, list[int]]:
    """From tokens as `convert` writes them, and the index of each in the Doc. With no text, `ws` gives the spaces."""
    words = [token["text"] for token in tokens]
    spaces: list[bool] | None = None
    indices = list(range(len(tokens)))
    if text is not None:
        words, spaces, indices = _align(tokens, text)
    elif all(token.get("ws") is not None for token in tokens):
        spaces = [bool(token["ws"]) for token in tokens]
    elif is_unspaced(words):
        spaces = spaces_between(words)

    def column(key: str) -> list[Any] | None:
        values = {index: token[key] for index, token in zip(indices, tokens, strict=True) if token.get(key) is not None}
        return [values.get(index) for index in range(len(words))] if values else None

    attributes: dict[str, Any] = {name: values for key, name in TOKEN_ATTRIBUTES.items() if (values := column(key))}
    if unknown := [tag for tag in attributes.get("pos", ()) if tag and str(tag) not in UNIVERSAL_TAGS]:
        raise BadRecordError(f"{str(unknown[0])[:40]!r} is not a universal part of speech")
    if "deps" in attributes and (heads := column("head")):
        attributes["heads"] = _tree(heads, indices)
        deps = zip(attributes["deps"], heads, strict=True)
        attributes["deps"] = [None if head is None else dep for dep, head in deps]
    else:
        attributes.pop("deps", None)
        attributes["sent_starts"] = column("is_sent_start")
    morphs = attributes.pop("morphs", None)
    given = (str(each) for each in morphs or () if each is not None and not isinstance(each, dict))
    if invalid := [each for each in given if each not in ("", "_") and "=" not in each]:
        raise BadRecordError(f"{invalid[0][:40]!r} is not morphology such as Case=Nom")
    attributes |= {
        name: [value or "" for value in attributes[name]] for name in ("tags", "pos", "lemmas") if name in attributes
    }
    try:
        doc = Doc(vocab, words=words, spaces=spaces, **attributes)
        for token, morph in zip(doc, morphs or (), strict=False):
            token.set_morph(morph)  # type: ignore[attr-defined]
    except (TypeError, ValueError, KeyError) as error:
        raise BadRecordError(f"its tokens' annotations are invalid ({brief(error, 100)})") from None
    return doc, indices


def _tree(heads: Sequence[Any], indices: Sequence[int]) -> list[int | None]:
    """Heads by their index in the Doc. spaCy can crash on heads that form no tree."""
    if any(head is not None and not (type(head) is int and 0 <= head < len(indices)) for head in heads):
        raise BadRecordError("a token's head is not the number of one of its tokens")
    found = [None if head is None else indices[head] for head in heads]
    try:
        graphlib.TopologicalSorter({i: [head] for i, head in enumerate(found) if head not in (None, i)}).prepare()
    except graphlib.CycleError:
        raise BadRecordError("its heads form a cycle") from None
    return found
