"""A Hugging Face encoder, which is fine-tuned on the labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from spacy.tokens import Doc

from ..distributed.communicator import Communicator
from ..errors import ConfigError, needs_transformers
from ..stages import StageContext, StageOutput
from ..utils.files import digest
from .base import Teacher, TeacherRequest

needs_extra = partial(needs_transformers, "A teacher", "teacher")


def check_encoder(name: str) -> None:
    """Raise a `ConfigError` if the model's config or tokenizer can't be used. Its weights are not fetched."""
    with needs_extra():
        from ..huggingface.loading import load_description
    load_description(name)


class EncoderTeacher(Teacher):
    fit_title = "Fine-tuning the teacher"
    lang = None

    def __init__(self, request: TeacherRequest) -> None:
        if not (names := [name for name in request.kinds if name in request.labelled]):
            raise ConfigError(
                f"The teacher {request.name} is no installed spaCy pipeline, so it has to be fine-tuned, "
                "and there are no labels for a component that it can teach.\nGive some with --paths.train."
            )
        self._request = request
        self.nlp = request.student()
        self.kinds = {name: request.kinds[name].narrowed_to(self.nlp.get_pipe(name)) for name in names}
        with needs_extra():
            from .finetuned.finetuner import FineTuner
        docs = [example.reference for example in request.examples]
        kinds = list(dict.fromkeys(self.kinds.values()))
        self._model = FineTuner(request.settings, kinds, docs, gpu_id=request.runtime.gpu_id, threads=request.threads)
        self.origin, self.size = self._model.origin, self._model.size
        self.fingerprint, self.setup = self._model.fingerprint, self._model.setup
        # Loaded only if something is left to annotate.
        self._weights: bytes | None = None
        self._key = ""

    def fit(self, stage: StageContext) -> bool:
        """Rank 0 trains it alone, and all get the weights."""
        comm = stage.runtime.comm

        def train(folder: Path) -> StageOutput | None:
            alone = replace(stage.runtime, comm=comm if comm.world_size == 1 else Communicator())
            return self._model.train(replace(stage, runtime=alone), folder) if comm.is_main else None

        output = stage.cached([self.fingerprint, self.setup, self._request.examples_digest], stage.seconds, train)
        self._weights = output.content
        self._key = digest(self.fingerprint, self.setup, self._weights, self._request.settings.precision)
        return bool(output.details.get("is_complete", True))

    @property
    def key(self) -> str:
        return self._key

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        if self._weights is not None:
            self._model.load(self._weights)
            self._weights = None
        return self._model.annotate(docs)

    def close(self) -> None:
        self._weights = None
        self._model.close()
