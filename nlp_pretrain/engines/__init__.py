"""Computing a batch's loss and gradients. An engine owns no optimizer, no files and no random state.

build           choosing the engine, and falling back to the generic one
base            the `Engine` protocol
network         what an engine runs: an encoder and named heads
generic         the engine for any Thinc model
pipeline        choosing and running the pipeline components that are fused
inference/      a trained pipeline's components on the fused engine
fused/          the engine with our own kernels
parameters      the flat parameter store, which optimizers share
device          choosing the CPU or a GPU for Thinc
corrections     fixes for the gradients of two of spaCy's layers
forward         finding a Thinc layer's forward function
"""
