"""A worker's place among the others, and where it meets them."""

import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from ..errors import ConfigError, install_extra

# Slurm and Kubernetes set some of these for a job of one process. Only a launcher of workers sets them all.
LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class RankInfo:
    rank: int
    local_rank: int
    size: int
    # The file through which the workers that we start meet. Those that torchrun starts meet at its address.
    file: Path | None = None

    @property
    def is_local(self) -> bool:
        return self.file is not None


def rank_from_environment() -> RankInfo | None:
    """This process's seat, if torchrun or the like started it as one of several workers."""
    if not all(os.environ.get(name) for name in LAUNCHER_VARIABLES) or _caller_has_a_group():
        return None
    words = [os.environ[name] for name in LAUNCHER_VARIABLES[:3]]
    if not all(word.isdecimal() for word in words):
        return None
    rank, local_rank, size = map(int, words)
    if size > 1 and not local_rank <= rank < size:
        raise ConfigError(
            f"The environment's RANK={rank}, LOCAL_RANK={local_rank} and WORLD_SIZE={size} don't fit together.\n"
            "Start the workers with torchrun or, to run alone, unset WORLD_SIZE."
        )
    return RankInfo(rank, local_rank, size) if size > 1 else None


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise ConfigError(f"Several workers need torch, which is not installed.\n{install_extra('distributed')}")


def _caller_has_a_group() -> bool:
    """Then the variables are for the caller's own work."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
