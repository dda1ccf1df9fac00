"""Masked language modelling of a Hugging Face model, on torch. Importing this package imports neither.

batching  from texts to masked sequences, in groups of similar lengths
loading   the model, and which of its layers are trained
engine    the loss and its gradient
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import ConfigError, brief, install_extra


class MissingExtra(ConfigError):
    pass


@contextmanager
def needs_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"Training a transformer needs torch and transformers ({brief(error, 200)}).\n"
            f"{install_extra('transformer')}"
        ) from None
