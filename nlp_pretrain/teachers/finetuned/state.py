"""The saved state of an unfinished fine-tuning."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...utils.files import replacing, writing

_NAME = "finetuning.npz"
_OPTIMIZER_SLOTS = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Position:
    step: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class StateFile:
    """NumPy's archive has no pickle, is written without a copy in memory, and has a checksum for each array."""

    folder: Path
    # A digest of all that the training depends on.
    identity: str
    parameters: dict[str, torch.nn.Parameter]
    optimizer: torch.optim.Optimizer

    def save(self, position: Position) -> None:
        arrays: dict[str, Any] = {"identity": self.identity, "step": position.step, "seconds": position.seconds}
        for name, parameter in self.parameters.items():
            for slot, tensor in {"value": parameter, **self.optimizer.state.get(parameter, {})}.items():
                arrays[f"{slot}/{name}"] = tensor.detach().cpu().numpy()
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / _NAME) as file:
            np.savez(file, **arrays)

    def restore(self) -> Position:
        """Load the parameters and the optimizer. If the file is absent, damaged or another's, change nothing."""
        try:
            with (self.folder / _NAME).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                if archive["identity"] != self.identity:
                    return Position()
                position = Position(int(archive["step"]), float(archive["seconds"]))
                saved = {name: _read_slots(archive, name) for name in self.parameters}
        except (OSError, EOFError, KeyError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile):
            return Position()
        for name, parameter in self.parameters.items():
            parameter.detach().copy_(saved[name].pop("value"))
            self.optimizer.state[parameter] = {slot: each.to(parameter.device) for slot, each in saved[name].items()}
        return position

    def remove(self) -> None:
        with writing(self.folder / _NAME):
            # A kill during a save leaves a temporary file beside it.
            for path in self.folder.glob(f"*{_NAME}*"):
                path.unlink()


def _read_slots(archive: Any, name: str) -> dict[str, Tensor]:
    # The optimizer has no state for a parameter that has had no gradient yet.
    slots = ("value", *_OPTIMIZER_SLOTS) if f"step/{name}" in archive else ("value",)
    return {slot: torch.from_numpy(archive[f"{slot}/{name}"]) for slot in slots}
