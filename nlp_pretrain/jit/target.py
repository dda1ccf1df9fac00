"""The processor that Numba compiles for. Emitting an instruction that it lacks would abort the compiler."""

from .internals import cpu_target

# The triple, the processor's name and its features. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override the host's.
_TRIPLE, _NAME, _LLVM_FEATURES = cpu_target.target_context.codegen().magic_tuple()
IS_ARM = _TRIPLE.startswith(("aarch64", "arm64"))
FEATURES = frozenset(name[1:] for name in _LLVM_FEATURES.split(",") if name.startswith("+"))
if IS_ARM:
    # LLVM's list leaves this one out, on Linux and on macOS. NumPy asks the operating system.
    from numpy._core._multiarray_umath import __cpu_features__

    if __cpu_features__["ASIMDDP"]:
        FEATURES |= {"dotprod"}
# All that compiled code depends on.
TARGET = _TRIPLE, _NAME, ",".join(sorted(FEATURES))

# The floats in a vector. Arm has twice as many registers as AVX2, of half the size, so there a vector takes two.
LANES = 16 if "avx512bw" in FEATURES else 8 if "avx2" in FEATURES or IS_ARM else 4
# How many vectors the registers hold.
N_VECTORS = 32 if LANES == 16 else 16
