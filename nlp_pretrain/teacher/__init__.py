"""A transformer reads the corpus once, and leaves a target for each token in the cache.

Only `loading`, `precision` and `encoder` import torch or transformers.
"""
