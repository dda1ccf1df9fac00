import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from nlp_pretrain.jit import parallel
from nlp_pretrain.jit.compiling import kernel

@kernel
def add(values):
    values[0] += 1

@kernel
def double(values):
    values[0] *= 2

parallel.available_cpus = lambda: 2
values = np.ones(1)
with parallel.compiling_together():
    for each in (add, double, add):
        parallel.call_or_defer(each, values if each is double else np.ones(1))
    print(values[0])
print(values[0] > 1, add.awaits_cache(), double.awaits_cache())
"""


@pytest.mark.slow
def test_calls_are_deferred_only_while_their_kernels_are_not_in_the_cache(tmp_path):
    (tmp_path / "kernels.py").write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    outputs = [subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment) for _ in range(2)]
    assert [each.decode().split() for each in outputs] == [
        [start, "True", "False", "False"] for start in ("1.0", "2.0")
    ]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
