"""Tools for writing CPU kernels with Numba, and for running them on several threads.

internals    every import of Numba and llvmlite
compiling    the `kernel` and `inlined` decorators
pipelines    which of LLVM's passes run on them
cache        compiled kernels on disk
parallel     compiling several at once
target       the features of the processor that is compiled for
intrinsics   defining kernel functions by emitting LLVM IR
simd         SIMD vectors as values
memory       loading and storing vectors
calls        kernel calls that are recorded once, and replayed without Python
work_queue   a lock-free queue of tasks
thread_pool  the threads that take those tasks
arrays       array types, padding and alignment

Only `thread_pool` and `arrays` can be imported without importing Numba.
"""
