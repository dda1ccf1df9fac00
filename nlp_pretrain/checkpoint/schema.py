"""The schema of a checkpoint's `record.json`.

Each field names its stored key, so a field may be renamed and its key may not. A new field needs a default, which
older checkpoints then get. Any other change needs a new `FORMAT_VERSION`, and a step in `config/migration.py`.
"""

import uuid
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from ..config.migration import migrate_stages, migrate_summary

FORMAT_VERSION = 1
INTERRUPTED = "interrupted"

# Config values by their dotted names.
FlatConfig = dict[str, Any]


def key(name: str) -> Any:
    """Declares the JSON key under which a field is stored."""
    return Field(alias=name)


@dataclass(frozen=True, kw_only=True)
class CorpusIdentity:
    """Enough to recognise a corpus, and to read as much of it again."""

    token_digest: Annotated[str, key("tokens")]
    texts: Annotated[int, key("texts")]
    words: Annotated[int, key("words")]
    # Whether a budget stopped the reading before the end.
    is_truncated: Annotated[bool, key("was_cut")]
    # For each file, a hash of its size and its start, and a hash of all of it.
    file_stamps: Annotated[list[str], key("stamps")]
    file_digests: Annotated[list[str], key("contents")]
    teacher_words: Annotated[int, key("taught")] = 0


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    """What must be equal for a run to continue exactly. `identity.py` compares two."""

    corpora: Annotated[dict[str, CorpusIdentity], key("corpora")]
    # The readers' and the tokenizer's settings. They only explain why a corpus's tokens have changed.
    reading: Annotated[FlatConfig, key("reading")]
    shapes: Annotated[dict[str, list[int]], key("shapes")]
    vectors_digest: Annotated[str | None, key("vectors")]
    model: Annotated[FlatConfig, key("model")]
    optimizer: Annotated[FlatConfig, key("optimizer")]
    training: Annotated[FlatConfig, key("training")]
    teacher_digest: Annotated[str | None, key("teacher")] = None
    # Of what runs the teacher's weights: its config files, or the user's code. None is not compared.
    teacher_setup: Annotated[str | None, key("teacher_setup")] = None
    # Not compared: where the cache has each earlier stage's result, so that a continued run takes the same ones.
    stages: Annotated[FlatConfig, key("stages")] = field(default_factory=dict, compare=False)
    # Not stored: the settings' defaults in this release, which a setting has in an identity that lacks it.
    defaults: Annotated[FlatConfig, Field(exclude=True)] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """The options that began a run. A requeued job has the same ones, and so continues that run."""

    overwrite: Annotated[bool, key("overwrite")] = False
    resume_path: Annotated[str | None, key("resume_path")] = None
    epoch_resume: Annotated[int | None, key("epoch_resume")] = None
    # `str([max_epochs, max_words, max_steps, max_minutes])`
    budgets: Annotated[str, key("budgets")] = ""


@dataclass(kw_only=True)
class RunningTotals:
    """Sums over some steps."""

    words: Annotated[int, key("words")] = 0
    loss: Annotated[float, key("loss")] = 0.0
    scored_tokens: Annotated[int, key("scored")] = 0
    seconds: Annotated[float, key("seconds")] = 0.0

    @property
    def mean_loss(self) -> float | None:
        return self.loss / self.scored_tokens if self.scored_tokens else None

    @property
    def words_per_second(self) -> float | None:
        return round(self.words / self.seconds, 1) if self.words and self.seconds else None


@dataclass(kw_only=True)
class SpikeStats:
    """The loss's moving mean and variance, now and at the spike guard's snapshot, and the recent spikes."""

    n_steps: Annotated[int, key("seen")] = 0
    mean: Annotated[float, key("mean")] = 0.0
    variance: Annotated[float, key("variance")] = 0.0
    peak_mean: Annotated[float, key("peak_mean")] = 0.0
    snapshot_step: Annotated[int, key("snapshot_step")] = 0
    snapshot_mean: Annotated[float, key("snapshot_mean")] = 0.0
    snapshot_variance: Annotated[float, key("snapshot_variance")] = 0.0
    snapshot_fixed_loss: Annotated[float | None, key("snapshot_fixed_loss")] = None
    n_recent_spikes: Annotated[int, key("count")] = 0
    last_spike_step: Annotated[int, key("last_step")] = 0


@dataclass(kw_only=True)
class Progress:
    """The stored part of the trainer's state. The first `batch` batches of `epoch` are done."""

    epoch: Annotated[int, key("epoch")] = 0
    batch: Annotated[int, key("batch")] = 0
    step: Annotated[int, key("step")] = 0
    words: Annotated[int, key("words")] = 0
    total_loss: Annotated[float, key("total_loss")] = 0.0
    seconds: Annotated[float, key("seconds")] = 0.0
    prepare_seconds: Annotated[float, key("prepare_seconds")] = 0.0
    epoch_totals: Annotated[RunningTotals, key("this_epoch")] = field(default_factory=RunningTotals)
    report_totals: Annotated[RunningTotals, key("since_report")] = field(default_factory=RunningTotals)
    n_reports: Annotated[int, key("reports")] = 0
    # Of the latest step.
    learn_rate: Annotated[float, key("learn_rate")] = 0.0
    grad_norm: Annotated[float, key("grad_norm")] = 0.0
    valid_losses: Annotated[list[float], key("valid_losses")] = field(default_factory=list)
    words_at_validation: Annotated[int, key("validated_words")] = 0
    # In a row, up to the latest.
    n_nonfinite_steps: Annotated[int, key("bad_steps")] = 0
    spikes: Annotated[SpikeStats, key("spikes")] = field(default_factory=SpikeStats)

    @property
    def is_snapshot_current(self) -> bool:
        """Whether the spike guard's snapshot is of the present weights, so that a checkpoint needs no second copy."""
        return self.spikes.snapshot_step == self.step


@dataclass(frozen=True, kw_only=True)
class BestWeights:
    epoch: Annotated[int, key("epoch")]
    step: Annotated[int, key("step")]
    words: Annotated[int, key("words")]
    valid_loss: Annotated[float | None, key("valid_loss")]
    weights_digest: Annotated[str, key("weights_digest")]
    # Of the checkpoint that holds them.
    checkpoint_number: Annotated[int, key("serial")]


@dataclass(kw_only=True)
class Metadata:
    """A checkpoint without its arrays. With the weights, it is enough to write the output folder's files again."""

    identity: Annotated[RunIdentity, key("identity")]
    start_options: Annotated[StartOptions, key("origin")]
    progress: Annotated[Progress, key("progress")] = field(default_factory=Progress)
    # Tells this run's reports from those of a run that it replaced, or that it follows from `first_epoch` on.
    run_id: Annotated[str, key("run")] = field(default_factory=lambda: uuid.uuid4().hex[:8])
    first_epoch: Annotated[int, key("first_epoch")] = 0
    best: Annotated[BestWeights | None, key("best")] = None
    # The lines of `log.jsonl`.
    log: Annotated[list[str], key("log")] = field(default_factory=list)
    # The content of `summary.json`, if the run stopped at this checkpoint.
    summary: Annotated[dict[str, Any] | None, key("summary")] = None
    # Of this run's latest checkpoints, ending with this one's.
    checkpoint_numbers: Annotated[list[int], key("saves")] = field(default_factory=list)
    weights_digest: Annotated[str, key("weights_digest")] = ""
    # The weights files that are written and removed once this checkpoint is on disk.
    new_files: Annotated[list[str], key("files")] = field(default_factory=list)
    obsolete_files: Annotated[list[str], key("obsolete")] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        """Whether a stopping rule ended the run at this checkpoint."""
        return self.summary is not None and self.summary["stop_reason"] != INTERRUPTED


class NewerFormat(Exception):
    """A later release wrote the checkpoint."""


_ADAPTER = TypeAdapter(Metadata)


def encode_metadata(metadata: Metadata) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, **_ADAPTER.dump_python(metadata, by_alias=True)}


def decode_metadata(content: dict[str, Any]) -> Metadata:
    if content["version"] > FORMAT_VERSION:
        raise NewerFormat
    metadata = _ADAPTER.validate_python(content)
    migrate_summary(metadata.summary or {})
    migrate_stages(metadata.identity.stages)
    return metadata
