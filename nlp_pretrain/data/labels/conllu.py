"""CoNLL-U: a Doc for each sentence, by spaCy's converter."""

import graphlib
import re
from collections.abc import Iterator
from itertools import groupby

from spacy.parts_of_speech import IDS as UNIVERSAL_TAGS
from spacy.tokens import Doc
from spacy.training.converters.conllu_to_docs import conllu_sentence_to_doc
from spacy.vocab import Vocab

from ...errors import brief
from ..readers.lines import CONLLU_ROW
from ..readers.records import Source
from ..readers.streams import UNDECODABLE, read_lines
from .problems import Problems
from .records import CharSpan, Labelled, Place

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
# The converter reads groups 2 and 3.
_ENTITY_TAG = r"((?:name|NER?)=)?(?:([BILU])-(.+)|O)$"
Lines = list[tuple[int, str]]


def read_treebank(source: Source, vocab: Vocab, problems: Problems) -> Iterator[Labelled]:
    blocks = groupby(read_lines(source), key=lambda line: bool(line[1].strip()))
    sentences = [[line for line in block if not line[1].startswith("#")] for has_text, block in blocks if has_text]
    notes = (note for lines in sentences for _, line in lines for note in line.rstrip().split("\t")[-1].split("|"))
    has_entities = any(re.match(_ENTITY_TAG, note) for note in notes)
    for lines in filter(None, sentences):
        place = Place(source.name, lines[0][0])
        if damaged := [number for number, line in lines if UNDECODABLE in line]:
            problems.add("encoding", Place(source.name, damaged[0]))
        elif flaw := _find_flaw(lines):
            problems.add("bad_sentence", Place(source.name, flaw[0]), flaw[1])
        else:
            try:
                doc = _convert([_cells(line) for _, line in lines], vocab, has_entities)
            except (ValueError, IndexError) as error:
                problems.add("bad_sentence", place, brief(error, 100))
                continue
            spans = [CharSpan(ent.start_char, ent.end_char, ent.label_) for ent in doc.ents]
            doc.set_ents([], default="missing")
            yield Labelled(place, doc, spans=spans if has_entities else None)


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


def _convert(rows: list[list[str]], vocab: Vocab, has_entities: bool) -> Doc:
    rows = _split_contractions([row for row in rows if "." not in row[ID]])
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
    doc = conllu_sentence_to_doc(vocab, lines, _ENTITY_TAG, merge_subtokens=is_fused, set_ents=has_entities)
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
    return kept
