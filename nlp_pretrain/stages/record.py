"""What a checkpoint keeps of the stages, so that a continued run has the same results of them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from ..checkpoint.results import StageSummary


@dataclass
class Record:
    # By the stage's name: the key of its result in the cache, and what that took.
    keys: dict[str, str] = field(default_factory=dict)
    summaries: dict[str, StageSummary] = field(default_factory=dict)
    # How many chunks of text were annotated.
    n_chunks: int = 0
    # What was decided on evidence that may not come out the same again. They are JSON values.
    choices: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def decode(cls, stored: Mapping[str, Any]) -> "Record":
        return (
            deepcopy(cls(stored["keys"], stored["summaries"], stored["chunks"], stored["choices"])) if stored else cls()
        )

    def encode(self) -> dict[str, Any]:
        return {"keys": self.keys, "summaries": self.summaries, "chunks": self.n_chunks, "choices": self.choices}
