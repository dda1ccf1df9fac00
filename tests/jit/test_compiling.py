import os
import subprocess
import sys

KERNEL = "from nlp_pretrain.jit.compiling import kernel\nprint(kernel(lambda number: number + 1)(1))"


def test_kernels_compile_again_if_their_cache_is_damaged_or_a_neighbour_changes(tmp_path):
    def run():
        assert subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment).strip() == b"2"
        return sorted(tmp_path.rglob("*.nbc"))

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    (tmp_path / "kernels.py").write_text(KERNEL)
    (cached,) = run()
    cached.write_bytes(b"damaged")
    assert run() == [cached]
    (tmp_path / "helpers.py").write_text("CHANGED = True")
    assert len(run()) == 2


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL)
    # A file in each cache folder's place stops even root.
    blocker = tmp_path / "__pycache__"
    blocker.touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    assert subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment).strip() == b"2"
