"""The losses' kernels, against the objectives' own code."""

from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu.losses import Losses, TermOutput
from nlp_pretrain.jit.calls import CallSequence
from nlp_pretrain.objectives.classes import ClassTargets
from nlp_pretrain.objectives.contexts import ContextTargets


class Words:
    """A batch, and a lexicon, of the words 0, 1, 2 and so on, all masked."""

    def __init__(self, count):
        self.words = np.arange(count)
        self.masked = np.ones(count, bool)

    def __len__(self):
        return len(self.words)

    def blocks(self):
        return [self.words]


def run_kernel(targets, outputs, scale):
    words = Words(len(outputs))
    rows = np.array([len(words), *words.words])
    shard = SimpleNamespace(index=0, scored=words.words, field=SimpleNamespace(rows=[rows]))
    losses = Losses(targets, words, n_shards=1)
    losses.prepare_batch(words, scale)
    CallSequence(losses.surround(shard, [], [TermOutput(np.zeros_like(rows), outputs)])).run()
    return losses.read(len(words))


def assert_equals_the_objectives(targets, outputs, rtol, atol):
    words = Words(len(outputs))
    evaluated = targets.evaluate(outputs.copy(), words, words.words)
    assert astuple(run_kernel(targets, outputs.copy(), None)) == pytest.approx(astuple(evaluated), rel=1e-5, abs=1e-6)
    expected = outputs.copy()
    loss = targets.loss(expected, words, words.words, 0.5).loss
    assert run_kernel(targets, outputs, 0.5).loss == pytest.approx(loss, rel=1e-5, abs=1e-6)
    np.testing.assert_allclose(outputs, expected, rtol=rtol, atol=atol)


@given(st.sampled_from([0, 0.1, 5, 1e4]), st.sampled_from([16, 256]), st.integers(1, 9), st.integers(1, 3))
def test_the_softmax_kernel_equals_the_generic_engines(spread, width, n_rows, n_softmaxes):
    random = np.random.default_rng(n_rows)
    logits = random.normal(-spread, spread, (n_rows, n_softmaxes, width)).astype("f")
    # Half of the guesses are right. With no spread, every class ties.
    truth = np.where(random.random(logits.shape[:2]) < 0.5, logits.argmax(axis=2), random.integers(width))
    assert_equals_the_objectives(ClassTargets(truth.__getitem__, width), logits.reshape(n_rows, -1), 2e-5, 1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_softmax_kernel_does_not_hide_divergence(value):
    logits = np.zeros((2, 256), "f")
    logits[1, 77] = value
    assert np.isnan(run_kernel(ClassTargets(np.array([[3], [4]]).__getitem__, 256), logits, 1.0).loss)


@given(st.sampled_from([0, 0.1, 100]), st.integers(1, 40), st.integers(1, 9))
def test_the_cosine_kernel_equals_the_generic_engines(spread, width, n_rows):
    random = np.random.default_rng(width)
    vectors = random.normal(size=(4, width)).astype("f")
    vectors[0] = 0
    outputs = random.normal(0, spread, (n_rows, width)).astype("f")
    assert_equals_the_objectives(ContextTargets(vectors, np.arange(n_rows) % 4), outputs, 1e-4, 1e-6)
