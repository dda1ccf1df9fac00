"""The Python interface."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .config.load import ConfigSource
from .config.options import RunOptions
from .reporting.log import log_event
from .run import run

PathLike = str | os.PathLike[str]


def pretrain(
    config: ConfigSource,
    output_dir: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    code_paths: PathLike | Sequence[PathLike] = (),
    gpu_id: int | None = None,
    resume_path: PathLike | None = None,
    epoch_resume: int | None = None,
    skip_last: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Pretrain the config's tok2vec layer, write the results to `output_dir`, and return the summary.

    `config` is a path or a loaded config, and `overrides` maps dotted names to values. The other arguments
    are the command's options. Nothing is printed: warnings go to the `nlp_pretrain` logger, and failures
    are raised as `PretrainError`.
    """
    if isinstance(code_paths, str | os.PathLike):
        code_paths = [code_paths]
    options = RunOptions(
        config=config,
        output_dir=Path(output_dir),
        overrides=overrides or {},
        code_paths=[Path(path) for path in code_paths],
        gpu_id=gpu_id,
        resume_path=None if resume_path is None else Path(resume_path),
        epoch_resume=epoch_resume,
        skip_last=skip_last,
        overwrite=overwrite,
    )
    return dict(run(options, log_event))
