"""A pipeline's scores are probabilities, in stock spaCy too."""

import random

import numpy as np
import pytest
import spacy

import nlp_pretrain
from nlp_pretrain.scoring.calibration import (
    Calibration,
    calibration_error,
    fit_platt,
    fit_temperature,
    logit,
    slope_for_accuracy,
)

from . import toy
from .trial import BAG, ensemble


def test_a_known_distortion_is_undone():
    draws = np.random.default_rng(0)
    truth = draws.dirichlet([0.3] * 10, 4000)
    classes = (truth.cumsum(axis=1) < draws.random((4000, 1))).sum(axis=1)
    assert fit_temperature(truth**0.25, classes, 1.0).slope == pytest.approx(4, rel=0.1)
    chances = draws.uniform(0.01, 0.99, 4000)
    is_right, distorted = draws.random(4000) < chances, Calibration(2, 2).apply(chances)
    fitted = fit_platt(logit(distorted), is_right, Calibration(), (1, 1))
    assert fitted == pytest.approx((0.5, -1), abs=0.1)
    assert calibration_error(fitted.apply(distorted), is_right) < 0.02 < 0.2 < calibration_error(distorted, is_right)
    assert fit_platt(np.zeros(0), np.zeros(0), Calibration(0.5, 1), (1, 1)) == (0.5, 1)


def noisy(docs, seed):
    """A quarter of the labels are wrong, so no answer is right more often than three times in four."""
    draws = random.Random(seed)
    for doc in docs:
        if draws.random() < 0.25:
            doc.cats = {name: 1 - value for name, value in doc.cats.items()}
            doc.ents = []
    return docs


@pytest.mark.parametrize(
    ("factory", "model"),
    [
        ("textcat", ensemble(is_exclusive=True, ngram_size=1)),
        ("textcat", BAG | {"exclusive_classes": True, "ngram_size": 1}),
        ("textcat_multilabel", None),
        ("ner", None),
    ],
)
def test_a_model_that_is_too_sure_is_calibrated(tmp_path, factory, model):
    config = toy.config([factory])
    config["components"][factory] |= {"model": model} if model else {}
    project = toy.PipelineProject(tmp_path, config)
    dev = project.write_labels("dev.spacy", noisy(toy.unseen(300), 0))
    settings = {"paths.raw_text": None, "paths.dev": dev, "run.student.dropout": 0.0, "run.max_words": 4000}
    summary = project.run(settings | ({"run.engine": "fused"} if factory == "ner" else {}))
    texts = [doc.text for doc in toy.unseen(20, seed=5)]
    if factory == "ner":
        scores = [doc.ents[0]._.score for doc in nlp_pretrain.load(project.pipeline, precision="fp32").pipe(texts)]
    else:
        nlp = spacy.load(project.pipeline)
        scores = [max(doc.cats.values()) for doc in nlp.pipe(texts)]
        after = nlp.evaluate(toy.examples(nlp, noisy(toy.unseen(300, vocab=nlp.vocab), 0)))
        assert after["cats_macro_f"] == pytest.approx(summary["scores"]["cats_macro_f"])
    assert 0.65 < np.mean(scores) < 0.85


def test_a_teachers_accuracy_outweighs_a_few_held_out_labels():
    scores = np.tile([0.6, 0.3, 0.1], (20, 1))
    slope = slope_for_accuracy(scores, 0.9)
    classes = np.arange(20) % 2
    confident, plain = (fit_temperature(scores, classes, *prior).slope for prior in [(0.08, slope), (0.7, 1.0)])
    assert 0.6**slope / (scores[0] ** slope).sum() == pytest.approx(0.9, abs=0.01)
    assert plain < 1 < 0.7 * slope < confident < slope
