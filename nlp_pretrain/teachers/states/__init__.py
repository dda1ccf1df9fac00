"""A transformer's hidden states, as the targets of a tok2vec."""

from typing import TYPE_CHECKING

from ..encoder import needs_extra

if TYPE_CHECKING:
    from ...objectives.teacher import StateSettings
    from .encoder import Encoder


def open_encoder(settings: "StateSettings", gpu_id: int, threads: int) -> "Encoder":
    with needs_extra():
        from ...huggingface.loading import load_model
        from .encoder import Encoder
    return Encoder(load_model(settings.model, settings.layer), settings.precision, gpu_id, threads)
