"""The training loop, for any `Task`. Start at `trainer.py`."""
