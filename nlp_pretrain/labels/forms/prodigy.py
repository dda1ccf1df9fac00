"""Prodigy's tasks with their answers. It is also the form of the JSON that we write."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span

from ...data.tokenising.punctuation import tokenizer_for
from ...errors import InputError
from ..context import Context
from ..names import is_plain_name
from ..records import Record
from . import columns
from .answers import Answer, to_records
from .model_labels import MODEL_LABELLED, is_model_labelled
from .rows import Fields, Table, as_list, parsed

NAME = "Prodigy's answers"
_VERDICTS = ("accept", "reject", "ignore")
_SPAN_VIEWS = ("ner_manual", "spans_manual")
_CATEGORY_VIEWS = ("classification", "choice")
# Their spans are parts of speech or the starts of sentences.
_TOKEN_VIEWS = ("pos", "pos_manual", "dep")


def matches(table: Table, context: Context) -> bool:
    """A column of free text may be called "answer" too."""
    has_verdicts = any(_verdict(value) in _VERDICTS for value in table.values(table.column("answer")))
    return has_verdicts or _has_choices(table) or bool(table.column("_view_id"))


def _has_choices(table: Table) -> bool:
    has_options = any(isinstance(parsed(value), list) for value in table.values(table.column("options")))
    return has_options or bool(table.column("accept"))


def read(table: Table, context: Context) -> Iterator[Record]:
    verdict, view, options = map(table.column, ("answer", "_view_id", "options"))
    has_spans = any(parsed(value) for value in table.values(table.column(*columns.SPAN_COLUMNS)))
    has_choices = _has_choices(table)
    # A review keeps the view that it was made in.
    views = [fields.get("view_id") or fields.get(view or "") for _, fields in table.rows]
    if other := next((each for each in views if each in _TOKEN_VIEWS), None):
        raise InputError(
            f"{table.source.name} has answers from Prodigy's {other} view, whose spans are no entities.\n"
            "Export them with `prodigy data-to-spacy`, and give the .spacy file."
        )
    if any(table.values(table.column("relations"))):
        context.problems.add_once("unread", table.rows[0].place, "relations")
    answers = columns.answers(table, context, needs_labels=not has_choices and not view)
    accept = table.column("accept")
    for answer, (_, fields), each in zip(answers, table.rows, views, strict=True):
        answer.verdict = _verdict(fields.get(verdict or ""))
        if has_choices:
            answer.options = parsed(fields.get(options or "")) or None
            if (accepted := parsed(fields.get(accept or ""))) not in (None, ""):
                answer.label = as_list(accepted)
            elif answer.verdict is None:
                answer.options = None
        _settle_spans(answer, each, has_spans)
    return to_records(answers, context)


def _verdict(value: Any) -> str | None:
    return str(value or "").strip().lower() or None


def _settle_spans(answer: Answer, view: Any, has_spans: bool) -> None:
    spans = parsed(answer.spans)
    # A classifier's question may highlight the pattern that matched.
    is_match = isinstance(spans, list) and any(isinstance(each, dict) and "pattern" in each for each in spans)
    if view in _CATEGORY_VIEWS or (not view and is_match and answer.label is not None):
        answer.spans = None
    elif spans is None:
        # Prodigy leaves the key out where nothing was marked.
        is_question = answer.label is not None or answer.options is not None
        is_manual = view in _SPAN_VIEWS or (has_spans and answer.verdict == "accept" and not (is_question and not view))
        answer.spans = [] if is_manual else None
    else:
        # The suggestions of ner.teach have a rank.
        is_ranked = isinstance(spans, list) and len(spans) == 1 and isinstance(spans[0], dict) and "rank" in spans[0]
        answer.has_all_spans = view != "ner" and not (is_ranked and not view)


def to_tasks(docs: Sequence[Doc], nlp: Language) -> list[Fields]:
    """`tokens`, `cats` and `unannotated` are there only where reading needs them."""
    names = {name for doc in docs for name in doc.cats}
    chosen = [[name for name, value in doc.cats.items() if value > 0.5] for doc in docs]
    has_lists = any(len(each) != 1 for each, doc in zip(chosen, docs, strict=True) if len(doc.cats) == len(names) > 0)
    has_lists |= not all(map(is_plain_name, names))
    has_unchosen = bool(names.difference(*chosen))
    tasks = []
    for doc, positives in zip(docs, chosen, strict=True):
        task: Fields = {"text": text_of(doc)}
        if doc.cats and len(doc.cats) == len(names):
            task["label"] = positives if has_lists else positives[0]
        if doc.cats and (len(doc.cats) < len(names) or has_unchosen):
            task["cats"] = dict(doc.cats)
        if (spans := spans_of(doc)) is not None:
            task["spans"] = [{"start": each.start_char, "end": each.end_char, "label": each.label_} for each in spans]
            if not doc.spans and (stretches := list(_unannotated(doc))):
                task["unannotated"] = stretches
        if token_attributes(doc) or not is_tokenised_by(nlp, doc):
            task["tokens"] = _tokens(doc)
        tasks.append(task | ({MODEL_LABELLED: True} if is_model_labelled(doc) else {}))
    return tasks


def text_of(doc: Doc) -> str:
    """spaCy's converters leave a space after a sentence."""
    is_sentence = doc.has_unknown_spaces or doc.has_annotation("SENT_START", require_complete=True)
    text = doc.text
    return text[:-1] if is_sentence and len(doc) and doc[-1].whitespace_ else text


def spans_of(doc: Doc) -> list[Span] | None:
    """A file has one list of spans for a text: its first group, or else its entities."""
    if doc.spans:
        return list(next(iter(doc.spans.values())))
    return list(doc.ents) if doc.has_annotation("ENT_IOB") else None


def token_attributes(doc: Doc) -> list[str]:
    found = [name for name in ("tag", "pos", "morph", "lemma", "dep") if doc.has_annotation(name.upper())]
    has_boundaries = any(token.is_sent_start for token in doc[1:])
    return [*found, "is_sent_start"] if has_boundaries or (found and doc.has_annotation("SENT_START")) else found


def is_tokenised_by(nlp: Language, doc: Doc) -> bool:
    text = text_of(doc)
    return [token.text for token in tokenizer_for(text, nlp.tokenizer)(text)] == [token.text for token in doc]


def _unannotated(doc: Doc) -> Iterator[Fields]:
    for is_annotated, group in groupby(doc, key=lambda token: bool(token.ent_iob)):
        if not is_annotated:
            tokens = list(group)
            yield {"start": tokens[0].idx, "end": tokens[-1].idx + len(tokens[-1])}


def _tokens(doc: Doc) -> list[Fields]:
    attributes = token_attributes(doc)
    found = []
    for token in doc:
        values = {
            "tag": token.tag_ or None,
            "pos": token.pos_ or None,
            "morph": str(token.morph) if token.has_morph() else None,
            "lemma": token.lemma_ or None,
            "dep": token.dep_ or None,
            "is_sent_start": token.is_sent_start,
        }
        fields = {"text": token.text, "start": token.idx, "end": token.idx + len(token)}
        fields |= {name: values[name] for name in attributes if values[name] is not None}
        found.append(fields | ({"head": token.head.i} if "dep" in fields else {}))
    return found
