"""Several workers on `torch.distributed`: starting them, their exchanges, and noticing when one fails."""
