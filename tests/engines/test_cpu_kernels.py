"""The CPU's lower precisions, its larger shapes, its shortcuts, and processors other than this one."""

import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu import dense
from nlp_pretrain.engines.fused.cpu.product import PANEL, RUN
from nlp_pretrain.engines.fused.cpu.stage import BLOCK, GROUP, Source, Stage
from nlp_pretrain.engines.fused.cpu.terms import HAS_INTEGER_PRODUCTS
from nlp_pretrain.engines.fused.cpu.weights import add_weight_gradients, pack
from nlp_pretrain.jit.calls import Task
from nlp_pretrain.jit.target import LANES

from ..support import ENCODE, OBJECTIVE, interrupt, json_lines, make_texts, outcome, read_json_lines
from .networks import assert_same_gradients, cases, engine_of, project_of, train

# Wider than a sum of integers may be long, and with several blocks and groups.
WIDE = {f"{ENCODE}.width": 140, f"{ENCODE}.maxout_pieces": 3, f"{OBJECTIVE}.hidden_size": 400}
TOLERANCES = {"fp32": 1e-6, "int16": 1.5e-3, "bf16": 3e-3, "int8": 0.08}


def linear_stage(weights, inputs, d_outputs, precision, seed=0):
    """The outputs, and the gradients of the inputs and of the weights."""
    (n_outputs, n_inputs), rows = weights.shape, np.array([len(inputs), *range(len(inputs))])
    source = Source(weights, np.zeros_like(weights), 1, np.arange(n_outputs + 1), np.arange(n_outputs))
    stage, no_bias = Stage(source, False, PANEL, precision, 1), np.zeros((0, 0), "f")
    outputs, d_inputs, scratch = np.empty_like(d_outputs), np.zeros_like(inputs), stage.new_scratch(np.array([seed]))
    kept, sums = stage.new_kept(0, len(inputs)), np.empty((1, 1, GROUP, n_inputs), "f")
    common = rows, stage.packed, kept, scratch, no_bias
    passes = [dense.linear(inputs, *common, outputs), dense.backprop_linear(d_outputs, *common, d_inputs)]
    collecting = [add_weight_gradients(stage.register, kept, group, sums, source) for group in range(stage.n_groups)]
    Task([pack(source, stage.packed, scratch), *passes, *collecting]).run()
    return outputs, d_inputs, source.gradients


@pytest.mark.parametrize(("precision", "tolerance"), TOLERANCES.items())
@given(st.integers(1, 230), st.sampled_from([32, 96, 800]), st.sampled_from([32, 416]), st.sampled_from([1e-7, 1, 1e6]))
def test_the_three_products_at_any_magnitude(precision, tolerance, n_rows, n_inputs, n_outputs, size):
    shapes = (n_outputs, n_inputs), (n_rows, n_inputs), (n_rows, n_outputs)
    weights, inputs, d_outputs = ((size * np.random.default_rng(0).normal(size=each)).astype("f") for each in shapes)
    expected = inputs @ weights.T.astype(float), d_outputs @ weights.astype(float), d_outputs.T @ inputs.astype(float)
    for actual, exact in zip(linear_stage(weights, inputs, d_outputs, precision), expected, strict=True):
        assert np.linalg.norm(actual - exact) < tolerance * np.linalg.norm(exact)


def test_integer_sums_do_not_overflow_when_every_term_is_the_largest():
    ones = np.ones((2 * RUN, 2 * RUN), "f")
    for result in linear_stage(ones, ones, ones, "int16"):
        np.testing.assert_allclose(result, 2 * RUN, rtol=1e-3)


@given(st.integers(0, 2**32), st.sampled_from([32, 96, 416, 800]), st.sampled_from([1, 2, 4, 32]), st.floats(0.01, 1))
def test_sums_of_bytes_do_not_overflow_when_every_term_agrees(seed, size, period, density):
    """Each operand's rows and columns are one pattern, which may lie all in one half of the sums."""
    random = np.random.default_rng(seed)
    pattern = random.choice([-1, 1], size) * (random.random(size) < density) * (np.arange(size) % period < 2)
    pattern[0] = 1
    matrix = np.outer(pattern, pattern).astype("f")
    exact = matrix @ matrix
    for result in linear_stage(matrix, matrix, matrix, "int8"):
        assert np.abs(result - exact).max() < 0.15 * exact.max()


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_a_small_row_beside_large_ones_keeps_its_precision(precision):
    weights, inputs, d_outputs = np.random.default_rng(0).normal(size=(3, 96, 96)).astype("f")
    inputs[5] *= 1e-4
    d_outputs[5] *= 1e-4
    found = linear_stage(weights, inputs, d_outputs, precision)
    for actual, exact in zip(found, (inputs @ weights.T, d_outputs @ weights), strict=False):
        assert np.linalg.norm(actual[5] - exact[5]) < TOLERANCES[precision] * np.linalg.norm(exact[5])


@pytest.mark.parametrize("precision", ["int16", "int8", "bf16"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_shows_in_both_of_its_products(precision, value, operand):
    operands = [np.ones((32, 32), "f") for _ in range(3)]
    operands[operand][5, 7] = value
    is_finite = [np.isfinite(result).all() for result in linear_stage(*operands, precision)]
    assert is_finite == [index == 2 - operand for index in range(3)]


@pytest.mark.parametrize(("precision", "size"), [("int16", 1e-4), ("int8", 1e-3)])
def test_gradients_below_half_a_step_are_kept_on_average_in_each_column(precision, size):
    d_outputs = np.full((8, 320), size, "f")
    d_outputs[:, 0] = -1
    ones = np.ones((320, 32), "f")
    steps = [linear_stage(ones, ones[:8], d_outputs, precision, 37 * seed)[2] for seed in range(400)]
    assert np.mean(steps, axis=(0, 2))[1:] == pytest.approx(np.full(319, 8 * size), rel=0.3)


@pytest.mark.parametrize(
    ("precision", "loss_error", "error"), [("int16", 0.002, 0.01), ("bf16", 0.01, 0.06), ("int8", 0.04, 0.3)]
)
@settings(max_examples=12, phases=[Phase.generate])
@given(case=cases(), threads=st.integers(1, 3))
def test_fewer_bits_give_nearly_fp32s_gradients(vectors, precision, loss_error, error, case, threads):
    # Rounding is noise, which the loss of just one or two tokens would not average out.
    case = [*case[0], " ".join(make_texts(70))], *case[1:]
    with project_of(case, vectors) as (project, overrides):
        overrides, results = overrides | {f"{ENCODE}.width": 20, "pretraining.dropout": 0.2}, []
        for each in ("fp32", precision):
            with engine_of(project, overrides | {"run.precision": each}, threads) as built:
                # So that rounding can't change a winner, which would change the gradient by a leap.
                for bias in (block.maxout.get_param("b") for block in built[0]._net.blocks):
                    bias[np.arange(len(bias)), np.arange(len(bias)) % bias.shape[1]] += 50
                results.append(train(*built))
    (expected_score, expected), (score, gradients) = results
    assert score.loss == pytest.approx(expected_score.loss, rel=loss_error)
    assert np.linalg.norm(gradients - expected) <= error * np.linalg.norm(expected)


@pytest.mark.parametrize("window", [1, 2])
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
def test_a_batch_gives_the_same_bits_whatever_ran_before_it(project, precision):
    """Buffers are used again, and grow when they must."""
    results = []
    for sizes in ([], [30, 2000, 7, 400], [901, 2]):
        with engine_of(project, WIDE | {"run.precision": precision, "pretraining.dropout": 0.2}, 3) as built:
            engine, store, batch = built
            for size in sizes:
                engine.train(replace(batch, key=size).start(size), np.nan if size % 2 else 1e6)
                engine.evaluate(batch.start(size + 50))
            score, gradients = train(engine, store, batch.start(703))
            results.append((score, gradients.tobytes()))
    assert results[0] == results[1] == results[2]


def half_norms(panels, n_terms):
    """From (..., panel, word, the columns' bytes): for each run, the largest norm of what goes into half a sum."""
    values = panels.astype(float) - 128 * (panels.dtype == np.uint8)
    squares = (values[..., : -(-n_terms // 4), :] ** 2).reshape(*panels.shape[:-2], -1, panels.shape[-1] // 2, 2)
    runs = np.add.reduceat(squares.sum(axis=-1), np.arange(0, squares.shape[-3], RUN // 4), axis=-2)
    return np.sqrt(runs.max())


def test_in_a_network_no_half_of_a_sum_of_bytes_has_room_to_overflow(project):
    """From the operands themselves, since not every processor sums in halves."""
    with engine_of(project, WIDE | {"run.precision": "int8", "run.mask_rate": 0.6}, threads=1) as built:
        stages, bounds = built[0]._stages, []
        for stage in stages.matrices.values():
            stage.register[:, 0] = 0
        train(*built)
    for (key, _), kept in stages._kept.items():
        stage, n_tiles = stages.matrices[key], kept.entry[0]
        for block, part in np.ndindex(-(-n_tiles // BLOCK), stage.shape[0]):
            count = min(BLOCK, n_tiles - block * BLOCK)
            rows = kept.rows[block, part, :count].reshape(count, -1, 4)
            bounds.append(half_norms(rows, stage.shape[1]) * half_norms(stage.packed.forward[part], stage.shape[1]))
            bounds.append(half_norms(kept.gradients[block, part], count) * half_norms(kept.inputs[block, part], count))
    assert 0.9 * 2**15 < max(bounds) < 2**15


def test_padding_does_not_crowd_out_the_other_rows_while_the_bias_is_zero(project):
    results = []
    for precision in ("fp32", "int16"):
        overrides = {f"{ENCODE}.depth": 4, f"{ENCODE}.maxout_pieces": 1, "run.precision": precision}
        with engine_of(project, overrides) as (engine, store, batch):
            first = engine._net.layers[0].maxout
            first.get_param("b").fill(0)
            results.append(store.find(first, "W").of(train(engine, store, batch)[1]))
    assert np.linalg.norm(results[1] - results[0]) < 0.03 * np.linalg.norm(results[0])


@pytest.mark.parametrize("window", [1, 2])
def test_a_wide_network_equals_the_generic_one_on_many_threads(project, window):
    overrides = WIDE | {f"{ENCODE}.window_size": window, f"{ENCODE}.maxout_pieces": 1, "run.mask_rate": 0.6}
    with engine_of(project, overrides | {"run.engine": "generic"}) as built:
        _, expected = train(*built)
    for threads in (1, 64):
        with engine_of(project, overrides, threads) as (engine, store, batch):
            assert_same_gradients(store, train(engine, store, batch)[1], expected)


def test_classes_that_never_occur_are_folded_while_their_weights_are_equal(project):
    with engine_of(project, {}) as (engine, _, _):
        twins, results = engine._folding.twins, {"generic": [], "fused": []}
    assert twins.shape[1] > 200 and not set(b"Td.") & set(twins[0].tolist())
    for name, own in results.items():
        with engine_of(project, {"run.engine": name}) as (engine, store, batch):
            weights, bias = (each.of(store.values) for each in store.tensors if each.name.startswith("head.linear"))
            weights[twins], bias[twins] = weights[twins[:, :1]], bias[twins[:, :1]]
            for holds in (True, False):
                own.append(train(engine, store, batch))
                assert name == "generic" or engine._folding.holds == holds
                weights[twins[1, -1], -1] += 1
    for (score, gradients), (expected_score, expected) in zip(results["fused"], results["generic"], strict=True):
        assert score.loss == pytest.approx(expected_score.loss, rel=1e-5)
        assert_same_gradients(store, gradients, expected)


@pytest.mark.parametrize("precision", ["auto", "fp32", "int16", "bf16"])
def test_resuming_is_exact_in_each_precision(project, precision):
    summary = project.run({"run.precision": precision}, project.folder / "whole")
    assert summary["precision"] == {"auto": "int8" if HAS_INTEGER_PRODUCTS else "fp32"}.get(precision, precision)
    interrupt(project, 5, {"run.precision": precision})
    project.run({"run.precision": precision})
    assert outcome(project.out) == outcome(project.folder / "whole")


COMPILE_ONLY = """
import numba
from nlp_pretrain.engines.fused.cpu.panels import finish_panels
from nlp_pretrain.engines.fused.cpu.product import multiply
for first, second in [("f4", "f4"), ("i2", "i2"), ("u2", "u2"), ("u1", "i1")]:
    signature = f"void({first}[:, ::1], f4[::1], i8, {second}[:, :, ::1], f4[:, ::1])"
    built = numba.njit(signature)(lambda a, steps, n, b, out: multiply(a, steps, n, n, b, steps[0], out))
    print(built.inspect_asm(built.signatures[0]))
numba.njit("f4(i1[:, :, ::1], i8)")(lambda panels, n_terms: finish_panels(panels, n_terms))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="compiles for x86")
@pytest.mark.parametrize(
    ("name", "more", "expected"),
    [
        ("skylake-avx512", "", {"vpmaddwd", "vpmaddubsw"}),
        ("sapphirerapids", ",+avx512vnni,+avx512bf16", {"vpdpwssd", "vpdpbusd", "vdpbf16ps"}),
    ],
)
def test_the_products_compile_to_each_avx512_processors_own_instructions(name, more, expected):
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": f"+64bit,+avx2,+fma,+avx512f,+avx512bw{more}"}
    assembly = subprocess.check_output([sys.executable, "-c", COMPILE_ONLY], env=os.environ | target, encoding="utf-8")
    assert set(re.findall(r"(vpmadd\w+|vp?dp\w+)\s.*zmm", assembly)) == expected


@pytest.mark.parametrize("processor", ["with no extensions", "with other vectors"])
def test_another_processor_learns_the_same(project, tmp_path, processor):
    """The first takes the path that Arm does. The second has AVX-512's tiles or, on such a machine, AVX2's."""
    project.write("corpus.jsonl", json_lines(make_texts(200)))
    overrides = {f"{ENCODE}.width": 40, "pretraining.max_epochs": 1}
    project.run(overrides | {"run.precision": "fp32"}, tmp_path / "here")
    environment, start = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, ""
    if processor == "with no extensions":
        environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    else:
        start = f"from nlp_pretrain.jit import target; target.LANES = {8 if LANES == 16 else 16}; "
        overrides |= {"run.precision": "int8"}
    words = project.command(*(f"--{name}={json.dumps(value)}" for name, value in overrides.items()))[3:]
    command = [sys.executable, "-c", f"{start}from nlp_pretrain.cli import main; main()", *words]
    assert "Compiling for this processor" in subprocess.check_output(command, env=environment, encoding="utf-8")
    assert json.loads((project.out / "summary.json").read_text())["precision"] == overrides.get("run.precision", "fp32")
    (expected,), (actual,) = read_json_lines(tmp_path / "here" / "log.jsonl"), project.log
    assert actual["valid_loss"] == pytest.approx(expected["valid_loss"], rel=1e-3 if start else 1e-5)
