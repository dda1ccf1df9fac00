"""A process's rank and world size, and reading them from the variables that torchrun sets."""

import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from ..errors import ConfigError, install_extra

# Slurm and Kubernetes set some of these for a job of one process. Only a launcher such as torchrun sets them all.
LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True, kw_only=True)
class RankInfo:
    rank: int
    local_rank: int
    world_size: int
    # The `FileStore` of the ranks that we spawn. Those that torchrun starts use its `env://` rendezvous.
    store_path: Path | None = None

    @property
    def is_spawned(self) -> bool:
        """Whether our own launcher started this rank, for `run.workers`."""
        return self.store_path is not None

    @property
    def local_main_rank(self) -> int:
        """The lowest rank on this machine."""
        return self.rank - self.local_rank


def rank_from_environment() -> RankInfo | None:
    """This process's rank, if torchrun or the like started it with a world size above 1."""
    if not all(os.environ.get(name) for name in LAUNCHER_VARIABLES) or _caller_has_process_group():
        return None
    values = [os.environ[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
    if not all(value.isdecimal() for value in values):
        return None
    rank, local_rank, world_size = map(int, values)
    if world_size <= 1:
        return None
    if not local_rank <= rank < world_size:
        raise ConfigError(
            f"The environment's RANK={rank}, LOCAL_RANK={local_rank} and WORLD_SIZE={world_size} don't fit together.\n"
            "Start the workers with torchrun or, to run alone, unset WORLD_SIZE."
        )
    return RankInfo(rank=rank, local_rank=local_rank, world_size=world_size)


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise ConfigError(f"Several workers need torch, which is not installed.\n{install_extra('distributed')}")


def _caller_has_process_group() -> bool:
    """If so, the variables are for the caller's own distributed work."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
