"""CoNLL-U: a Doc for each sentence, by spaCy's converter."""

import graphlib
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from spacy.parts_of_speech import IDS as UNIVERSAL_TAGS
from spacy.tokens import Doc, Token
from spacy.training.converters.conllu_to_docs import conllu_sentence_to_doc
from spacy.vocab import Vocab

from ...data.readers.lines import CONLLU_ROW
from ...data.readers.records import Source
from ...data.readers.streams import read_lines
from ...errors import brief
from ...utils.encoding import is_undecodable
from ..context import Context
from ..docs import is_unspaced, spaces_between
from ..records import CharSpan, Place, Record
from ..tags import MISSING, Tag, char_spans, tag_scheme, token_spans, with_position
from .model_labels import FIELDS, MODEL_LABELLED, is_model_labelled

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
_ENTITY_NOTE = re.compile(r"(?i:name|ner?|ner_tag|entity_tag)=(.*)|([BIMLEUS]-.+|O)")
_MARK = f"# {MODEL_LABELLED} = true"
_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_COLUMN_NAMES = re.compile(r"#\s*global\.columns\s*=(.*)")
_ENTITY_COLUMN = re.compile(r"(.*:)?NER?")
Lines = list[tuple[int, str]]


def matches(lines: Sequence[str]) -> bool:
    """CoNLL-U Plus with no trees is read as tagged tokens."""
    if lines and (header := _COLUMN_NAMES.fullmatch(lines[0])) and {"ID", "FORM", "HEAD"} <= set(header[1].split()):
        return True
    rows = [line for line in lines if not line.startswith("#")]
    return 2 * sum(bool(CONLLU_ROW.fullmatch(line)) for line in rows) > len(rows)


def read(source: Source, context: Context) -> tuple[str, Iterator[Record]]:
    return "CoNLL-U", _records(source, context)


def _records(source: Source, context: Context) -> Iterator[Record]:
    problems = context.problems
    groups = groupby(_in_ten_columns(source, context), key=lambda line: bool(line[1].strip()))
    blocks = [list(block) for has_text, block in groups if has_text]
    sentences = [[line for line in block if not line[1].startswith("#")] for block in blocks]
    tags = (_entity_tag(line.rstrip().rpartition("\t")[2]) for lines in sentences for _, line in lines)
    scheme = tag_scheme(tag for tag in tags if tag is not None)
    # Treebanks that were converted from older forms don't say that Chinese has no spaces.
    all_lines = [line for lines in sentences for _, line in lines]
    forms = (line.partition("\t")[2] for line in all_lines)
    omits_spaces = not any("SpaceAfter=" in line for line in all_lines) and is_unspaced(forms)
    for lines, block in zip(sentences, blocks, strict=True):
        if not lines:
            continue
        place = Place(source.name, lines[0][0])
        if damaged := [number for number, line in lines if is_undecodable(line)]:
            problems.add("encoding", Place(source.name, damaged[0]))
        elif flaw := _find_flaw(lines):
            problems.add("bad_sentence", Place(source.name, flaw[0]), flaw[1])
        else:
            try:
                rows = _split_contractions([row for _, line in lines if "." not in (row := _cells(line))[ID]])
                if omits_spaces:
                    for row, has_space in zip(rows, spaces_between([row[FORM] for row in rows]), strict=True):
                        row[MISC] += "" if has_space else "|SpaceAfter=No"
                doc = _convert(rows, context.nlp.vocab)
                spans = _entities(rows, doc, scheme, place, context) if scheme else None
            except (ValueError, IndexError) as error:
                problems.add("bad_sentence", place, brief(error, 100))
                continue
            yield Record(place, doc.text, doc, spans, is_model_labelled=any(line == _MARK for _, line in block))


def _in_ten_columns(source: Source, context: Context) -> Iterator[tuple[int, str]]:
    """CoNLL-U Plus names its own columns. One of entity tags moves to MISC."""
    names: list[str] = []
    for number, line in read_lines(source):
        if header := _COLUMN_NAMES.fullmatch(line):
            names = header[1].split()
            for name in names:
                if name not in _COLUMNS and not _ENTITY_COLUMN.fullmatch(name):
                    context.problems.add_once("unread", Place(source.name, number), f"the column {name}")
        if names and not line.startswith("#") and len(cells := line.rstrip().split("\t")) == len(names):
            row = dict.fromkeys(_COLUMNS, "_") | dict(zip(names, cells, strict=True))
            tags = [row[name] for name in names if _ENTITY_COLUMN.fullmatch(name)]
            row["MISC"] += "".join(f"|NE={'O' if tag == '*' else tag}" for tag in tags[:1])
            yield number, "\t".join(row[name] for name in _COLUMNS)
        else:
            yield number, line


def _entity_tag(misc: str) -> str | None:
    match = next(filter(None, map(_ENTITY_NOTE.fullmatch, misc.split("|"))), None)
    return match and (match[2] or match[1])


def _entities(
    rows: list[list[str]], doc: Doc, scheme: dict[str, Tag], place: Place, context: Context
) -> list[CharSpan]:
    """A word with no tag is outside. Stanza has the tag of a multiword token on its own row."""
    tags: list[Tag | None] = []
    last_part = 0
    for row in rows:
        first, _, last = row[ID].partition("-")
        value = _entity_tag(row[MISC])
        tag = Tag("O") if value is None else scheme.get(value) or with_position(value)
        if tag is None and value not in MISSING:
            context.problems.add("bad_tag", place, repr(f"{row[FORM]} {value}"[:60]))
        if last or int(first) > last_part:
            tags.append(tag)
            last_part = int(last or 0)
        elif tags[-1] == Tag("O"):
            tags[-1] = tag
    return char_spans(doc, token_spans(tags))


def _cells(line: str) -> list[str]:
    return [cell.strip() or "_" for cell in line.split("\t")[:10]]


def _find_flaw(lines: Lines) -> tuple[int, str] | None:
    """The converter checks nothing, and spaCy can crash on heads that form no tree."""
    for number, line in lines:
        if not CONLLU_ROW.fullmatch(line):
            return number, "it needs ten columns, with tabs between them"
    words = [(number, row) for number, line in lines if (row := _cells(line))[ID].isdecimal()]
    heads = {"_", *map(str, range(len(words) + 1))}
    for index, (number, row) in enumerate(words, start=1):
        if row[ID] != str(index):
            return number, f"its ID should be {index}"
        if row[HEAD] not in heads:
            return number, f"the head {row[HEAD]!r} is not in the sentence"
        if row[UPOS] != "_" and row[UPOS] not in UNIVERSAL_TAGS:
            return number, f"{row[UPOS]!r} is not a universal part of speech"
    try:
        graphlib.TopologicalSorter({row[ID]: [row[HEAD]] for _, row in words}).prepare()
    except graphlib.CycleError:
        return lines[0][0], "its heads form a cycle"
    return None


def _convert(rows: list[list[str]], vocab: Vocab) -> Doc:
    for row in rows:
        # The converter would take "_" for a lemma and a relation, and UPOS for a missing XPOS.
        if row[LEMMA] == "_" != row[FORM]:
            row[LEMMA] = ""
        if row[XPOS] == "_":
            row[XPOS] = ""
        if "_" in (row[HEAD], row[DEPREL]):
            row[HEAD], row[DEPREL] = "_", ""
    is_fused = any("-" in row[ID] for row in rows)
    lines = ["\t".join(row) for row in rows]
    doc = conllu_sentence_to_doc(vocab, lines, "", merge_subtokens=is_fused)
    has_lemmas = any(row[LEMMA] not in ("", "_") for row in rows)
    for token in doc:
        # Merging joins its words' values, even empty ones.
        token.lemma_ = token.lemma_.strip() if has_lemmas else ""
        token.tag_ = token.tag_.strip("_")
        if not token.pos and not len(token.morph):
            token.set_morph(None)
    if not doc.has_annotation("DEP"):
        for token in doc:
            token.is_sent_start = token.i == 0
    return doc


def _split_contractions(rows: list[list[str]]) -> list[list[str]]:
    """Leave only those multiword tokens to be merged that no tokenizer can split: "del", but not "don't"."""
    kept = []
    for index, row in enumerate(rows):
        first, is_range, last = row[ID].partition("-")
        parts = rows[index + 1 : index + 2 + int(last) - int(first)] if is_range else []
        if "".join(part[FORM] for part in parts) != row[FORM]:
            kept.append(row)
            continue
        for part in parts if "SpaceAfter=No" in row[MISC] else parts[:-1]:
            part[MISC] += "|SpaceAfter=No"
        if tag := _entity_tag(row[MISC]):
            for part, each in zip(parts, _spread(tag, len(parts)), strict=True):
                part[MISC] += f"|NE={each}"
    return kept


def _spread(tag: str, count: int) -> list[str]:
    """A multiword token's tag, for each of its words."""
    position, is_typed, label = tag.partition("-")
    if not is_typed or count < 2:
        return [tag] * count
    first, last = "B" if position in "BSU" else "I", "E" if position in "ELSU" else "I"
    return [f"{each}-{label}" for each in (first, *"I" * (count - 2), last)]


def encode(docs: Sequence[Doc]) -> bytes:
    """Entity tags are in MISC, where `NE=_` is a token that is not annotated. White space is no token here."""
    has_entities = any(doc.has_annotation("ENT_IOB") for doc in docs)
    lines = []
    for doc in docs:
        # A record's own keys stand before its first sentence.
        fields = doc.user_data.get(FIELDS, {})
        comments = [f"# {' '.join(f'{key} = {value}'.split())}" for key, value in fields.items() if key != "text"]
        comments[:0] = ["# newdoc"] if FIELDS in doc.user_data else []
        for sentence in doc.sents if len(doc) and doc.has_annotation("SENT_START") else [doc[:]]:
            if not (tokens := [token for token in sentence if not token.is_space]):
                continue
            numbers = {token.i: number for number, token in enumerate(tokens, start=1)}
            lines += [*comments, *[_MARK] * is_model_labelled(doc), f"# text = {' '.join(sentence.text.split())}"]
            lines += [*("\t".join(_row(token, numbers, has_entities)) for token in tokens), ""]
            comments = []
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def _row(token: Token, numbers: dict[int, int], has_entities: bool) -> list[str]:
    doc = token.doc
    is_root = token.head.i == token.i
    head = 0 if is_root else numbers.get(token.head.i)
    syntax = [head, "root" if is_root else token.dep_] if token.has_dep() and head is not None else ["", ""]
    notes = []
    if has_entities:
        notes.append(f"NE={token.ent_iob_}-{token.ent_type_}" if token.ent_type else f"NE={token.ent_iob_ or '_'}")
    if not token.whitespace_ and not (token.i + 1 < len(doc) and doc[token.i + 1].is_space):
        notes.append("SpaceAfter=No")
    word = [token.text, token.lemma_, token.pos_, token.tag_, token.morph]
    cells = [numbers[token.i], *word, *syntax, "", "|".join(notes)]
    return [" ".join(str(cell).split()) or "_" for cell in cells]
