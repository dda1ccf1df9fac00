"""Masked language modelling of a Hugging Face model, on torch. Importing this package imports neither.

batching  from texts to masked sequences, in groups of similar lengths
loading   the model, and which of its layers are trained
engine    the loss and its gradient
"""

from functools import partial

from ...errors import needs_transformers

needs_extra = partial(needs_transformers, "Training a transformer", "transformer")
