"""A linear layer's three gemms, in each precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu.gemm.matrix import GROUP, GemmBuffers, PackedMatrix, WeightLayout
from nlp_pretrain.engines.fused.cpu.gemm.microkernel import K_BLOCK, PANEL
from nlp_pretrain.engines.fused.cpu.gemm.prefetch import new_prefetch_queue
from nlp_pretrain.engines.fused.cpu.gemm.weights import add_weight_gradients, pack_weights
from nlp_pretrain.engines.fused.cpu.layers.linear import backprop_linear, linear
from nlp_pretrain.jit.calls import CallSequence

# Each of these is compiled just for the tests.
INT16 = pytest.param("int16", marks=pytest.mark.slow)
BF16 = pytest.param("bf16", marks=pytest.mark.slow)


def three_gemms(weights, inputs, d_outputs, precision, seed=0):
    """The outputs, and the gradients of the inputs and of the weights."""
    n_outputs, n_inputs = weights.shape
    layout = WeightLayout(weights, np.zeros_like(weights), 1, np.arange(n_outputs + 1), np.arange(n_outputs))
    matrix = PackedMatrix(layout, precision=precision, n_shards=1, output_step=PANEL, use_winograd=False)
    buffers = GemmBuffers(matrix.packed, matrix.new_saved(0, len(inputs)), matrix.new_scratch(np.array([seed])))
    rows = np.array([len(inputs), *range(len(inputs))])
    no_bias = np.zeros((0, 0), "f")
    outputs = np.empty_like(d_outputs)
    d_inputs = np.zeros_like(inputs)
    sums = np.empty((1, 1, GROUP, n_inputs), "f")
    prefetches = new_prefetch_queue()[None]
    calls = [
        pack_weights(layout, (0, 1), buffers.packed, buffers.scratch),
        linear(inputs, rows, buffers, no_bias, outputs),
        backprop_linear(d_outputs, rows, buffers, no_bias, d_inputs),
        *(
            add_weight_gradients(matrix.headers, buffers.saved, group, sums, prefetches, layout)
            for group in range(matrix.n_groups)
        ),
    ]
    CallSequence(calls).run()
    return outputs, d_inputs, layout.gradients


TOLERANCES = {"fp32": 1e-6, "int16": 1.5e-3, "bf16": 3e-3, "int8": 0.08}


@pytest.mark.parametrize("precision", ["fp32", INT16, BF16, "int8"])
@given(st.integers(1, 230), st.sampled_from([32, 96, 800]), st.sampled_from([32, 416]), st.sampled_from([1e-7, 1, 1e6]))
def test_the_three_gemms_at_any_magnitude(precision, n_rows, n_inputs, n_outputs, size):
    shapes = (n_outputs, n_inputs), (n_rows, n_inputs), (n_rows, n_outputs)
    weights, inputs, d_outputs = ((size * np.random.default_rng(0).normal(size=each)).astype("f") for each in shapes)
    expected = inputs @ weights.T.astype(float), d_outputs @ weights.astype(float), d_outputs.T @ inputs.astype(float)
    for actual, exact in zip(three_gemms(weights, inputs, d_outputs, precision), expected, strict=True):
        assert np.linalg.norm(actual - exact) < TOLERANCES[precision] * np.linalg.norm(exact)


@pytest.mark.slow
def test_integer_sums_do_not_overflow_when_every_term_is_the_largest():
    ones = np.ones((2 * K_BLOCK, 2 * K_BLOCK), "f")
    for result in three_gemms(ones, ones, ones, "int16"):
        np.testing.assert_allclose(result, 2 * K_BLOCK, rtol=1e-3)


@given(st.integers(0, 2**32), st.sampled_from([32, 96, 416, 800]), st.sampled_from([1, 2, 4, 32]), st.floats(0.01, 1))
def test_sums_of_bytes_do_not_overflow_when_every_term_agrees(seed, size, period, density):
    """Each operand's rows and columns are one pattern, which may lie all in one half of the sums."""
    random = np.random.default_rng(seed)
    pattern = random.choice([-1, 1], size) * (random.random(size) < density) * (np.arange(size) % period < 2)
    pattern[0] = 1
    matrix = np.outer(pattern, pattern).astype("f")
    exact = matrix @ matrix
    for result in three_gemms(matrix, matrix, matrix, "int8"):
        assert np.abs(result - exact).max() < 0.15 * exact.max()


@pytest.mark.parametrize("precision", [INT16, "int8"])
def test_a_small_row_beside_large_ones_keeps_its_precision(precision):
    weights, inputs, d_outputs = np.random.default_rng(0).normal(size=(3, 96, 96)).astype("f")
    inputs[5] *= 1e-4
    d_outputs[5] *= 1e-4
    found = three_gemms(weights, inputs, d_outputs, precision)
    for actual, exact in zip(found, (inputs @ weights.T, d_outputs @ weights), strict=False):
        assert np.linalg.norm(actual[5] - exact[5]) < TOLERANCES[precision] * np.linalg.norm(exact[5])


@pytest.mark.parametrize("precision", [INT16, "int8", BF16])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_shows_in_both_of_its_gemms(precision, value, operand):
    operands = [np.ones((32, 32), "f") for _ in range(3)]
    operands[operand][5, 7] = value
    is_finite = [np.isfinite(result).all() for result in three_gemms(*operands, precision)]
    assert is_finite == [index == 2 - operand for index in range(3)]


@pytest.mark.parametrize(("precision", "size"), [pytest.param("int16", 1e-4, marks=pytest.mark.slow), ("int8", 1e-3)])
def test_gradients_below_half_the_scale_are_kept_on_average_in_each_column(precision, size):
    d_outputs = np.full((8, 320), size, "f")
    d_outputs[:, 0] = -1
    ones = np.ones((320, 32), "f")
    steps = [three_gemms(ones, ones[:8], d_outputs, precision, 37 * seed)[2] for seed in range(400)]
    assert np.mean(steps, axis=(0, 2))[1:] == pytest.approx(np.full(319, 8 * size), rel=0.3)
