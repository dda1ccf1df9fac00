"""A request for a run: the command's arguments and options."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.functions import import_code
from ..config.load import ConfigSource, Settings, load_settings
from ..config.schema import RUN_BUDGETS
from ..errors import ConfigError
from ..notices import Caution, Emit
from .state import Origin


@dataclass(frozen=True)
class Job:
    config: ConfigSource
    output_dir: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)
    code_paths: Sequence[Path] = ()
    gpu_id: int = -1
    resume_path: Path | None = None
    epoch_resume: int | None = None
    skip_last: bool = False
    overwrite: bool = False
    # Whether no device was named, so that several workers take a GPU each where there are enough.
    may_take_gpus: bool = False
    # When a time budget starts to count.
    began: float = field(default_factory=lambda: time.perf_counter())

    def __post_init__(self) -> None:
        if self.gpu_id < -1:
            raise ConfigError(f"--gpu-id {self.gpu_id}: it must be -1, for the CPU, or a GPU's number.")
        if self.epoch_resume is not None and self.epoch_resume < 0:
            raise ConfigError(f"--epoch-resume {self.epoch_resume}: it must be 0 or more.")

    def import_code(self) -> None:
        for path in self.code_paths:
            import_code(path)

    def load(self) -> Settings:
        self.import_code()
        return load_settings(self.config, self.overrides)

    def origin(self, settings: Settings, emit: Emit) -> Origin:
        budgets = str([settings.pretraining.max_epochs, *(getattr(settings.run, name) for name in RUN_BUDGETS)])
        if (path := self.resume_path) is None:
            if self.epoch_resume is not None:
                emit(Caution("--epoch-resume has no effect without --resume-path."))
            return Origin(self.overwrite, budgets=budgets)
        # A file's name is kept, even that of a link, since it may tell the epoch.
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        return Origin(self.overwrite, str(path), self.epoch_resume, budgets)
