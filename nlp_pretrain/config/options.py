"""A run's arguments and options, from the command line or from `pretrain`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..utils import clock
from .functions import import_code
from .load import ConfigSource, Settings, load_settings


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Only `run.py` reads these. It gives each part of the run what that part needs."""

    config: ConfigSource
    output_dir: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)
    code_paths: Sequence[Path] = ()
    # -1 is the CPU. With None, one worker uses the CPU, and several take a GPU each if there are enough.
    gpu_id: int | None = None
    resume_path: Path | None = None
    epoch_resume: int | None = None
    skip_last: bool = False
    overwrite: bool = False
    # When a time budget starts to count.
    started_at: float = field(default_factory=clock.now)

    def __post_init__(self) -> None:
        if self.gpu_id is not None and self.gpu_id < -1:
            raise ConfigError(f"--gpu-id {self.gpu_id}: it must be -1, for the CPU, or a GPU's number.")
        if self.epoch_resume is not None and self.epoch_resume < 0:
            raise ConfigError(f"--epoch-resume {self.epoch_resume}: it must be 0 or more.")

    def import_code(self) -> None:
        for path in self.code_paths:
            import_code(path)

    def load_settings(self) -> Settings:
        self.import_code()
        return load_settings(self.config, self.overrides)
