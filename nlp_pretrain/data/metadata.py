"""A tokenised corpus's metadata in its cache manifest. Changing a field needs a new `from_files._READERS_VERSION`."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from .read_stats import ReadStats


@dataclass(frozen=True, kw_only=True)
class CorpusMetadata:
    stats: ReadStats
    # Whether a budget stopped the reading before the end.
    is_truncated: bool
    # For each file, a digest of its size and first megabyte. None for a custom reader, whose files are unknown.
    file_stamps: list[str] | None = None
    # For each file, a digest of its content. Empty if there was no time to hash the files.
    file_digests: list[str] | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CorpusMetadata":
        return replace(cls(**stored), stats=ReadStats(**stored["stats"]))
