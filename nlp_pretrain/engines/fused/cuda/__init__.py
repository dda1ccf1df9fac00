"""The fused engine on an NVIDIA GPU.

engine       a step, split into as many shards as memory requires
check        comparing the engine with the generic one before a run
components/  training a pipeline's components
layers       an op for each layer spec
ops          the building blocks that those share, and the parameters' gradients
losses       each objective's loss
shards       laying out some of a batch's rows
tokens       the corpus on the GPU, and a batch's masked tokens
device       all that we ask of CuPy: compiling, launching, cuBLAS and copies
kernels/     the CUDA source
"""
