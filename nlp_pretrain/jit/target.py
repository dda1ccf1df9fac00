"""What the processor that Numba compiles for can do. An instruction that it lacks would abort the compiler."""

from numba.core.registry import cpu_target

# Numba's own target, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can make less than the host.
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(name[1:] for name in _FEATURES.split(",") if name.startswith("+"))

# The floats in a vector. Arm has twice as many registers of half the size, so there a vector takes two.
LANES = 16 if "avx512bw" in FEATURES else 8 if "avx2" in FEATURES or _TRIPLE.startswith(("aarch64", "arm64")) else 4
