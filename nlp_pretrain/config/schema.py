"""The schemas of `[pretraining]` and `[run]`, and the valid ranges of registered functions' arguments."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..errors import ConfigError, suggest
from .tree import Section

RUN_BUDGETS = ("max_words", "max_steps", "max_minutes")
HANG_SECONDS = 40

Positive = Annotated[int, Field(ge=1)]
Count = Annotated[int, Field(ge=0)]


def _names(value: Any) -> Any:
    """So that an override can be written as A,B."""
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    return list(map(_column, names)) if isinstance(names, list | tuple) else names


def _column(value: Any) -> Any:
    """A column may be given by its number."""
    return str(value) if type(value) is int else value


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class PretrainingSettings(_StrictModel):
    """spaCy's `[pretraining]` block, with its functions not yet called."""

    max_epochs: Positive
    dropout: float = Field(ge=0, lt=1)
    n_save_every: Count | None
    n_save_epoch: Count | None
    component: str
    layer: str
    corpus: str
    batcher: Section
    objective: Section
    optimizer: Section


class TeacherSettings(_StrictModel):
    """`[run.teacher]`: who annotates the raw text in a pipeline run. None leaves a setting to the recipe."""

    model: str | None = Field(None, min_length=1)
    max_words: Positive | None = None
    # For a language model behind an API.
    parallel_requests: int = Field(8, ge=1, le=256)
    # The rest are for a Hugging Face encoder.
    save: bool = False
    layers: Positive | None = None
    epochs: Positive | None = None
    learn_rate: float | None = Field(None, gt=0)
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"


class StudentSettings(_StrictModel):
    """`[run.student]`: how a pipeline run trains the components. None leaves a setting to the recipe."""

    learn_rate: float | None = Field(None, gt=0)
    batch_words: Positive = 1000
    dropout: float | None = Field(None, ge=0, lt=1)
    mask_rate: float = Field(0.05, ge=0, lt=1)
    label_share: float = Field(0.1, gt=0, lt=1)
    held_out_share: float = Field(0.1, ge=0, lt=1)
    cloze_weight: float = Field(0.1, ge=0)
    decay_to_start: float = Field(10.0, ge=0)
    pretrain_words: Count | None = None
    self_training: bool = True


class TransformerSettings(_StrictModel):
    """`[run.transformer]`: the masked language model whose pretraining a run continues."""

    model: str | None = Field(None, min_length=1)
    max_length: int = Field(256, ge=8)
    whole_word_masks: bool = True
    freeze_layers: Count = 0
    gradient_checkpointing: bool = False
    batch_tokens: Positive | None = None


class RunSettings(_StrictModel):
    """The `[run]` block: the settings that spaCy doesn't have."""

    task: Literal["tok2vec", "pipeline", "transformer"] = "tok2vec"
    teacher: TeacherSettings = TeacherSettings.model_validate({})
    student: StudentSettings = StudentSettings.model_validate({})
    transformer: TransformerSettings = TransformerSettings.model_validate({})
    vectors: str | None = Field(None, min_length=1)
    engine: Literal["auto", "fused", "generic"] = "auto"
    threads: int = Field(0, ge=0, le=4096)
    workers: int = Field(1, ge=1, le=1024)
    hang_seconds: float = Field(HANG_SECONDS, ge=1)
    precision: Literal["auto", "fp32", "int16", "int8", "bf16", "fp16"] = "auto"
    cache_dir: str | None = None
    mask_rate: float = Field(0.15, gt=0, le=1)
    shuffle: bool = True
    valid_share: float = Field(0.01, ge=0, lt=1)
    max_words: Positive | None = None
    max_steps: Positive | None = None
    max_minutes: float | None = Field(None, gt=0)
    patience: Positive | None = None
    valid: str | None = None
    test: str | None = None
    valid_every_words: Positive | None = None
    accumulate: Positive = 1
    clip_global_norm: float | None = Field(None, gt=0)
    spike_factor: float | None = Field(3, gt=1)
    snapshot_every: Positive = 100
    max_spikes: Count = 3
    keep_last: Count | None = None
    keep_best: Count | None = None
    save_every_minutes: float = Field(10, gt=0)
    encoding: str | None = None
    text_field: Annotated[str, BeforeValidator(_column)] = Field("text", min_length=1)
    label_field: Annotated[str | None, BeforeValidator(_column)] = Field(None, min_length=1)
    labels: Annotated[list[str] | None, BeforeValidator(_names)] = None
    # For each of `labels`, what a teacher is told of it.
    label_descriptions: list[str] | None = None
    strict: bool = False
    report_every: Positive = 20
    tensorboard: bool = False
    logger: Section | None = None

    def with_teacher(self, name: str) -> "RunSettings":
        return self.model_copy(update={"teacher": self.teacher.model_copy(update={"model": name})})


def label_descriptions(run: RunSettings) -> dict[str, str]:
    """By each of `run.labels`. One may be empty."""
    names = run.labels or []
    if len(descriptions := run.label_descriptions or [""] * len(names)) != len(names):
        raise ConfigError(
            f"run.label_descriptions needs a text, which may be empty, for each of the {len(names)} run.labels."
        )
    return dict(zip(names, descriptions, strict=True))


_SUBSECTIONS: dict[str, type[BaseModel]] = {
    "teacher": TeacherSettings,
    "student": StudentSettings,
    "transformer": TransformerSettings,
}
Schema = TypeVar("Schema", bound=BaseModel)


def validate(schema: type[Schema], section: Any, name: str) -> Schema:
    if not isinstance(section, dict):
        raise ConfigError(f"[{name}] must be a section.")
    try:
        return schema.model_validate(_whole_numbers(section))
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(problem, schema, name) for problem in error.errors())) from None


def _whole_numbers(section: Section) -> Section:
    """So that a count can be written as 1e6."""
    values = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in section.items()
    }
    return values | {key: _whole_numbers(section[key]) for key in _SUBSECTIONS if isinstance(section.get(key), dict)}


def _explain(problem: Any, schema: type[BaseModel], name: str) -> str:
    key, *below = map(str, problem["loc"])
    if key in _SUBSECTIONS and schema is RunSettings:
        if below:
            return _explain({**problem, "loc": below}, _SUBSECTIONS[key], f"{name}.{key}")
        example = next(iter(_SUBSECTIONS[key].model_fields))
        return f"{name}.{key} is a section. Set one of its settings, such as {name}.{key}.{example}."
    if problem["type"] != "extra_forbidden":
        return f"{name}.{key} = {problem['input']!r}: {problem['msg']}."
    for other, fields in (
        ("run", RunSettings.model_fields),
        ("pretraining", PretrainingSettings.model_fields),
    ):
        if key in fields:
            return f"Unknown setting {name}.{key}. Did you mean {other}.{key}?"
    return f"Unknown setting {name}.{key}. {suggest(key, schema.model_fields)}"


_AT_LEAST_ONE = ("1 or more", lambda value: value >= 1)
_NOT_NEGATIVE = ("0 or more", lambda value: value >= 0)
_POSITIVE = ("above 0", lambda value: value > 0)
_DECAY = ("at least 0 and below 1", lambda value: 0 <= value < 1)
_ARGUMENT_RANGES = {
    **dict.fromkeys(["size", "buffer", "width", "depth", "rows", "embed_size"], _AT_LEAST_ONE),
    **dict.fromkeys(["maxout_pieces", "n_characters", "patience", "max_characters"], _AT_LEAST_ONE),
    **dict.fromkeys(["n_words", "alphabet_size", "max_words", "layer"], _AT_LEAST_ONE),
    **dict.fromkeys(["hidden_size", "n_endings"], _NOT_NEGATIVE),
    **dict.fromkeys(["min_length", "max_length", "limit", "tolerance", "window_size"], _NOT_NEGATIVE),
    **dict.fromkeys(["L2", "grad_clip", "weight_decay", "final", "min_rate", "min_characters"], _NOT_NEGATIVE),
    **dict.fromkeys(["beta1", "beta2", "momentum", "warmup"], _DECAY),
    **dict.fromkeys(["learn_rate", "eps", "peak", "initial", "embed_rate_factor"], _POSITIVE),
    **dict.fromkeys(["factor", "time_share"], ("above 0 and below 1", lambda value: 0 < value < 1)),
}


def check_ranges(block: Section, where: str) -> None:
    """Check the numeric arguments of one of spaCy's functions, or of ours. spaCy itself checks only their types."""
    for key, value in block.items():
        if key in _ARGUMENT_RANGES:
            expected, is_valid = _ARGUMENT_RANGES[key]
            numbers = value if isinstance(value, list) else [value]
            if any(isinstance(n, int | float) and not (is_valid(n) and n < float("inf")) for n in numbers):
                raise ConfigError(f"{where}.{key} = {value!r}: it must be {expected}.")


def check_weights(weights: Section, members: Section, where: str, noun: str) -> None:
    """Check the `weights` section of a mix of corpora or objectives."""
    for name, weight in weights.items():
        if name not in members:
            raise ConfigError(f"{where}.weights.{name}: there is no such {noun}. {suggest(name, members)}")
        if not isinstance(weight, int | float) or not 0 < weight < float("inf"):
            raise ConfigError(f"{where}.weights.{name} = {weight!r}: it must be a number above 0.")
    if weights and (missing := [name for name in members if name not in weights]):
        raise ConfigError(f"{where}.weights has none for {missing[0]}. Give every {noun} a weight, or give none.")
