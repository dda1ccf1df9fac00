"""A fine-tuned teacher from start to end: open it, train it, load its weights, annotate."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import safetensors.torch
import torch
from spacy.tokens import Doc

from ...annotation import Kind
from ...config.schema import TeacherSettings
from ...errors import ConfigError, InputError, brief
from ...huggingface.loading import load_model
from ...huggingface.origin import describe_origin
from ...huggingface.transformer import Transformer, torch_threads
from ...stages import StageContext, StageOutput
from ...utils.files import digest
from .batching import make_examples
from .heads import build_head, select_kinds
from .network import EncoderWithHeads
from .recipe import RECIPE_VERSION, choose_recipe, default_depth
from .subwords import flatten, words_of
from .task import FineTuningTask, seeded

_CALIBRATION_WORDS = 1024


class FineTuner:
    def __init__(
        self, settings: TeacherSettings, kinds: Sequence[Kind], docs: Sequence[Doc], *, gpu_id: int, threads: int
    ) -> None:
        if settings.model is None or not kinds:
            raise ConfigError("Fine-tuning a teacher needs run.teacher.model, and a component that it can teach.")
        # spaCy counts an empty Doc as having every annotation.
        docs = [doc for doc in docs if words_of(doc)]
        kinds = select_kinds(kinds, docs)
        with seeded(0, torch.device("cpu")):
            loaded = load_model(settings.model, settings.layers, partial(default_depth, kinds))
        # In bytes, in fp32.
        self.size = sum(parameter.nbytes for parameter in loaded.model.parameters())
        width = loaded.model.config.hidden_size
        with seeded(0, torch.device("cpu")):
            heads = [build_head(kind, docs, width) for kind in kinds]
        self._examples = make_examples(docs, kinds, heads, loaded.tokenizer)
        self._threads = threads
        self._transformer = Transformer(loaded, settings.precision, gpu_id, threads)
        self._network: EncoderWithHeads | None = EncoderWithHeads(loaded, self._transformer, heads)
        self._is_loaded = False
        n_words = sum(map(len, self._examples))
        self.recipe = choose_recipe(settings, kinds, width=width, n_words=n_words, n_docs=len(self._examples))
        self.fingerprint = digest(
            RECIPE_VERSION,
            loaded.fingerprint,
            asdict(self.recipe),
            [{"kind": kind.factory, **asdict(kind)} for kind in kinds],
        )
        self.setup = loaded.setup
        self.origin = describe_origin(settings.model, loaded.fingerprint)

    @property
    def precision(self) -> str:
        """That of `annotate`. "auto" is resolved by `load`."""
        return self._transformer.precision

    def train(self, stage: StageContext, folder: Path) -> StageOutput:
        """Fine-tune from the base model, or from the state that a killed attempt has left in `folder`.

        The content is the trained tensors, as safetensors. The learning rate follows the greater of the shares of
        epochs and of time that are used, so only without a limit do the same inputs always give the same weights.
        """
        network = self._require(is_loaded=False)
        task = FineTuningTask(network, self._examples, self.recipe, self._identity())
        settings = stage.training_settings(words=math.inf, epochs=self.recipe.epochs)
        with torch_threads(self._threads), network.training_mode():
            state = stage.train(task, settings, folder)
        tensors = {name: each.detach().cpu().contiguous() for name, each in network.trained_parameters().items()}
        is_complete = state.stop_reason == "max_epochs"
        return StageOutput(
            content=safetensors.torch.save(tensors),
            words=state.words,
            seconds=state.seconds,
            details={"is_complete": is_complete},
            is_unlimited=is_complete,
        )

    def load(self, weights: bytes) -> None:
        """Take the weights that `train` gave, and convert the model for `annotate`. It can't be trained after that."""
        network = self._require(is_loaded=False)
        try:
            tensors = safetensors.torch.load(weights)
        except safetensors.SafetensorError as error:
            raise InputError(f"The fine-tuned teacher's weights are damaged: {brief(error)}") from error
        shapes = {name: parameter.shape for name, parameter in network.trained_parameters().items()}
        if {name: tensor.shape for name, tensor in tensors.items()} != shapes:
            raise InputError("The fine-tuned teacher's weights are for another model or other labels.")
        network.load_state_dict(tensors, strict=False)
        network.eval().requires_grad_(False)
        words = (word for example in self._examples for word in example.words)
        self._transformer.calibrate(flatten(islice(words, _CALIBRATION_WORDS)))
        # The transformer has a converted copy.
        del network.encoder
        self._is_loaded = True

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        """New Docs with the same tokens, and the predictions of all kinds."""
        network = self._require(is_loaded=True)
        with torch_threads(self._threads):
            return network.annotate(docs) if docs else []

    def close(self) -> None:
        """Free the model's memory."""
        self._network = None
        self._transformer.close()

    def _require(self, *, is_loaded: bool) -> EncoderWithHeads:
        if self._network is None or self._is_loaded != is_loaded:
            raise RuntimeError("A FineTuner's methods are called in the order: train, load (once), annotate, close.")
        return self._network

    def _identity(self) -> str:
        examples = [
            digest(each.words, list(each.targets), *(rows.tobytes() for rows in each.targets.values()))
            for each in self._examples
        ]
        return digest(self.fingerprint, self.setup, examples)
