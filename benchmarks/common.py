"""What the benchmarks share."""

import gzip
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from nlp_pretrain.utils.processes import available_cpus

# These pin OpenBLAS to a kernel that may be slower than its own choice. Every program runs without them.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
} | {"PYTHONUNBUFFERED": "1"}

_BLAS_PROBE = """
import numpy, threadpoolctl
print(*(f"{b['internal_api']} {b['version']}, kernel {b.get('architecture')}" for b in threadpoolctl.threadpool_info()))
"""
_GPU_PROBE = """
import sys, cupy
print(cupy.cuda.runtime.getDeviceProperties(int(sys.argv[1]))["name"].decode(), "with CuPy", cupy.__version__)
"""


def print_machine(gpu_id: int = -1) -> None:
    if gpu_id >= 0:
        subprocess.run([sys.executable, "-c", _GPU_PROBE, str(gpu_id)], check=True)
    blas = subprocess.check_output([sys.executable, "-c", _BLAS_PROBE], env=ENVIRONMENT, text=True).strip()
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    cpu = names[0].partition(": ")[2] if names else platform.processor()
    packages = ", ".join(f"{name} {version(name)}" for name in ("nlp-pretrain", "spacy", "thinc", "numba"))
    print(f"{cpu}, {available_cpus()} CPUs; BLAS: {blas}\nPython {platform.python_version()}, {packages}\n", flush=True)


def read_lines(corpus: Path) -> list[bytes]:
    with gzip.open(corpus) if corpus.suffix == ".gz" else corpus.open("rb") as file:
        return file.readlines()


def our_command(config: Path, output: Path, corpus: Path, cache: Path, *options: object) -> list[str]:
    words = [config, output, "--overwrite", "--paths.raw_text", corpus, "--run.cache_dir", cache, *options]
    return [sys.executable, "-m", "nlp_pretrain", *map(str, words)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(cells)} |", flush=True)
