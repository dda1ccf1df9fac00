from dataclasses import replace

import pytest

from nlp_pretrain.evaluation.curve import summarise_curve
from nlp_pretrain.evaluation.results import Measurement, metric_stats, summarise
from nlp_pretrain.evaluation.verdict import judge
from nlp_pretrain.scoring.coverage import Finding


def row(*means, shifts=(0, 0, 0, 0), speed=1000, labels=None):
    tables = {"ents": {label: dict.fromkeys("prf", f) for label, f in (labels or {}).items()}}
    return [
        Measurement(
            scores={"score": mean},
            replicates={"score": [mean + each for each in shifts]},
            words_per_second=speed,
            labels=tables,
        )
        for mean in means
    ]


def verdict(ours, unfair=(), **others):
    rows = {"none": row(49, 50, 51), "a.bin": ours, **others}
    results = {name: summarise(by_seed, None) for name, by_seed in rows.items()}
    return judge(results, rows, ["a.bin"], ["none", "a.bin", "bow"], unfair)


@pytest.mark.parametrize(
    ("ours", "others", "outcome", "use", "text"),
    [
        (row(54, 55, 56), {}, "better", "a.bin", "5.0 ± 1.6 points above"),
        (row(50, 51, 52), {}, "unclear", "none", "No clear difference"),
        (row(44, 45, 46), {}, "worse", "none", "5.0 ± 1.6 points below"),
        (row(54, 55, 56), {"unfair": ["Too few steps."]}, "unclear", "none", "unfair. Too few steps."),
        (row(55), {}, "unclear", "none", "chance"),
        (row(54, 55, 56, shifts=(-3, 3, -3, 3)), {}, "unclear", "none", "within the noise"),
        (row(54, 55, 56), {"bow": row(59, 60, 61)}, "worse", "bow", "Use the bag of words"),
        (row(54, 55, 56), {"teacher": row(70, speed=20)}, "better", "a.bin", "15.0 more, and takes 50 times as long"),
        (row(54, 55, 56), {"teacher": row(70)}, "worse", "teacher", "Use the teacher"),
    ],
)
def test_the_verdict_is_against_the_best_alternative_and_allows_for_both_kinds_of_noise(
    ours, others, outcome, use, text
):
    found = verdict(ours, **others)
    assert (found["outcome"], found["use"]) == (outcome, use)
    assert text in found["text"]


def test_the_labels_that_got_worse():
    ours = row(60, 60, labels={"A": 70, "B": 40, "C": 49.5})
    found = verdict(ours, bow=row(55, 55, labels={"A": 50, "B": 50, "C": 50, "D": 5}))
    assert found["worse_labels"] == {"ents": ["B", "D"]}


def test_a_label_that_is_not_scored_got_worse_if_the_sources_predictions_are_lost():
    source = {("ents", "ORG"): {Finding(text) for text in range(8)}}
    rows = {"none": row(50, 50), "a.bin": [replace(row(60)[0], unscored={("ents", "ORG"): {Finding(0), Finding(1)}})]}
    results = {name: summarise(by_seed, None, source) for name, by_seed in rows.items()}
    found = judge(results, rows, ["a.bin"], ["none"])
    assert found["worse_labels"] == {"ents": ["ORG"]}
    assert "you lose 6 of the source pipeline's 8" in found["text"]


@pytest.mark.parametrize(
    ("with_run", "stock", "factor", "text"),
    [
        ([40, 50, 70, 80], 0, 2 * 2**0.5, "about 2.8 times your labels"),
        ([40, 50, 70, 80], 70, 2, "spaCy's own training, which is 10.0 above"),
        ([75, 80, 85, 90], 0, 8, "at least 8 times"),
        ([65, 55, 60, 80], 0, 2, "about 2 times"),
        ([40, 50, 55, 60.5], 0, None, "no clear gain"),
    ],
)
def test_a_curves_worth_is_interpolated_and_never_extrapolated(with_run, stock, factor, text):
    points = [
        {
            "examples": size,
            "labels_alone": metric_stats(row(alone - 1, alone + 1)),
            "with_run": metric_stats(row(score)),
        }
        for size, alone, score in zip([100, 200, 400, 800], [30, 40, 50, 60], with_run, strict=True)
    ]
    curve = summarise_curve(points, stock, "weights")
    assert curve["factor"] == pytest.approx(factor)
    assert text in curve["text"]
