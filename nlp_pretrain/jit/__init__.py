"""CPU kernels, compiled with Numba.

compiling  the decorators, and the cache on disk
target     what the processor can do
simd       vectors as values
"""
