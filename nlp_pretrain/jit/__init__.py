"""CPU kernels, compiled with Numba, and the threads that run them.

compiling  the decorators, and the cache on disk
target     what the processor can do
simd       vectors as values
memory     loading and storing them
calls      calls that are written down once, and made again and again without Python
tickets    how threads take tasks without the GIL
team       the threads. Only this can be imported without importing Numba.
"""
