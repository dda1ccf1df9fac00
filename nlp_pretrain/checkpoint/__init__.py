"""Saving and resuming a run. Start at `manager.py`, which has both from top to bottom."""
