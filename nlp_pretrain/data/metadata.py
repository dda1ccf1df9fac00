"""The schema of a tokenised corpus's metadata in its cache manifest.

The keys are a stored format: changing one needs a new `CACHE_VERSION`.
"""

from dataclasses import dataclass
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
        stats = {
            "texts": self.stats.texts,
            "words": self.stats.words,
            "split": self.stats.split,
            "skipped": self.stats.skipped,
            "examples": self.stats.examples,
        }
        files = {} if self.file_stamps is None else {"stamps": self.file_stamps, "contents": self.file_digests}
        return {"tally": stats, "was_cut": self.is_truncated, **files}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CorpusMetadata":
        stats = ReadStats(
            texts=stored["tally"]["texts"],
            words=stored["tally"]["words"],
            split=stored["tally"]["split"],
            skipped=stored["tally"]["skipped"],
            examples=stored["tally"]["examples"],
        )
        return cls(
            stats=stats,
            is_truncated=stored["was_cut"],
            file_stamps=stored.get("stamps"),
            file_digests=stored.get("contents"),
        )
