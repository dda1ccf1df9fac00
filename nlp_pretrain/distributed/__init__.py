"""Data-parallel training on `torch.distributed`: the communicator, launching ranks, and detecting their failures."""
