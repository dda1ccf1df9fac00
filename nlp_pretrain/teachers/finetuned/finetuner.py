"""A fine-tuned teacher from start to end: open it, train it, load its weights, annotate."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path

import safetensors.torch
import torch
from spacy.tokens import Doc

from ...annotation import Kind
from ...config.schema import TeacherSettings
from ...data.lexicon import Ids
from ...errors import ConfigError, InputError, brief
from ...huggingface.loading import load_model
from ...huggingface.origin import describe_origin
from ...huggingface.transformer import Transformer, torch_threads
from ...stages import StageContext, StageOutput
from ...utils.files import digest
from .batching import make_examples
from .heads import build_head, select_kinds
from .network import EncoderWithHeads
from .recipe import RECIPE_VERSION, Plan, choose_recipe, default_depth, plan_training
from .subwords import flatten, words_of
from .task import FineTuningTask, seeded

_CALIBRATION_WORDS = 1024
# Of the recipe's epochs. The rest add little.
_ENOUGH = 0.5


class FineTuner:
    def __init__(
        self, settings: TeacherSettings, kinds: Sequence[Kind], docs: Sequence[Doc], *, gpu_id: int, threads: int
    ) -> None:
        if settings.model is None or not kinds:
            raise ConfigError("Fine-tuning a teacher needs run.teacher.model, and a component that it can teach.")
        # spaCy counts an empty Doc as having every annotation.
        docs = [doc for doc in docs if words_of(doc)]
        self.kinds = kinds = select_kinds(kinds, docs)
        with seeded(0, torch.device("cpu")):
            loaded = load_model(settings.model, settings.layers, partial(default_depth, kinds))
        self.name, self.layer = settings.model, loaded.layer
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

    def plan(self, seconds: float) -> Plan:
        """A step takes six operations for each subword and each trained weight."""
        weights = sum(each.numel() for each in self._require(is_loaded=False).trained_parameters().values())
        words = [word for example in self._examples for word in example.words]
        return plan_training(
            self.recipe,
            flops=6 * weights * sum(map(len, words)),
            n_words=len(words),
            seconds=seconds,
            threads=self._threads,
            on_gpu=self._transformer.device.type != "cpu",
        )

    def train(self, stage: StageContext, folder: Path, plan: Plan | None = None) -> StageOutput:
        """Fine-tune from the base model, or from the state that a killed attempt has left in `folder`.

        With no `plan`, it trains every weight, for all of the recipe's epochs.
        The content is the trained tensors, as safetensors. The learning rate follows the greater of the shares of
        epochs and of time that are used, so only without a limit do the same inputs always give the same weights.
        """
        network = self._require(is_loaded=False)
        recipe = replace(self.recipe, epochs=plan.epochs) if plan and plan.epochs else self.recipe
        has_adapters = bool(plan and plan.has_adapters)
        settings = stage.training_settings(words=math.inf, epochs=recipe.epochs)
        probe = self._transformer.probe(self._sample()) if has_adapters else None
        with torch_threads(self._threads), seeded(0, torch.device("cpu")), network.training_mode(probe):
            task = FineTuningTask(network, self._examples, recipe, digest(self._identity(), plan))
            state = stage.train(task, settings, folder)
        tensors = {name: each.detach().cpu().contiguous() for name, each in network.trained_parameters().items()}
        is_unlimited = state.stop_reason == "max_epochs" and recipe == self.recipe and not has_adapters
        is_complete = is_unlimited or state.words >= _ENOUGH * self.recipe.epochs * task.sizes.epoch
        return StageOutput(
            content=safetensors.torch.save(tensors),
            words=state.words,
            seconds=state.seconds,
            details={"is_complete": is_complete},
            is_unlimited=is_unlimited,
        )

    def try_out(self, docs: Sequence[Doc]) -> list[Doc]:
        """As `annotate`, straight after `train`, and so in fp32."""
        with torch_threads(self._threads):
            return self._require(is_loaded=False).eval().annotate(docs)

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
        self._transformer.calibrate(self._sample())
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

    def _sample(self) -> Ids:
        return flatten(islice((word for example in self._examples for word in example.words), _CALIBRATION_WORDS))

    def _identity(self) -> str:
        examples = [
            digest(each.words, list(each.targets), *(rows.tobytes() for rows in each.targets.values()))
            for each in self._examples
        ]
        return digest(self.fingerprint, self.setup, examples)
