"""The fast engine for spaCy's hash embeddings and maxout CNN.

recognise  which Thinc models it can run, and their parts
features   each word's rows in the embedding tables
cone       the rows of each layer that can reach a scored token
network    the forward and backward pass over one shard, in terms of a table of ops
cpu_ops    that table, for CPUs
engine     shards, threads and the sum of their gradients
"""
