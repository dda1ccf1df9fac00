"""Hugging Face models, for teachers and the transformer task: loading, subwords and precision. It needs torch."""
