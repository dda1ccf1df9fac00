"""Overrides that the trainer's tests share."""

import pytest

OPTIMIZER = "pretraining.optimizer"
RATE = f"{OPTIMIZER}.learn_rate"
WARMUP = {f"{RATE}.@schedules": "nlp_pretrain.WarmupDecay.v1", f"{RATE}.peak": 0.01, f"{RATE}.warmup": 0.25}
PLATEAU = {f"{RATE}.@schedules": "nlp_pretrain.Plateau.v1", f"{RATE}.initial": 0.008, f"{RATE}.min_rate": 0.002}
LONG = {"pretraining.max_epochs": 1000}
engines = pytest.mark.parametrize("engine", ["fused", "generic"])
