"""The CPU kernels' self-check, and falling back when it fails."""

import random
import re

import numpy as np
import pytest

from nlp_pretrain import PretrainError
from nlp_pretrain.engines.device import use_device
from nlp_pretrain.engines.fused.check import Tolerance
from nlp_pretrain.engines.fused.cpu import check, example, losses
from nlp_pretrain.engines.fused.cpu.engine import cpu_precision
from nlp_pretrain.engines.fused.cpu.example import build_example
from nlp_pretrain.engines.fused.cpu.layers import hash_embed, token_head
from nlp_pretrain.engines.fused.cpu.rows import zero_rows
from nlp_pretrain.engines.fused.specs import HashEmbed, MaxoutWindow, TokenHead
from nlp_pretrain.jit import compiling
from nlp_pretrain.jit.calls import recorded

from ...networks import (
    forget_passed_checks,
)

SHORT = {"run.max_steps": 3}


@recorded
def forget_rows(array, rows):
    """In place of `zero_rows`, this leaves the first column as it was."""
    for i in range(rows[0]):
        for j in range(1, array.shape[1]):
            array[i, j] = 0


@recorded
def mistyped(array, rows):
    array[0] = "text"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "fault", "message"),
    [
        (token_head, "zero_rows", forget_rows, "its gradient of tok2vec"),
        (hash_embed, "multiply_rows", lambda array, rows, mask: zero_rows(array, rows), "its (loss|gradient)"),
        (losses, "score_classes", lambda term, *_: zero_rows(term.output.values, term.output.rows), "its loss is"),
        (losses, "score_vectors", lambda term, *_: zero_rows(term.output.values, term.output.rows), "its loss is"),
        (token_head, "zero_rows", mistyped, "Failed in nopython mode"),
    ],
)
def test_kernels_that_are_wrong_are_not_trained_with(project, monkeypatch, module, name, fault, message):
    forget_passed_checks(monkeypatch)
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(PretrainError, match=f"can't be used on this CPU: .*{message}"):
        project.run({"run.engine": "fused"})
    assert not project.out.exists()
    assert project.run(SHORT)["engine"] == "generic"
    assert re.search(f"{message}.*The generic engine, which is slower, runs instead", project.warnings)
    project.run(SHORT | {"run.engine": "generic"}, project.folder / "generic")
    assert project.weights() == (project.folder / "generic" / "model-last.bin").read_bytes()


def test_a_pass_is_remembered_and_changes_nothing(project, monkeypatch):
    checks = []
    monkeypatch.setattr(check, "build_example", lambda *kinds: checks.append(kinds) or build_example(*kinds))
    forget_passed_checks(monkeypatch)
    project.run(SHORT, project.folder / "checked")
    monkeypatch.setattr(compiling, "_passed", set())
    assert project.run(SHORT)["engine"] == "fused"
    assert (len(checks), project.warnings) == (1, "")
    assert project.weights() == (project.folder / "checked" / "model-last.bin").read_bytes()


def test_the_check_leaves_the_global_generators_alone():
    before = random.getstate(), np.random.get_state()
    with use_device(-1, None):
        check.check_on_example(HashEmbed, MaxoutWindow, [TokenHead], cpu_precision("auto"))
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "int8", "int16", "bf16"])
def test_correct_kernels_pass_by_a_factor_of_two_on_other_examples_too(monkeypatch, precision):
    """Other processors round differently, which is like drawing another example."""
    for table in (check._TOLERANCES, check._TOLERANCES_WITH_FIXED_WINNERS):
        monkeypatch.setitem(table, precision, Tolerance(*(each / 2 for each in table[precision])))
    for seed in range(3):
        monkeypatch.setattr(example, "_SEED", seed)
        with use_device(-1, None):
            assert check.check_on_example(HashEmbed, MaxoutWindow, [TokenHead], precision) is None
