"""Reading the training and development labels together, so that they agree on every name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from spacy.language import Language
from spacy.tokens import Doc

from ..annotation import Kind, kind_named
from ..config.schema import RunSettings
from ..data.readers import check_encoding
from ..errors import InputError, some_names, suggest
from ..events import Emit, RunWarning
from .categories import set_categories
from .context import Context
from .docs import make_docs
from .files import read_splits
from .forms.model_labels import MODEL_LABELLED
from .merging import merge_answers, without_overruled
from .names import resolve_names
from .precedence import without_replaced
from .problems import Problems
from .records import Place, Record, Split
from .spans import set_spans

_TOKEN_ATTRIBUTES = ("TAG", "POS", "MORPH", "LEMMA", "DEP", "ENT_IOB")
# Of several, a later one's answer replaces an earlier one's.
LabelPaths = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class LabelSet:
    """Reference Docs. What a file doesn't annotate stays missing."""

    train: list[Doc]
    dev: list[Doc]
    # Where each of `train` was read.
    places: list[Place]
    # How many of the training files there are of each form.
    forms: dict[str, int]


def read_labels(
    train: LabelPaths,
    dev: str | None,
    nlp: Language,
    run: RunSettings,
    emit: Emit,
    *,
    kinds: Sequence[Kind] | None = None,
    dev_splits: Sequence[Split] = ("dev", "test"),
    known: Sequence[str] = (),
    is_guess: bool = False,
) -> LabelSet:
    """Each path is a file, folder, glob or archive. The Docs are on `nlp.vocab`.

    `kinds` say whether spans are entities or a span group, and whether categories are exclusive. Where they are
    silent, the labels decide. Of a `dev` with splits, the first of `dev_splits` that it has is read. With no `dev`,
    the validation split of `train` is, unless `dev_splits` is empty. A reading that `is_guess` only finds out
    what is annotated, so it may lose much. Labels are spelt as in `known`, or as `nlp` has them.
    """
    check_encoding(run.encoding)
    problems = Problems(strict=run.strict)
    context = Context(nlp, run, problems, emit)
    with TemporaryDirectory() as scratch:
        wanted: list[Sequence[Split]] = [["train"], ["dev"]] if dev_splits and not dev else [["train"]]
        paths = as_paths(train)
        # Each has its own, since two archives may have the same members.
        splits = [read_splits(path, wanted, Path(mkdtemp(dir=scratch)), context) for path in paths]
        dev_parts = read_splits(dev, [dev_splits], Path(scratch), context) if dev else []
    _check_label_field(context)
    dev_records = [
        record for part in dev_parts or [each for own in splits for each in own[1:]] for record in part.records
    ]
    files = [own[0].records for own in splits]
    resolve_names(list(chain(*files)), dev_records, run.labels or (), [*known, *_known_labels(nlp)], problems)
    *kept, kept_dev = without_overruled([*files, dev_records], emit)
    overruled = [path for path, before, after in zip(paths, files, kept, strict=True) if before and not after]
    files = [merge_answers(records, problems, emit) for records in kept]
    dev_records = merge_answers(kept_dev, problems, emit)
    train_records = list(chain(*files))
    records = [*train_records, *dev_records]
    make_docs(records, nlp)
    set_spans(train_records, dev_records, kinds or (), problems, emit)
    set_categories(train_records, dev_records, kinds or (), problems)
    *files, dev_records = ([each for each in part if _is_usable(each, problems)] for part in (*files, dev_records))
    if not is_guess:
        problems.check_loss([*chain(*files), *dev_records])
    for path, usable in (*zip(paths, files, strict=True), (dev, dev_records)):
        if path and not usable and path not in overruled:
            raise InputError("\n".join([f"{path} holds no labelled example.", *problems.messages()]))
    train_records = without_replaced(files, emit) if len(files) > 1 else list(chain(*files))
    dev_records = _by_people(dev_records, dev or ", ".join(paths), emit)
    for record in train_records:
        if record.is_model_labelled:
            record.doc.user_data[MODEL_LABELLED] = True
    _report_rare_labels(train_records, kinds, problems)
    problems.report(emit)
    return LabelSet(
        train=[each.doc for each in train_records],
        dev=[each.doc for each in dev_records],
        places=[each.place for each in train_records],
        forms=dict(sum((Counter(own[0].forms) for own in splits), Counter())),
    )


def as_paths(paths: LabelPaths) -> list[str]:
    return [paths] if isinstance(paths, str) and paths else list(paths or ())


def _by_people(records: list[Record], path: str, emit: Emit) -> list[Record]:
    """Agreement with a model is no score."""
    kept = [record for record in records if not record.is_model_labelled]
    if records and not kept:
        raise InputError(
            f"The development texts in {path} are all model-labelled, so nothing can be scored on them.\n"
            "Give labels that a person has made or checked. Once a record is checked, remove its model_labelled."
        )
    if len(kept) < len(records):
        emit(RunWarning(f"{len(records) - len(kept):,} development texts are model-labelled, and are not scored."))
    return kept


def _check_label_field(context: Context) -> None:
    """One file may have `label` in its place, as when `convert` wrote it. If all do, the name is misspelt."""
    if context.without_label_field and not context.has_label_field:
        file, keys = next(iter(context.without_label_field.items()))
        name = context.run.label_field or ""
        hint = suggest(name, keys)
        raise InputError(
            f"--run.label_field: {file} has no key or column named {name!r}. "
            + (hint if hint.startswith("Did") else f"It has {some_names(list(map(repr, keys)), 12)}.")
        )


def _known_labels(nlp: Language) -> list[str]:
    """Of a trained pipeline's components for spans and categories."""
    assigning = (
        pipe
        for name, pipe in nlp.components
        if {"doc.ents", "doc.spans", "doc.cats"} & set(nlp.get_pipe_meta(name).assigns) and hasattr(pipe, "model")
    )
    return [label for pipe in assigning for label in getattr(pipe, "labels", ())]


def _is_usable(record: Record, problems: Problems) -> bool:
    if not record.text.strip():
        problems.add("empty_text", record.place)
        return False
    doc = record.doc
    # spaCy counts the first token of any Doc as a sentence's start.
    has_sentences = len(doc) > 1 and doc.has_annotation("SENT_START")
    is_usable = bool(doc.cats or doc.spans or doc.user_data or has_sentences) or any(
        map(doc.has_annotation, _TOKEN_ATTRIBUTES)
    )
    if not is_usable and not record.is_reported:
        problems.add("unlabelled", record.place)
    return is_usable


def _report_rare_labels(records: Sequence[Record], kinds: Sequence[Kind] | None, problems: Problems) -> None:
    """Tags, relations and lemmas are left out: any treebank has rare ones."""
    uses = [(label, record.place) for record in records for label in labels_in(record.doc, kinds)]
    counts = Counter(label for label, _ in uses)
    # A span may be both an entity and in a group.
    for name, place in dict.fromkeys((label[1], place) for label, place in uses if counts[label] == 1):
        problems.add("seen_once", place, repr(name))


def labels_in(doc: Doc, kinds: Sequence[Kind] | None = None) -> Iterator[tuple[Kind, str]]:
    """Each positive category and each span's label."""
    if kinds is None:
        kinds = [
            kind_named("ner"),
            kind_named("textcat_multilabel"),
            *(kind_named("spancat", key) for key in doc.spans),
        ]
    for kind in dict.fromkeys(kinds):
        if kind.has_chosen_labels:
            yield from ((kind, label) for _, label in kind.labelled(doc))
