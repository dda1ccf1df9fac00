"""torch's AdamW, with the settings and schedules of the config's Thinc optimizer, and with loss scaling for fp16."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from thinc.api import Optimizer

from ..errors import ConfigError
from .base import GradNorm, StateDict
from .registered import AdamW

# The names in a state dict, and torch's.
_SLOTS = {"mom1": "exp_avg", "mom2": "exp_avg_sq", "updates": "step"}
_LOSS_SCALE_KEY = "loss_scale"
_INITIAL_SCALE = 2.0**14
# The scale doubles after this many steps with no overflow.
_GROWTH_INTERVAL = 1000


def check_optimizer(optimizer: Optimizer) -> None:
    if type(optimizer) is not AdamW or optimizer.averages is not None:
        raise ConfigError(
            'A transformer\'s pretraining.optimizer must be "nlp_pretrain.AdamW.v1", with use_averages = false.'
        )


class TorchAdam:
    def __init__(
        self,
        settings: Any,
        parameters: Mapping[str, torch.Tensor],
        max_norm: float | None,
        *,
        scales_loss: bool,
        rate_factors: Mapping[str, float] | None = None,
    ) -> None:
        """`settings` is our Thinc `AdamW`. Without a `max_norm`, its `grad_clip` limits the whole gradient's norm.

        `rate_factors` multiply the rates of the parameters that they name.
        """
        self._settings = settings
        self._parameters = parameters
        self._max_norm = max_norm
        self._scales_loss = scales_loss
        # What the loss is multiplied by, so that small gradients don't vanish in fp16.
        self.loss_scale = _INITIAL_SCALE if scales_loss else 1.0
        self._good_steps = 0
        groups: dict[tuple[float, float], list[torch.Tensor]] = {}
        for name, parameter in parameters.items():
            rate, decay = settings.factors("E" if "embed" in name else "W", parameter.ndim)
            groups.setdefault((rate * (rate_factors or {}).get(name, 1.0), decay), []).append(parameter)
        self._optimizer = torch.optim.AdamW(
            [{"params": each, "factors": key} for key, each in groups.items()], fused=True
        )

    def step(self) -> GradNorm:
        """Apply the gradients, clear them, and return their norm. If that is not finite, apply nothing."""
        settings = self._settings
        gradients = [each.grad for each in self._parameters.values() if each.grad is not None]
        scale = self.loss_scale
        norm = float(torch.nn.utils.get_total_norm(gradients)) / scale
        if not math.isfinite(norm):
            self.zero_grad()
            self._good_steps = 0
            self.loss_scale = max(1.0, scale / 2)
            # An overflow is how the scale is found, and no sign that the run diverges.
            return 0.0 if scale > 1 else None
        max_norm = self._max_norm or settings.grad_clip or math.inf
        if (factor := min(1.0, max_norm / max(norm, 1e-30)) / scale) != 1:
            for gradient in gradients:
                gradient.mul_(factor)
        for group in self._optimizer.param_groups:
            rate_factor, decay_factor = group["factors"]
            group.update(lr=settings.learn_rate * rate_factor, weight_decay=settings.L2 * decay_factor)
            group.update(betas=(settings.b1, settings.b2), eps=settings.eps)
        self._optimizer.step()
        self.zero_grad()
        self._good_steps += 1
        if self._scales_loss and self._good_steps % _GROWTH_INTERVAL == 0:
            self.loss_scale *= 2
        return norm

    def zero_grad(self) -> None:
        self._optimizer.zero_grad()

    def state_dict(self) -> StateDict:
        arrays = {_LOSS_SCALE_KEY: np.array([self.loss_scale, self._good_steps])}
        for name, parameter in self._parameters.items():
            arrays[f"values/{name}"] = parameter.detach().cpu().numpy()
            if state := self._optimizer.state.get(parameter):
                arrays |= {f"{slot}/{name}": state[key].cpu().numpy() for slot, key in _SLOTS.items()}
        return arrays

    def state_dict_bytes(self) -> int:
        """The values, and Adam's two moments."""
        return 3 * sum(each.nbytes for each in self._parameters.values())

    def load_state_dict(self, arrays: StateDict, *, with_optimizer: bool = True) -> None:
        self._optimizer.state.clear()
        for name, parameter in self._parameters.items():
            parameter.detach().copy_(torch.from_numpy(arrays[f"values/{name}"]))
            if with_optimizer and f"updates/{name}" in arrays:
                self._optimizer.state[parameter] = {
                    key: torch.tensor(arrays[f"{slot}/{name}"], device=parameter.device) for slot, key in _SLOTS.items()
                }
        if with_optimizer:
            scale, good_steps = arrays[_LOSS_SCALE_KEY].tolist()
            self.loss_scale, self._good_steps = scale if self._scales_loss else 1.0, int(good_steps)
