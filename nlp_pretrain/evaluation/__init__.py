"""Evaluating pretrained weights: whether they load into a config's pipeline, and whether they improve its scores."""
