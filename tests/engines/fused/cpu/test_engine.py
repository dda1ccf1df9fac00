"""The CPU engine's lower precisions, larger shapes and shortcuts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu.check import fix_maxout_winners
from nlp_pretrain.engines.fused.cpu.gemm.arithmetic import HAS_HALF_SUMS, HAS_INTEGER_GEMM
from nlp_pretrain.engines.fused.cpu.gemm.matrix import BLOCK, N_KEPT, N_TILES
from nlp_pretrain.engines.fused.cpu.gemm.microkernel import K_BLOCK

from ....support import (
    ENCODE,
    OBJECTIVE,
    interrupt,
    make_texts,
    outcome,
)
from ...networks import (
    assert_same_gradients,
    cases,
    engine_of,
    project_of,
    train,
)

# Wider than a sum of integers may be long, and with several blocks and groups.
WIDE = {f"{ENCODE}.width": 140, f"{ENCODE}.maxout_pieces": 3, f"{OBJECTIVE}.hidden_size": 400}


@pytest.mark.parametrize(
    ("precision", "loss_error", "error"), [("int16", 0.002, 0.01), ("bf16", 0.01, 0.06), ("int8", 0.04, 0.3)]
)
@settings(max_examples=12, phases=[Phase.generate])
@given(case=cases(), threads=st.integers(1, 3))
@pytest.mark.slow
def test_fewer_bits_give_nearly_fp32s_gradients(vectors, precision, loss_error, error, case, threads):
    # Rounding is noise, which the loss of just one or two tokens would not average out.
    case = [*case[0], " ".join(make_texts(70))], *case[1:]
    with project_of(case, vectors) as (project, overrides):
        overrides, results = overrides | {f"{ENCODE}.width": 20, "pretraining.dropout": 0.2}, []
        for each in ("fp32", precision):
            with engine_of(project, overrides | {"run.precision": each}, threads) as built:
                # So that rounding can't change a winner, which would change the gradient by a leap.
                fix_maxout_winners(built[1])
                results.append(train(*built))
    (expected_score, expected), (score, gradients) = results
    assert score.loss == pytest.approx(expected_score.loss, rel=loss_error)
    assert np.linalg.norm(gradients - expected) <= error * np.linalg.norm(expected)


@pytest.mark.parametrize("window", [1, 2])
@pytest.mark.slow
def test_8_bits_are_right_on_average(project, window):
    """Rounding is noise. Over batches whose texts are the same, it cancels out."""
    results = []
    for precision in ("fp32", "int8"):
        overrides = WIDE | {f"{ENCODE}.window_size": window, "pretraining.dropout": 0.2, "run.precision": precision}
        with engine_of(project, overrides) as (engine, store, batch):
            scores, gradients = zip(*(train(engine, store, replace(batch, key=key)) for key in range(20)), strict=True)
            results.append((sum(score.loss for score in scores), sum(gradients)))
    (expected_loss, expected), (loss, actual) = results
    assert loss == pytest.approx(expected_loss, rel=0.005)
    for tensor in store.tensors:
        own, exact = actual[tensor.span], expected[tensor.span]
        assert own @ exact == pytest.approx(exact @ exact, rel=0.06), tensor.name
        assert np.linalg.norm(own - exact) < 0.3 * np.linalg.norm(exact), tensor.name


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.slow
def test_a_batch_gives_the_same_bits_whatever_ran_before_it(project, precision):
    """Buffers are used again, and grow when they must."""
    results = []
    for sizes in ([], [30, 2000, 7, 400], [901, 2]):
        with engine_of(project, WIDE | {"run.precision": precision, "pretraining.dropout": 0.2}, 3) as built:
            engine, store, batch = built
            for size in sizes:
                engine.train(replace(batch, key=size).truncate(size), np.nan if size % 2 else 1e6)
                engine.evaluate(batch.truncate(size + 50))
            score, gradients = train(engine, store, batch.truncate(703))
            results.append((score, gradients.tobytes()))
    assert results[0] == results[1] == results[2]


def half_norms(panels, n_terms):
    """From (..., panel, dword, bytes): over the blocks along K, the largest norm of what goes into a half sum."""
    values = panels.astype(float) - 128 * (panels.dtype == np.uint8)
    squares = (values[..., : -(-n_terms // 4), :] ** 2).reshape(*panels.shape[:-2], -1, panels.shape[-1] // 2, 2)
    runs = np.add.reduceat(squares.sum(axis=-1), np.arange(0, squares.shape[-3], K_BLOCK // 4), axis=-2)
    return np.sqrt(runs.max())


@pytest.mark.skipif(not HAS_HALF_SUMS, reason="this processor sums in 32 bits")
def test_in_a_network_no_half_of_a_sum_of_bytes_has_room_to_overflow(project):
    with engine_of(project, WIDE | {"run.precision": "int8", "run.mask_rate": 0.6}, threads=1) as built:
        all_saved, bounds = built[0]._packer.saved, []
        for saved in all_saved.values():
            saved.header[[N_TILES, N_KEPT]] = 0
        train(*built)
    for (matrix, _), saved in all_saved.items():
        n_tiles, n_kept = saved.header[[N_TILES, N_KEPT]]
        for block, part in np.ndindex(-(-n_tiles // BLOCK), matrix.shape[0]):
            count = min(BLOCK, n_tiles - block * BLOCK)
            rows = saved.inputs[block, part, :count].reshape(count, -1, 4)
            bounds.append(half_norms(rows, matrix.shape[1]) * half_norms(matrix.packed.forward[part], matrix.shape[1]))
        for block, part in np.ndindex(-(-n_kept // BLOCK), matrix.shape[0]):
            count = min(BLOCK, n_kept - block * BLOCK)
            bounds.append(
                half_norms(saved.gradient_panels[block, part], count)
                * half_norms(saved.input_panels[block, part], count)
            )
    assert 0.9 * 2**15 < max(bounds) < 2**15


@pytest.mark.slow
def test_padding_does_not_crowd_out_the_other_rows_while_the_bias_is_zero(project):
    results = []
    for precision in ("fp32", "int16"):
        overrides = {f"{ENCODE}.depth": 4, f"{ENCODE}.maxout_pieces": 1, "run.precision": precision}
        with engine_of(project, overrides) as (engine, store, batch):
            first = engine._spec.layers[0].block.maxout
            first.get_param("b").fill(0)
            results.append(store.find(first, "W").view(train(engine, store, batch)[1]))
    assert np.linalg.norm(results[1] - results[0]) < 0.03 * np.linalg.norm(results[0])


@pytest.mark.parametrize("window", [1, 2])
@pytest.mark.slow
def test_a_wide_network_equals_the_generic_one_on_many_threads(project, window):
    overrides = WIDE | {f"{ENCODE}.window_size": window, f"{ENCODE}.maxout_pieces": 1, "run.mask_rate": 0.6}
    with engine_of(project, overrides | {"run.engine": "generic"}) as built:
        _, expected = train(*built)
    for threads in (1, 64):
        with engine_of(project, overrides, threads) as (engine, store, batch):
            assert_same_gradients(store, train(engine, store, batch)[1], expected)


def test_classes_that_never_occur_are_folded_while_their_weights_are_equal(project):
    with engine_of(project, {}) as (engine, _, _):
        tied, results = engine._foldings["head"].tied_outputs, {"generic": [], "fused": []}
    assert tied.shape[1] > 200 and not set(b"Td.") & set(tied[0].tolist())
    for name, own in results.items():
        with engine_of(project, {"run.engine": name}) as (engine, store, batch):
            weights, bias = (each.view(store.values) for each in store.tensors if each.name.startswith("head.linear"))
            weights[tied], bias[tied] = weights[tied[:, :1]], bias[tied[:, :1]]
            for is_valid in (True, False):
                own.append(train(engine, store, batch))
                assert name == "generic" or engine._foldings["head"].is_valid == is_valid
                weights[tied[1, -1], -1] += 1
    for (score, gradients), (expected_score, expected) in zip(results["fused"], results["generic"], strict=True):
        assert score.loss == pytest.approx(expected_score.loss, rel=1e-5)
        assert_same_gradients(store, gradients, expected)


@pytest.mark.parametrize("precision", ["auto", "fp32", "int16", "bf16"])
@pytest.mark.slow
def test_resuming_is_exact_in_each_precision(project, precision):
    summary = project.run({"run.precision": precision}, project.folder / "whole")
    assert summary["precision"] == {"auto": "int8" if HAS_INTEGER_GEMM else "fp32"}.get(precision, precision)
    interrupt(project, 5, {"run.precision": precision})
    project.run({"run.precision": precision})
    assert outcome(project.out) == outcome(project.folder / "whole")
