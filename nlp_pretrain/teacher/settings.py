"""What a config says of its teacher, and opening that teacher."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import ConfigError, brief

if TYPE_CHECKING:
    from .encoder import Encoder


@dataclass(frozen=True)
class TeacherSettings:
    model: str
    layer: int | None
    width: int
    precision: str
    max_words: int | None
    time_share: float

    def open(self, gpu_id: int, threads: int) -> "Encoder":
        try:
            from .encoder import Encoder
            from .loading import load
        except ImportError as error:
            raise ConfigError(
                f"A teacher needs torch and transformers ({brief(error, 200)}).\n"
                "Install the extra: pip install 'nlp-pretrain[teacher]'."
            ) from None
        return Encoder(load(self.model, self.layer), self.precision, gpu_id, threads)
