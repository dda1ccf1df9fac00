"""The fused engine on an NVIDIA GPU.

card     all that we ask of CuPy: compiling, launching, cuBLAS and copies
kernels  the CUDA source
tokens   the corpus on the card, and a batch's masked tokens
shards   laying some of a batch's rows out for the network
ops      the network's table of ops
losses   each objective's loss
engine   a step, in as many parts as memory calls for
check    holding the engine to the generic one before a run
"""
