"""The engine with our own kernels, for the stock layers that `specs` lists.

specs      each kind of layer: how to match it in a Thinc model, and its receptive field
matching   helpers for that
network    the forward and backward pass through the encoder and the heads, over a device's ops
features   each word's rows in the embedding tables
dropout    a batch's dropout keys and masks
buffers    reusable arrays
check      comparing a fused engine with the generic one
components the pipeline components that it can train, and their targets
cpu, cuda  each device's engine, and in its `layers` an op for each spec

To add a layer, write its spec in `specs`, and its op in each device's `layers`.
"""
