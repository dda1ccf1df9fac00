"""Choosing which of a pipeline's components the fused engine trains, and running them together on a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.pipeline.tok2vec import Tok2VecListener
from thinc.api import Model

from ..annotation.columns import LabelledBatch
from ..annotation.gold import Gold
from ..jit.arrays import Floats
from ..jit.thread_pool import ThreadPool
from ..objectives import Targets, TrainingData
from .fused.components import match_component
from .fused.components.base import ABSENT, ComponentEngine, TokenComponent
from .fused.components.classifier import Classifier
from .fused.components.transitions import Transitions
from .fused.cuda.components.check import ComponentCheck
from .fused.cuda.components.engine import CudaComponentEngine
from .fused.cuda.device import CudaDevice
from .fused.matching import UnsupportedModel, layer_kind
from .fused.specs import NetworkSpec, TokenHead, match_network
from .generic import collect_gradients
from .parameters import Parameters

CLOZE_HEAD = "cloze"
_NO_STATES = np.zeros((0, 0), np.float32)

# By the encoder's name: its (n_tokens, width) states, and an array to add their gradient to.
EncoderStates = Mapping[str, tuple[Floats, Floats]]


def is_fusable(encoder: Model) -> bool:
    """Whether it is an encoder that the fused engine can run, or starts with one, as a parser's `tok2vec` does."""
    try:
        match_by_text(encoder, {})
    except UnsupportedModel:
        return layer_kind(encoder) == "chain" and is_fusable(encoder.layers[0])
    return True


@dataclass
class FusedPlan:
    """What the fused engine runs. Encoders are named by the component that is one, or that contains one."""

    encoders: dict[str, NetworkSpec] = field(default_factory=dict)
    components: dict[str, TokenComponent | Classifier] = field(default_factory=dict)
    # For the components that have an encoder.
    encoder_of: dict[str, str] = field(default_factory=dict)
    # Why each of the rest is left to spaCy.
    reasons: dict[str, str] = field(default_factory=dict)
    # The models of all that is fused.
    models: list[Model] = field(default_factory=list)

    @property
    def has_cloze(self) -> bool:
        return any(spec.heads for spec in self.encoders.values())

    @property
    def has_classifier(self) -> bool:
        return any(isinstance(spec, Classifier) for spec in self.components.values())

    def add_encoder(self, name: str, model: Model, cloze_heads: Mapping[Model, Model]) -> None:
        """A shared tok2vec. `cloze_heads` are by their encoder."""
        try:
            self.encoders[name] = self._match_encoder(model, cloze_heads)
        except UnsupportedModel as reason:
            self.reasons[name] = str(reason)

    def add_component(self, name: str, pipe: Any, upstream: str | None, cloze_heads: Mapping[Model, Model]) -> None:
        """`upstream` is the shared tok2vec that it listens to, which must have been added first."""
        try:
            spec = match_component(pipe)
            if isinstance(spec.tok2vec, Tok2VecListener):
                if upstream is None or upstream not in self.encoders:
                    raise UnsupportedModel(f"it listens to {upstream}, which is not fused")
                self.encoder_of[name] = upstream
            elif spec.tok2vec is not None:
                self.encoders[name] = self._match_encoder(spec.tok2vec, cloze_heads)
                self.encoder_of[name] = name
        except UnsupportedModel as reason:
            self.reasons[name] = str(reason)
        else:
            self.components[name] = spec
            self.models.append(pipe.model)

    def _match_encoder(self, model: Model, cloze_heads: Mapping[Model, Model]) -> NetworkSpec:
        heads = {CLOZE_HEAD: cloze_heads[model]} if model in cloze_heads else {}
        spec = match_by_text(model, heads)
        self.models += [model, *heads.values()]
        return spec


class PipelineEngine:
    def __init__(
        self,
        plan: FusedPlan,
        parameters: Parameters,
        data: TrainingData,
        *,
        cloze: tuple[Targets, float] | None,
        dropout: float,
        pool: ThreadPool,
        precision: str,
    ) -> None:
        """`cloze` has the cloze head's targets, and the weight of its loss. `precision` is as `run.precision`.

        It runs on the device that the parameters are on.
        """
        self._plan = plan
        self._parameters = parameters
        self._data = data
        self._cloze = cloze
        self._dropout = dropout
        self._pool = pool
        nodes = {id(node): node for model in plan.models for node in model.walk()}
        self._with_dropout = [node for node in nodes.values() if "dropout_rate" in node.attrs]
        self._tensors = [tensor.index for tensor in parameters.tensors if id(tensor.node) in nodes]
        self._on_tokens = {name: each for name, each in plan.components.items() if isinstance(each, TokenComponent)}
        self._classifiers = {name: each for name, each in plan.components.items() if isinstance(each, Classifier)}
        self._columns = _consecutive({name: each.n_columns for name, each in self._on_tokens.items()})
        self._categories = _consecutive({name: len(each.labels) for name, each in self._classifiers.items()})
        self._n_columns = sum(each.n_columns for each in self._on_tokens.values())
        sites = [each.hidden_dropout for each in self._on_tokens.values() if isinstance(each, Transitions)]
        self._with_fixed_rate = [site.node for site in sites if site.node]
        self._device = CudaDevice(precision) if parameters.ops.device_type == "gpu" else None
        if self._device:
            self.precision = self._device.precision
            self._engines = {name: self._gpu_engine(name, self._device) for name in plan.encoders}
        else:
            # These import Numba.
            from .fused.cpu.check import check_cpu_kernels
            from .fused.cpu.engine import cpu_precision

            self.precision = cpu_precision(precision)
            for spec in plan.encoders.values():
                check_cpu_kernels(spec, self.precision, [TokenHead])
            self._engines = {name: self._cpu_engine(name, parameters, self.precision) for name in plan.encoders}

    def start(self, probe: LabelledBatch) -> None:
        """Run a batch now, so that no step's time includes loading kernels. The parameters are left as they were.

        A GPU's kernels are first checked on it, which may raise `KernelError`. If they pass, the store gets the device.
        """
        parameters = self._parameters
        if self._device:
            self._check_gpu(self._device, probe)
        with parameters.discarding_gradients():
            self.backward(probe)
            collect_gradients(parameters)
        parameters.device = self._device

    def targets(self, gold: Gold) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """A text's rows of `LabelledBatch.targets`, and its row of `LabelledBatch.categories`."""
        targets = np.full((self._n_columns, len(gold.words)), ABSENT, np.int32)
        for name, component in self._on_tokens.items():
            if (own := component.targets(gold)) is not None:
                targets[self._columns[name]] = own
        categories = [value for each in self._classifiers.values() for value in each.targets(gold)]
        return targets.T, np.array(categories, np.float32)

    def backward(self, batch: LabelledBatch, others: Callable[[EncoderStates], float] | None = None) -> float:
        """Add the gradients of the summed losses, and return their sum. A classifier's layers keep their own.

        `others` runs between the encoders' two passes, for the components that are not fused, and returns their loss.
        """
        # The rate is an attribute that saving the weights resets.
        self._set_dropout(self._dropout)
        for engine in self._engines.values():
            engine.forward(batch)
        encoder_of = self._plan.encoder_of
        shared = {}
        for encoder, engine in self._engines.items():
            if others or any(encoder_of.get(name) == encoder for name in self._classifiers):
                states = engine.states()
                shared[encoder] = states, self._parameters.ops.xp.zeros_like(states)
        losses = []
        for name, classifier in self._classifiers.items():
            states, d_states = shared[encoder_of[name]] if name in encoder_of else (_NO_STATES, _NO_STATES)
            losses.append(classifier.backward(batch, batch.categories[:, self._categories[name]], states, d_states))
        if others:
            losses.append(others(shared))
        for encoder, engine in self._engines.items():
            engine.backward(shared[encoder][1] if encoder in shared else None)
        self._parameters.reached[self._tensors] = True
        return reduce(add, losses, sum(engine.loss() for engine in self._engines.values()))

    def _set_dropout(self, rate: float) -> None:
        for node in self._with_dropout:
            node.attrs["dropout_rate"] = rate
        for node in self._with_fixed_rate:
            node.attrs["is_enabled"] = rate > 0

    def _components_on(self, encoder: str) -> list[tuple[TokenComponent, int]]:
        """Each with its first column of targets."""
        names = [name for name in self._on_tokens if self._plan.encoder_of[name] == encoder]
        return [(self._on_tokens[name], self._columns[name].start) for name in names]

    def _cpu_engine(self, encoder: str, parameters: Parameters, precision: str) -> ComponentEngine:
        # This imports Numba.
        from .fused.cpu.components.engine import CpuComponentEngine

        spec = self._plan.encoders[encoder]
        return CpuComponentEngine(
            spec,
            self._components_on(encoder),
            parameters,
            self._data,
            n_columns=self._n_columns,
            cloze=self._cloze if spec.heads else None,
            pool=self._pool,
            precision=precision,
        )

    def _gpu_engine(self, encoder: str, device: CudaDevice) -> ComponentEngine:
        spec = self._plan.encoders[encoder]
        cloze = self._cloze if spec.heads else None
        components = self._components_on(encoder)
        return CudaComponentEngine(spec, components, self._parameters, self._data, cloze=cloze, device=device)

    def _check_gpu(self, device: CudaDevice, probe: LabelledBatch) -> None:
        self._set_dropout(0.0)
        twin = self._parameters.host_twin()
        for encoder, engine in self._engines.items():
            ComponentCheck(
                on_gpu=engine,
                parameters=self._parameters,
                on_cpu=self._cpu_engine(encoder, twin, "fp32"),
                host_parameters=twin,
                components=[component for component, _ in self._components_on(encoder)],
                device=device,
            ).run(probe)


def _consecutive(sizes: Mapping[str, int]) -> dict[str, slice]:
    return {
        name: slice(stop - size, stop)
        for (name, size), stop in zip(sizes.items(), accumulate(sizes.values()), strict=True)
    }


def match_by_text(encoder: Model, heads: Mapping[str, Model]) -> NetworkSpec:
    """The specs of a network whose output for a text is the same in any batch."""
    spec = match_network(encoder, heads)
    if spec.gap != spec.receptive_field:
        raise UnsupportedModel("its mish encoder lets a batch's texts see each other")
    return spec
