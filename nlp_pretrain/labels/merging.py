"""Merging several answers about the same text."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..events import Emit, Notice
from .holdout import text_key
from .problems import Problems
from .records import CharSpan, Record


def merge_answers(records: Sequence[Record], problems: Problems, emit: Emit) -> list[Record]:
    """A record for each text, in the place and with the tokens of its first answer."""
    groups: dict[str | int, list[Record]] = {}
    for index, record in enumerate(records):
        groups.setdefault(record.text if record.is_answer and record.text.strip() else index, []).append(record)
    if repeats := [group[1] for group in groups.values() if len(group) > 1]:
        counted = "1 text occurs" if len(repeats) == 1 else f"{len(repeats):,} texts occur"
        emit(Notice(f"{counted} more than once, and the labels are merged. The first repeat is {repeats[0].place}."))
    return [_merge(group, problems) if len(group) > 1 else group[0] for group in groups.values()]


def without_overruled(files: Sequence[Sequence[Record]], emit: Emit) -> Sequence[Sequence[Record]]:
    """A model's answer yields to a person's for the same text, in whichever file."""
    records = [record for file in files for record in file]
    if not any(record.is_model_labelled for record in records):
        return files
    answered = {text_key(each.text) for each in records if not (each.is_model_labelled or each.is_blank)}
    kept = [
        [each for each in file if not (each.is_model_labelled and text_key(each.text) in answered)] for file in files
    ]
    if count := len(records) - sum(map(len, kept)):
        emit(Notice(f"For {count:,} model-labelled texts, a person's labels are used instead"))
    return kept


def _merge(answers: Sequence[Record], problems: Problems) -> Record:
    by_annotator: dict[str, list[Record]] = {}
    for answer in _latest([each for each in answers if not each.is_blank] or answers, problems):
        by_annotator.setdefault(answer.annotator, []).append(answer)
    votes = [_union(each, problems) for each in by_annotator.values()]
    merged = votes[0] if len(votes) == 1 else _majority(votes, problems)
    tokens = next((answer.tokens for answer in answers if answer.tokens is not None), None)
    return replace(merged, place=answers[0].place, tokens=tokens)


def _latest(answers: Sequence[Record], problems: Problems) -> list[Record]:
    """Of one annotator's timestamped answers to one question, the last."""
    questions = [(answer.annotator, _question(answer)) for answer in answers]
    last: dict[Hashable, Record] = {}
    timed = [(answer.time, index) for index, answer in enumerate(answers) if answer.time is not None]
    for _, index in sorted(timed):
        last[questions[index]] = answers[index]
    kept = []
    for answer, question in zip(answers, questions, strict=True):
        if answer.time is None or answer.time == last[question].time:
            kept.append(answer)
        elif (answer.cats, answer.spans) != (last[question].cats, last[question].spans):
            problems.add("superseded", answer.place)
    return kept


def _question(answer: Record) -> Hashable:
    spans = answer.spans is not None if answer.has_all_spans else frozenset(span[:2] for span in answer.spans or ())
    return spans, answer.has_all_cats or frozenset(answer.cats)


def _union(answers: Sequence[Record], problems: Problems) -> Record:
    """For answers that add to each other, such as a table's row for each of a text's categories."""
    merged = replace(answers[0], cats={}, has_all_cats=any(answer.has_all_cats for answer in answers))
    if with_spans := [answer for answer in answers if answer.spans is not None]:
        merged.spans = list(dict.fromkeys(span for answer in with_spans for span in answer.spans or ()))
        merged.has_all_spans = any(answer.has_all_spans for answer in with_spans)
    for answer in answers:
        for name, value in answer.cats.items():
            merged.cats[name] = max(value, merged.cats.get(name, 0.0))
    # Only a rejection contradicts. An option that one answer leaves unticked may be ticked by another.
    for answer in answers:
        if len(answer.cats) == 1 and not answer.positives and merged.cats.get(name := next(iter(answer.cats))):
            problems.add("contradiction", answer.place, repr(name))
            del merged.cats[name]
            merged.has_all_cats, merged.is_reported = False, True
    merged.is_disputed = len(merged.positives) > 1 and all(len(answer.positives) <= 1 for answer in answers)
    return merged


def _majority(votes: Sequence[Record], problems: Problems) -> Record:
    """For a vote from each annotator. What they are evenly split on is left unannotated."""
    merged = replace(votes[0], cats={}, has_all_cats=any(vote.has_all_cats for vote in votes), is_disputed=False)
    names = dict.fromkeys(name for vote in votes for name in vote.cats)
    voters = [vote for vote in votes if vote.cats or vote.has_all_cats]
    chosen = Counter(name for vote in voters for name in vote.positives)
    if voters and all(len(vote.positives) == 1 and (vote.has_all_cats or len(vote.cats) > 1) for vote in voters):
        (best, most), *others = chosen.most_common()
        ties = [best] if others and others[0][1] == most else []
        merged.cats = {} if ties else {name: float(name == best) for name in names}
    else:
        margins = {name: 2 * chosen[name] - sum(v.has_all_cats or name in v.cats for v in voters) for name in names}
        ties = [name for name, margin in margins.items() if not margin]
        merged.cats = {name: float(margin > 0) for name, margin in margins.items() if margin}
    merged.has_all_cats &= not ties
    if marked := [vote for vote in votes if vote.spans is not None]:
        counts = Counter(span for vote in marked for span in set(vote.spans or ()))
        n_voters = sum(vote.has_all_spans for vote in marked)
        tied = sorted(span for span, count in counts.items() if 2 * count == n_voters)
        merged.spans = [span for span, count in counts.items() if 2 * count > n_voters]
        merged.spans += [CharSpan(span.start, span.end, "") for span in tied]
        merged.has_all_spans = bool(n_voters)
        ties += [merged.text[span.start : span.end][:60] for span in tied if span.label]
    for tie in ties:
        problems.add("tie", merged.place, repr(tie))
        merged.is_reported = True
    return merged
