"""The three matrix products of a dense layer, in fp32, bf16, int16 or int8.

    forward             Y  = X @ W.T
    input gradient      dX = dY @ W
    weight gradient     dW = dY.T @ X

Each is a gemm C = A @ B with inner dimension K. Only its operands are quantized: results are fp32.

arithmetic   the multiply-add instructions of each precision
microkernel  one register tile of C, and the loops over those tiles
prefetch     memory to fetch while the microkernel runs
packing      laying out B in panels
quantize     choosing scales, and rounding operands
winograd     the transforms of Winograd's convolution
matrix       the buffers of one weight matrix
sampling     leaving tiles with small gradients out of the backward pass
activations  Y and dX, for a chunk of rows
weights      packing W, and dW
"""
