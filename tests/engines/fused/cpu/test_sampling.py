"""Sampling tiles for the backward pass."""

import numpy as np
import pytest

from nlp_pretrain.engines.fused.cpu.gemm.matrix import N_KEPT, N_TILES, PackedMatrix, WeightLayout
from nlp_pretrain.engines.fused.cpu.gemm.sampling import SAMPLING_THRESHOLD, sample_tiles
from nlp_pretrain.engines.fused.dropout import RowDropout
from nlp_pretrain.jit.compiling import kernel

WEIGHTS = np.zeros((32, 32), "f")
LAYOUT = WeightLayout(WEIGHTS, WEIGHTS, 1, np.arange(33), np.arange(32))


@kernel
def run_sampling(saved, dropout):
    sample_tiles(saved, dropout, 32, SAMPLING_THRESHOLD)


def draw_weights(norms, key):
    """Each tile's weight, which is 0 if it is left out."""
    matrix = PackedMatrix(LAYOUT, precision="int8", n_shards=1, output_step=32, use_winograd=False)
    saved = matrix.new_saved(0, len(norms))
    saved.header[N_TILES] = len(norms)
    saved.tile_bounds[: len(norms)] = np.arange(len(norms))
    saved.kept_weights[: len(norms)] = norms
    run_sampling(saved, RowDropout(np.arange(-1, len(norms)), np.array([key, 0.0])))
    weights = np.zeros(len(norms))
    weights[saved.kept_tiles[: saved.header[N_KEPT]]] = saved.kept_weights[: saved.header[N_KEPT]]
    return weights


def test_the_sample_is_unbiased_and_adds_little_variance():
    norms = np.geomspace(0.05, 3, 40)
    weights = np.array([draw_weights(norms, key) for key in range(3000)])
    assert weights.mean(axis=0) == pytest.approx(np.ones(40), abs=0.2)
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert (weights > 0).mean() < 0.7
    assert weights.var(axis=0) @ norms**2 < 0.04 * norms @ norms


def test_a_tile_that_must_be_kept_is_and_does_not_move_the_threshold():
    assert draw_weights([-1, 1e-3, 1e-3, 0], 5).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_kept(value):
    assert draw_weights([1, value, 1], 0)[1] == 1
