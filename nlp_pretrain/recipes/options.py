"""What `init` is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..data.readers import check_encoding
from ..errors import ConfigError, suggest
from ..labels.listing import Listing, listed_labels


@dataclass(frozen=True)
class Preset:
    width: int
    depth: int
    rows: int
    minutes: int


PRESETS = {
    "small": Preset(width=96, depth=4, rows=5000, minutes=10),
    "medium": Preset(width=160, depth=6, rows=10000, minutes=30),
    "large": Preset(width=256, depth=8, rows=20000, minutes=90),
}


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """The command's options of the same names. `source` is `--from`."""

    source: str | None = None
    lang: str | None = None
    pipeline: Sequence[str] | None = None
    train: Sequence[str] = ()
    dev: str | None = None
    teacher: str | None = None
    vectors: str | None = None
    preset: str = "small"
    # Settings of `[run]` that say how files are read.
    reading: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        *,
        pipeline: str | Sequence[str] | None,
        encoding: str | None,
        text_field: str | None,
        label_field: str | None,
        labels: Listing | None,
        train: Sequence[str] | None,
        **others: Any,
    ) -> "InitOptions":
        """From the options as a user gives them."""
        names = pipeline.replace(",", " ").split() if isinstance(pipeline, str) else pipeline
        check_encoding(encoding)
        listed = {} if labels is None else listed_labels(labels, encoding)
        reading = {"encoding": encoding, "text_field": text_field, "label_field": label_field, **listed}
        return cls(
            pipeline=names,
            train=train or (),
            reading={key: value for key, value in reading.items() if value is not None},
            **others,
        )

    @property
    def train_setting(self) -> str | list[str] | None:
        """For `paths.train`. spaCy's own reader takes no list."""
        return list(self.train) if len(self.train) > 1 else next(iter(self.train), None)

    @property
    def train_names(self) -> str:
        return ", ".join(self.train)

    @property
    def has_vectors(self) -> bool:
        return self.vectors not in (None, "none")

    @property
    def size(self) -> Preset:
        if self.preset not in PRESETS:
            raise ConfigError(f"--preset {self.preset}: there is no such preset. {suggest(self.preset, PRESETS)}")
        return PRESETS[self.preset]
