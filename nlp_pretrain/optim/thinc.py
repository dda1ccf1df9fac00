"""Any Thinc optimizer, called as spaCy calls it. It runs none of our kernels."""

from collections.abc import Mapping
from typing import cast

from thinc.types import FloatsXd

from ..engines.parameters import Tensor
from ..jit.arrays import Floats
from .base import SLOTS, FlatOptimizer, GradNorm


class ThincOptimizer(FlatOptimizer):
    """Calls the optimizer itself, tensor by tensor."""

    def step(self) -> GradNorm:
        parameters = self.parameters
        is_finite = parameters.ops.xp.isfinite
        norm = parameters.ops.xp.linalg.norm(parameters.gradients)
        if parameters.device:
            parameters.device.update_loss_scale(norm)
        if not is_finite(norm):
            self.zero_grad()
            return None
        if (clip := self._global_clip(float(norm))) < 1:
            parameters.gradients *= clip
        for tensor in parameters.tensors:
            if parameters.reached[tensor.index]:
                values = tensor.view(parameters.values)
                gradient = tensor.view(parameters.gradients)
                values[...], _ = self.optimizer(_key(tensor), cast(FloatsXd, values), cast(FloatsXd, gradient))
        parameters.gradients.fill(0)
        parameters.update_host_layers()

        def update_if_finite(key: tuple[int, str], weights: FloatsXd, gradient: FloatsXd) -> tuple[FloatsXd, FloatsXd]:
            return self.optimizer(key, weights, gradient) if is_finite(gradient).all() else (weights, gradient)

        for shim in parameters.shims:
            shim.finish_update(update_if_finite)
        return float(norm)

    def _get_state(self, tensor: Tensor) -> tuple[int, dict[str, Floats]]:
        key = _key(tensor)
        stores = {slot: getattr(self.optimizer, slot, None) or {} for slot in SLOTS}
        slots = {slot: store[key] for slot, store in stores.items() if key in store}
        return getattr(self.optimizer, "nr_update", {}).get(key, 0), slots

    def _set_state(self, tensor: Tensor, n_updates: int, slots: Mapping[str, Floats]) -> None:
        self.optimizer.nr_update[_key(tensor)] = n_updates
        for slot in SLOTS:
            if (store := getattr(self.optimizer, slot, None)) is not None:
                store.pop(_key(tensor), None)
                if slot in slots:
                    # Thinc keeps its moments flat, and changes them in place.
                    shape = tensor.shape if slot == "averages" else -1
                    store[_key(tensor)] = self.parameters.ops.asarray(slots[slot].reshape(shape).copy())


def _key(tensor: Tensor) -> tuple[int, str]:
    """Thinc's own key, since a user's optimizer may look at it. It is never saved."""
    return tensor.node.id, tensor.key
