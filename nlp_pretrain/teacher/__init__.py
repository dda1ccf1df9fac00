"""Distillation targets: a transformer encodes the corpus once, and a target for each token is cached.

Only `loading`, `precision` and `encoder` import torch or transformers.
"""

from typing import TYPE_CHECKING

from ..errors import ConfigError, brief, install_extra

if TYPE_CHECKING:
    from ..objectives.teacher import TeacherSettings
    from .encoder import Encoder

# The kind of its entries in the cache.
CACHE_KIND = "teacher"


def open_encoder(settings: "TeacherSettings", gpu_id: int, threads: int) -> "Encoder":
    try:
        from .encoder import Encoder
        from .loading import load_model
    except ImportError as error:
        raise ConfigError(
            f"A teacher needs torch and transformers ({brief(error, 200)}).\n{install_extra('teacher')}"
        ) from None
    return Encoder(load_model(settings.model, settings.layer), settings.precision, gpu_id, threads)
