"""Batch in, loss and gradients out. An engine owns no optimizer, no files and no random state."""
