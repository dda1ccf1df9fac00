"""A transformer reads the corpus once, and leaves a target for each token in the cache.

Only `loading`, `precision` and `encoder` import torch or transformers.
"""

from typing import TYPE_CHECKING

from ..errors import ConfigError, brief, install_extra

if TYPE_CHECKING:
    from ..objectives.teacher import TeacherSettings
    from .encoder import Encoder

# What the names of its entries in the cache start with.
CACHE_KIND = "teacher"


def open_encoder(settings: "TeacherSettings", gpu_id: int, threads: int) -> "Encoder":
    try:
        from .encoder import Encoder
        from .loading import load
    except ImportError as error:
        raise ConfigError(
            f"A teacher needs torch and transformers ({brief(error, 200)}).\n{install_extra('teacher')}"
        ) from None
    return Encoder(load(settings.model, settings.layer), settings.precision, gpu_id, threads)
