"""The student's batches and their gradients.

sampler   which texts make each batch
backward  a batch's gradients, from the fused engine and from spaCy
anchor    decay towards a trained pipeline's weights
fused     what the fused engine trains, and its texts as columns
update    the components' own `update`
"""
