"""The fused engine on CPUs. Activations' rows are padded with zeros to a whole number of panels.

product     the matrix product itself, in each precision
winograd    a window of three in five products for three rows, not nine
operands    scaling and narrowing what is multiplied
stage       one weight matrix's packed copies, and what each shard keeps for its gradient
stages      all of a network's stages
folding     one output for all the classes that never occur
dense       a linear layer's kernels
maxout      a block's forward kernel; maxout_gradient has the backward one
mixing      the first block's kernels
weights     packing the weights, and summing their gradients over the shards
embedding   the tables' kernels, and the dropout's hash
shards      a shard's cone and distinct inputs
ops         the network's table of ops
engine      a step, on all threads
"""
