"""The fused engine on CPUs. Rows of activations are padded with zeros to a multiple of `gemm.microkernel.PANEL`.

engine    a step, on all threads
check     the kernels' self-check against the generic engine
example   the small synthetic problem that it uses
layers/   an op for each layer spec, with its forward and backward kernels
folding   one output for all the classes that never occur
losses    the objectives' losses
exp       the exponential of a vector
shards    dividing a batch, and each shard's receptive field and recorded calls
packer    the packed copies of all the parameters, and the tasks that make their gradients
rows      dropout, and other element-wise kernels
components/  training a pipeline's components
inference/   running a trained pipeline's layers
gemm/     the matrix products
"""
