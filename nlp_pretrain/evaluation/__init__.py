"""Evaluating a run: whether its weights load into a config's pipeline, and whether it beats the alternatives."""
