"""The dropout kernel."""

import numpy as np
import pytest

from nlp_pretrain.engines.fused.cpu.rows import gather_rows
from nlp_pretrain.engines.fused.dropout import RowDropout
from nlp_pretrain.jit.calls import CallSequence


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_are_fair_and_independent(rate):
    def mask(key):
        out = np.empty((4000, 96), "f")
        drop = RowDropout(np.array([4000, *range(4000)]), np.array([key, rate]))
        CallSequence([gather_rows(np.ones((1, 96), "f"), np.zeros(4000, np.int64), drop, out)]).run()
        return out

    first, second = mask(1), mask(2)
    assert np.unique(first) == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).mean(axis=0) == pytest.approx(rate, abs=0.035)
    for one, other in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.01
