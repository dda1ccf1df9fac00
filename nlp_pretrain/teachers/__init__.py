"""Teachers: a transformer's hidden states as a tok2vec's targets, or a model's annotations as a pipeline's labels.

Importing this package imports neither torch nor transformers. Opening a Hugging Face teacher does.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..errors import needs_transformers

if TYPE_CHECKING:
    from spacy.tokens import Doc

    from ..annotation import Kind
    from ..config import schema
    from ..objectives.teacher import TeacherSettings
    from .finetuned.finetuner import FineTuner
    from .states.encoder import Encoder

# The kind of its entries in the cache.
CACHE_KIND = "teacher"

_needs_extra = partial(needs_transformers, "A teacher", "teacher")


def open_encoder(settings: "TeacherSettings", gpu_id: int, threads: int) -> "Encoder":
    with _needs_extra():
        from ..huggingface.loading import load_model
        from .states.encoder import Encoder
    return Encoder(load_model(settings.model, settings.layer), settings.precision, gpu_id, threads)


def open_finetuner(
    settings: "schema.TeacherSettings", kinds: Sequence["Kind"], docs: Sequence["Doc"], *, gpu_id: int, threads: int
) -> "FineTuner":
    """Load the base model, and build a head for each kind from the labelled `docs`. Nothing is trained yet."""
    with _needs_extra():
        from .finetuned.finetuner import FineTuner
    return FineTuner(settings, kinds, docs, gpu_id=gpu_id, threads=threads)


def check_encoder(name: str) -> None:
    """Raise a `ConfigError` if the model's config or tokenizer can't be used. Its weights are not fetched."""
    with _needs_extra():
        from ..huggingface.loading import load_description
    load_description(name)
