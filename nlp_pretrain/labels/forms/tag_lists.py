"""A list of tokens with a list of tags beside it, as in Hugging Face's data sets."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from spacy.parts_of_speech import IDS as UNIVERSAL_TAGS

from ...data.readers.json_records import repair_surrogates
from ...errors import InputError, some_names
from ..context import Context
from ..docs import annotated_doc, is_unspaced, sentence_doc
from ..names import numbered_names
from ..records import BadRecordError, Place, Record, Split
from ..splits import split_named
from ..tags import MISSING, are_entity_tags, tag_scheme, tagged_spans
from .columns import split_column
from .rows import Table, parsed

NAME = "lists of tokens and their tags"
_TOKEN_COLUMNS = ("tokens", "words", "token", "word", "sentence", "text")
_ENTITY_COLUMN = re.compile(r"(?<![a-z])(ner|ne|entit(y|ies)|bio|iob2?|biluo|slots?)(?![a-z])", re.IGNORECASE)
_TAG_COLUMNS = ("tags", "tag", "labels", "label")
# A token's attribute, by the names of its column.
_ATTRIBUTES = {
    "tag": ("xpos", "pos_tags", "pos_tag", "pos"),
    "pos": ("upos",),
    "lemma": ("lemmas", "lemma"),
    "morph": ("feats",),
    "head": ("head",),
    "dep": ("deprel",),
}
_NUMBER = re.compile(r"-?[0-9]{1,9}(\.0)?")
_JOINED_TAGS = re.compile(r"(O|[BIMLEUS]-[^,]+)(, ?(O|[BIMLEUS]-[^,]+))+")


class Sentence(NamedTuple):
    places: list[Place]
    words: list[str]
    # By column, a value for each word.
    values: dict[str, list[str]]
    split: Split | None = None


def matches(table: Table, context: Context) -> bool:
    return bool(_layout(table, context))


def read(table: Table, context: Context) -> Iterator[Record]:
    token_column, columns = _layout(table, context) or ("", [])
    split = split_column(table)
    sentences = []
    for place, fields in table.rows:
        words = _items(fields.get(token_column))
        values = {column: _items(fields.get(column)) for column in columns if fields.get(column) not in (None, "")}
        if wrong := [column for column, each in values.items() if len(each) != len(words)]:
            detail = f"it has {len(words)} tokens and {len(values[wrong[0]])} {wrong[0]}"
            context.problems.add("bad_record", place, detail)
        else:
            places = [place] * max(1, len(words))
            sentences.append(Sentence(places, words, values, split_named(str(fields.get(split or "")))))
    return sentence_records(sentences, table, context)


def _items(value: Any) -> list[str]:
    """A table may have them with spaces between, or tags with commas."""
    if isinstance(items := parsed(value), str):
        return re.split(", ?", items) if _JOINED_TAGS.fullmatch(items) else items.split()
    return ["" if each is None else str(each) for each in items] if isinstance(items, list) else []


def _layout(table: Table, context: Context) -> tuple[str, list[str]] | None:
    """The column of tokens, and those that have a value for each token in most rows."""
    sample = [row.fields for row in table.rows[:200]]
    named = None if context.run.text_field == "text" else context.run.text_field
    for tokens in filter(None, map(table.column, (named, *_TOKEN_COLUMNS))):
        if any(isinstance(each := parsed(row.get(tokens)), list) and not _are_scalars(each) for row in sample):
            return None
        lengths = [len(_items(row.get(tokens))) for row in sample]
        found = [
            each for each in table.columns if each != tokens and _is_parallel(table, each, sample, lengths, context)
        ]
        if found and max(lengths) > 1:
            return tokens, found
    return None


def _are_scalars(values: list[Any]) -> bool:
    return not any(isinstance(each, dict | list) for each in values)


def is_tag_column(column: str, context: Context) -> bool:
    names = (*_TAG_COLUMNS, *(name for each in _ATTRIBUTES.values() for name in each))
    return column.lower() in names or column == context.run.label_field or bool(_ENTITY_COLUMN.search(column))


def _is_parallel(
    table: Table, column: str, sample: Sequence[dict[str, Any]], lengths: Sequence[int], context: Context
) -> bool:
    if not is_tag_column(column, context):
        return False
    pairs = [
        (parsed(row[column]), n) for row, n in zip(sample, lengths, strict=True) if row.get(column) not in (None, "")
    ]
    if not all(_are_scalars(value) if isinstance(value, list) else isinstance(value, str) for value, _ in pairs):
        return False
    items = [item for value, _ in pairs for item in _items(value)]
    is_tags = "O" in items and are_entity_tags(items) and len(items) > 2 * len(pairs)
    # A text of two words may have two categories by chance.
    n_parallel = sum(len(_items(value)) == n for value, n in pairs)
    is_long = bool(table.column("tokens", "words")) or len(items) > 3 * len(pairs)
    has_lists = is_long and all(isinstance(value, list) for value, _ in pairs)
    return is_tags or (has_lists and 2 * n_parallel > len(pairs))


def sentence_records(sentences: Sequence[Sentence], table: Table, context: Context) -> Iterator[Record]:
    columns = list(dict.fromkeys(column for sentence in sentences for column in sentence.values))
    attributes = {
        key: found for key, names in _ATTRIBUTES.items() if (found := table.column(*names)) in columns and found
    }
    main = _main_column(table, [each for each in columns if each not in attributes.values()], context)
    names = {
        column: _tag_names(sentences, column, table, context, is_main=column == (main or columns[0]))
        for column in columns
        if column != attributes.get("head")
    }
    attributes = {key: column for key, column in attributes.items() if key == "head" or names[column] is not None}

    def values_of(sentence: Sentence, column: str) -> list[str]:
        return [(names.get(column) or {}).get(value, value) for value in sentence.values.get(column, ())]

    scheme = None
    if main:
        tags = [tag for sentence in sentences for tag in values_of(sentence, main)]
        if are_entity_tags(tags) or _ENTITY_COLUMN.search(main):
            scheme = tag_scheme(tags)
        else:
            attributes["tag"] = main
    has_no_spaces = is_unspaced(word for sentence in sentences for word in sentence.words)
    for sentence in sentences:
        # The parts of a multiword token follow it, and it has no head.
        heads = sentence.values.get(attributes.get("head", ""), ())
        has_heads = any(map(str.isdecimal, heads))
        kept = [i for i, word in enumerate(sentence.words) if word and (not has_heads or heads[i].isdecimal())]
        words = [repair_surrogates(sentence.words[i]) for i in kept]
        doc = sentence_doc(context.nlp.vocab, words, is_unspaced=has_no_spaces)
        given = {key: values for key, column in attributes.items() if (values := values_of(sentence, column))}
        if given and kept:
            tokens = [
                {"text": token.text, "is_sent_start": not token.i} | _token(given, i, token.i)
                for token, i in zip(doc, kept, strict=True)
            ]
            try:
                doc, _ = annotated_doc(context.nlp.vocab, tokens, doc.text if has_no_spaces else None)
            except BadRecordError as error:
                context.problems.add("bad_record", sentence.places[0], str(error))
                continue
        record = Record(sentence.places[0], doc.text, doc, split=sentence.split)
        if scheme is not None and main and (tags := values_of(sentence, main)):
            places = [sentence.places[i] for i in kept]
            record.spans = tagged_spans(doc, [tags[i].strip() for i in kept], scheme, places, context.problems)
        yield record


def _token(columns: dict[str, list[str]], index: int, position: int) -> dict[str, Any]:
    """As in CoNLL-U, heads count from 1, and the root's is 0."""
    token: dict[str, Any] = {key: v for key, values in columns.items() if (v := values[index]) not in ("_", "", "None")}
    if isinstance(features := parsed(token.get("morph")), dict):
        token["morph"] = "|".join(f"{name}={value}" for name, value in features.items())
    if token.get("pos") in UNIVERSAL_TAGS:
        token.setdefault("morph", "")
    if (head := token.pop("head", "")).isdecimal() and len(head) < 10 and "dep" in token:
        token |= {"head": int(head) - 1} if int(head) else {"head": position, "dep": "ROOT"}
    return token


def _main_column(table: Table, columns: Sequence[str], context: Context) -> str | None:
    """That of entity tags, or else of whatever tags there are."""
    if (named := table.label_column(context)) is not None:
        return named if named in columns else None
    found = list(filter(_ENTITY_COLUMN.search, columns)) or columns
    if len(found) > 1 and table.column("ner_tags") not in found:
        raise InputError(
            f"{table.source.name} has tags under each of {some_names(list(map(repr, found)))}.\n"
            "Name those to learn with --run.label_field."
        )
    main = table.column("ner_tags") if len(found) > 1 else next(iter(found), None)
    for column in (each for each in columns if each != main):
        context.problems.add_once("unread", Place(table.source.name), repr(column))
    return main


def _tag_names(
    sentences: Sequence[Sentence], column: str, table: Table, context: Context, *, is_main: bool
) -> dict[str, str] | None:
    """For numbered tags. It is empty if they are not numbers, and None if a lesser column's have no names."""
    values = {value for sentence in sentences for value in sentence.values.get(column, ())}.difference(MISSING)
    if not values or not all(map(_NUMBER.fullmatch, values)):
        return {}
    numbers = {value: value.removesuffix(".0") for value in values}
    if names := table.class_names.get(column):
        return {value: names[int(n)] if 0 <= int(n) < len(names) else "" for value, n in numbers.items()}
    if not is_main:
        context.problems.add_once("unread", Place(table.source.name), f"{column!r}, whose numbers have no names")
        return None
    if not context.run.labels:
        raise InputError(
            f"{table.source.name} has numbers for tags under {column!r}, and no names for them.\n"
            "Give the names in order with --labels, as in --labels O,B-PER,I-PER."
        )
    found = numbered_names(set(numbers.values()) - {"-100"}, context.run.labels, table.source.name)
    return {value: found.get(number, "") for value, number in numbers.items()}
