"""The fast engine for spaCy's hash embeddings and maxout CNN.

recognise  which Thinc models it can run, and their parts
features   each word's rows in the embedding tables
dropout    a batch's keys and masks
network    the forward and backward pass over one shard, in terms of a table of ops
buffers    the arrays that ops work in
cpu, cuda  that table for each device, and the engine that feeds it
"""
