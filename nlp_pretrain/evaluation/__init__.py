"""Judging weights: whether they fit a config, and whether they help it."""
