"""What an engine runs: an encoder and named heads."""

from collections.abc import Mapping
from dataclasses import dataclass

from thinc.api import Model, set_dropout_rate

from .parameters import Parameters


@dataclass(frozen=True, kw_only=True)
class Network:
    # From a list of Docs to an array of states for each.
    encoder: Model
    # Each maps the states of the tokens that it scores to its outputs. They share one pass through the encoder.
    heads: Mapping[str, Model]
    parameters: Parameters
    # Whether the only head follows spaCy's convention for objectives instead: it takes Docs, contains the encoder, and
    # has its loss function in `attrs["loss"]`.
    has_custom_objective: bool = False

    def set_dropout(self, rate: float) -> None:
        for model in (self.encoder, *self.heads.values()):
            set_dropout_rate(model, rate)
