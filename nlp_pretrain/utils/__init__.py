"""General utilities, independent of training."""
