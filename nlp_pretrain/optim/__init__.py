"""Optimizers over the flat parameter store, and schedules. `build.py` chooses the optimizer."""
