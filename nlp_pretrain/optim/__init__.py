"""Optimizers over the flat parameter store, and schedules.

build                choosing the implementation
base                 `FlatOptimizer`, and its state dict
thinc                any Thinc optimizer, tensor by tensor
adam                 the formula and state of our fused Adam
cpu_adam, cuda_adam  its kernels on each device
check                comparing those with Thinc's Adam
registered           our AdamW and SGD, as Thinc optimizers
schedules            learning rate schedules that follow the run's progress
"""
