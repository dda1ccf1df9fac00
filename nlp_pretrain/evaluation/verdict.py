"""Whether the run's result beats the best alternative."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest

from ..errors import some_names
from ..scoring import SCORE, jackknife_error, lost_labels
from .results import (
    BAG_OF_WORDS,
    BASELINE,
    PIPELINE,
    SOURCE,
    STOCK,
    TEACHER,
    VECTORS,
    Measurement,
    Result,
    Verdict,
    mean_replicates,
    standard_error,
)

# A gain is clear if it exceeds this many standard errors.
MIN_STANDARD_ERRORS = 2
# A teacher that is slower than this, against the run's result, is what the run was made to replace.
_MIN_TEACHER_SPEED = 0.5
# In points of F.
_MIN_LABEL_LOSS = 1.0
_NAMES = {
    BASELINE: "the labels alone",
    STOCK: "the labels alone with spacy train",
    BAG_OF_WORDS: "the bag of words",
    VECTORS: "static vectors",
    SOURCE: "the pipeline that the run started from",
    TEACHER: "the teacher",
    PIPELINE: "the run's pipeline",
}


def judge(
    results: Mapping[str, Result],
    measurements: Mapping[str, Sequence[Measurement]],
    own: Collection[str],
    trained: Collection[str],
    unfair: Sequence[str] = (),
) -> Verdict:
    """`own` are the run's results. `trained` are all that were trained for each seed, and not merely scored.
    `unfair` are the reasons, if any, why the alternatives did not have the run's chances.

    The gain's variance is the sum of the seeds' (`deviation² / seeds` for each side) and of the development set's,
    which is the jackknife's for the gain.
    """

    def mean(name: str) -> float:
        return results[name]["scores"][SCORE]["mean"]

    ours = max(own, key=mean)
    speed = results[ours]["words_per_second"]
    has_slow_teacher = TEACHER in results and results[TEACHER]["words_per_second"] < _MIN_TEACHER_SPEED * speed
    against = max(
        (name for name in results if name not in own and not (name == TEACHER and has_slow_teacher)), key=mean
    )
    gain = mean(ours) - mean(against)
    pairs = zip_longest(mean_replicates(measurements[ours]), mean_replicates(measurements[against]), fillvalue=0.0)
    errors = [jackknife_error([first - second for first, second in pairs])]
    errors += [standard_error(results[name]["scores"][SCORE]["values"]) for name in (ours, against) if name in trained]
    error = None if None in errors else math.hypot(*filter(None, errors))
    outcome = "unclear" if error is None or abs(gain) <= MIN_STANDARD_ERRORS * error else ("worse", "better")[gain > 0]
    outcome = "unclear" if unfair else outcome
    text = _sentence(outcome, _NAMES.get(ours, ours), _NAMES.get(against, against), gain, error, unfair)
    if has_slow_teacher and (lead := mean(TEACHER) - mean(ours)) > 0:
        times = speed / max(1, results[TEACHER]["words_per_second"])
        text += f" The teacher scores {lead:.1f} more, and takes {times:,.0f} times as long."
    use = ours if outcome == "better" else against
    text += "".join(_losses(name, results[name]) for name in dict.fromkeys([ours, use]))
    return {
        "outcome": outcome,
        "ours": ours,
        "against": against,
        "use": use,
        "gain": gain,
        "standard_error": error,
        "worse_labels": _worse_labels(results[ours], results[against]),
        "text": text,
        "unfair": list(unfair),
    }


def _sentence(outcome: str, ours: str, against: str, gain: float, error: float | None, unfair: Sequence[str]) -> str:
    margin = "" if error is None else f" ± {MIN_STANDARD_ERRORS * error:.1f}"
    difference = f"{abs(gain):.1f}{margin} points {'above' if gain > 0 else 'below'}"
    if unfair:
        return f"Unclear: {ours} is {difference} {against}, but the comparison is unfair. {' '.join(unfair)}"
    if outcome == "better":
        return f"It helped. Use {ours}: it is {difference} the best alternative, {against}."
    if outcome == "worse":
        return f"It did not help. Use {against}: {ours} is {difference} that."
    why = "One seed or one text can't tell that from chance" if error is None else "That is within the noise"
    return f"No clear difference: {ours} is {difference} the best alternative, {against}. {why}."


def _losses(name: str, result: Result) -> str:
    """What the score can't show."""
    changes = result["source_changes"]
    if not (lost := [label for labels in lost_labels(changes).values() for label in labels]):
        return ""
    rows = [each for table in changes.values() for each in table.values()]
    count, total = (sum(each[key] for each in rows) for key in ("lost", "source"))
    return (
        f" With {_NAMES.get(name, name)} you lose {count:,} of the source pipeline's {total:,} predictions "
        f"of labels that --dev doesn't annotate, such as {some_names(lost)}."
    )


def _worse_labels(ours: Result, against: Result) -> dict[str, list[str]]:
    worse = {
        kind: [
            label
            for label, prf in table.items()
            if prf["f"] - ours["labels"].get(kind, {}).get(label, {}).get("f", 0.0) >= _MIN_LABEL_LOSS
        ]
        for kind, table in against["labels"].items()
    }
    for kind, labels in lost_labels(ours["source_changes"]).items():
        worse.setdefault(kind, []).extend(labels)
    return {kind: labels for kind, labels in worse.items() if labels}
