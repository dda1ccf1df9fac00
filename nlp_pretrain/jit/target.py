"""The processor that Numba compiles for. Emitting an instruction that it lacks would abort the compiler."""

from .internals import cpu_target

# The triple, the processor's name and its features. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override the host's.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(name[1:] for name in TARGET[2].split(",") if name.startswith("+"))
_IS_ARM = TARGET[0].startswith(("aarch64", "arm64"))

# The floats in a vector. Arm has twice as many registers as AVX2, of half the size, so there a vector takes two.
LANES = 16 if "avx512bw" in FEATURES else 8 if "avx2" in FEATURES or _IS_ARM else 4
