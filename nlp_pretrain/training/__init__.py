"""The training loop, its state, optimizers, budgets and checkpoints."""
