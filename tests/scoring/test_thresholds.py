import numpy as np
import pytest

from nlp_pretrain.scoring.thresholds import best_threshold


def test_calibrated_scores_get_half_of_their_f():
    random = np.random.default_rng(0)
    scores = random.beta(0.2, 1.5, (5000, 4))
    threshold, f = best_threshold(scores, (random.random(scores.shape) < scores).astype(float))
    assert threshold == pytest.approx(f / 2, abs=0.05)


def test_scores_that_are_all_too_low_get_a_low_threshold():
    targets = (np.random.default_rng(0).random((300, 3)) < 0.2).astype(float)
    threshold, f = best_threshold(0.02 + 0.15 * targets, targets)
    assert (threshold, f) == (0.15, 1)


def test_one_text_of_a_rare_class_does_not_decide():
    targets = np.tile(np.eye(4)[:3], (10, 1))
    scores = 0.05 + 0.85 * targets
    targets[0, 3], scores[0, 3] = 1, 0.11
    assert best_threshold(scores, targets)[0] == 0.5


def test_unknown_targets_do_not_count():
    assert best_threshold(np.array([[0.9], [0.9]]), np.array([[1], [np.nan]]))[1] == 1
