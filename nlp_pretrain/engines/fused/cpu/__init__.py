"""The fused engine on CPUs. Activations' rows are padded with zeros to a whole number of panels.

terms       multiplying and adding in each precision
product     the matrix product itself
panels      laying out a product's second operand
winograd    a window of three in five products for three rows, not nine
operands    scaling and narrowing what is multiplied
stage       one weight matrix's packed copies, and what each shard keeps for its gradient
small       biases and gains
stages      all of a network's stages
folding     one output for all the classes that never occur
dense       a linear layer's kernels
maxout      a block's forward kernel; maxout_gradient has the backward one
mixing      the first block's kernels
weights     packing the weights, and summing their gradients over the shards
embedding   the tables' kernels, and the dropout's hash
shards      a shard's cone and distinct inputs
ops         the network's table of ops
passes      one shard's forward pass, loss and backward pass
engine      a step, on all threads
"""
