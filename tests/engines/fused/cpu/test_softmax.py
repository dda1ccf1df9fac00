"""The cross-entropy kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu.softmax import FusedClassTargets
from nlp_pretrain.objectives.classes import ClassTargets


@given(st.sampled_from([0, 0.1, 5, 1e4]), st.sampled_from([16, 256]), st.integers(1, 9))
def test_the_softmax_kernel_equals_the_generic_engines(spread, width, n_rows):
    random = np.random.default_rng(n_rows)
    logits, truth = random.normal(-spread, spread, (n_rows, width)).astype("f"), random.integers(width, size=n_rows)
    expected = logits.copy()
    loss = ClassTargets(None, width).cross_entropy(expected, truth, 0.5)
    assert FusedClassTargets(None, width).cross_entropy(logits, truth, 0.5) == pytest.approx(loss, rel=1e-5, abs=1e-6)
    np.testing.assert_allclose(logits, expected, rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_softmax_kernel_does_not_hide_divergence(value):
    logits = np.zeros((2, 256), "f")
    logits[1, 77] = value
    assert np.isnan(FusedClassTargets(None, 256).cross_entropy(logits, np.array([3, 4]), 1.0))
