"""The user's pipeline, initialised for training, with the trained components' parameters in one store."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.pipeline import (
    DependencyParser,
    EditTreeLemmatizer,
    EntityRecognizer,
    EntityRuler,
    Morphologizer,
    MultiLabel_TextCategorizer,
    SentenceRecognizer,
    SpanCategorizer,
    Tagger,
    TextCategorizer,
    Tok2Vec,
)
from spacy.training import Example
from spacy.util import load_model_from_config
from spacy.vocab import Vocab
from thinc.api import Config, Model, fix_random_seed, noop, set_dropout_rate

from ...annotation.scores import CALIBRATION
from ...annotation.store import is_raw_text
from ...config.functions import config_errors
from ...config.load import Settings
from ...config.pipeline import (
    Pipeline,
    clear_label_lists,
    find_pipeline,
    has_static_vectors,
    require_vectors,
    sample_docs,
)
from ...config.tree import inline_references, lookup
from ...engines.corrections import correct_gradients
from ...engines.parameters import Parameters
from ...engines.pipeline import CLOZE_HEAD
from ...errors import InputError, PretrainError
from ...objectives import Objective
from ...optim.base import StateDict
from ..tok2vec.weights import load_weights
from .redaction import add_lemma_rules, redacted
from .roles import Roles, model_of

_WITH_LABEL_DATA = (
    Tagger,
    Morphologizer,
    DependencyParser,
    EntityRecognizer,
    TextCategorizer,
    MultiLabel_TextCategorizer,
)


@dataclass(frozen=True, kw_only=True)
class Student:
    pipeline: Pipeline
    roles: Roles
    parameters: Parameters
    # The pretraining objective's head, where a trained tok2vec is adapted. It is no part of the pipeline.
    cloze_head: Model | None
    # Each new component's labels as they were initialised, if `build_student` can do without examples given these.
    label_data: dict[str, Any] | None

    @property
    def nlp(self) -> Language:
        return self.pipeline.nlp

    @property
    def tunable(self) -> dict[str, Any]:
        """The classifiers of several categories whose threshold the user has not set."""
        pipes = {name: self.nlp.get_pipe(name) for name in self.roles.trained if name in self.roles.supervised}
        multilabel = (name for name, pipe in pipes.items() if type(pipe) is MultiLabel_TextCategorizer)
        return {name: pipes[name] for name in multilabel if self.nlp.get_pipe_config(name)["threshold"] == 0.5}

    def weights_file(self) -> bytes:
        # The rate is an attribute that is saved too, and each step sets it anew.
        set_dropout_rate(self.pipeline.saved, 0.0)
        return self.pipeline.saved.to_bytes()

    def values(self) -> StateDict:
        """A copy of the weights, under a state dict's names."""
        parameters = self.parameters
        to_numpy = parameters.ops.to_numpy
        values = {f"values/{each.name}": to_numpy(each.view(parameters.values)).copy() for each in parameters.tensors}
        shims = {f"shims/{i}": np.frombuffer(shim.to_bytes(), np.uint8) for i, shim in enumerate(parameters.shims)}
        thresholds = {f"thresholds/{name}": np.array(pipe.cfg["threshold"]) for name, pipe in self.tunable.items()}
        return values | shims | thresholds

    def check_layers(self) -> None:
        """Refuse to go on if a component has replaced a layer, since the new one would never be trained."""
        stored = {id(tensor.node) for tensor in self.parameters.tensors}
        for name in self.roles.trained:
            nodes = model_of(self.nlp, name).walk()
            if any(id(node) not in stored and any(map(node.has_param, node.param_names)) for node in nodes):
                raise PretrainError(
                    f"The {name} component has met a new label, from an augmenter or a component before it.\n"
                    f"Give it all its labels in [initialize.components.{name}], or have one example of each."
                )

    def fits(self, state_dict: StateDict) -> bool:
        tensors = self.parameters.tensors
        return all(getattr(state_dict.get(f"values/{each.name}"), "shape", None) == each.shape for each in tensors)

    def load(self, weights_file: bytes, values: StateDict) -> None:
        """Another student's weights. The file is needed for the layers' attributes, such as their hash seeds."""
        if self.pipeline.component in self.roles.trained:
            self.pipeline.saved.from_bytes(weights_file)
            self.parameters.copy_from_layers()
        self.load_values(values)

    def load_tok2vec(self, weights: bytes, source: str) -> None:
        """`source` names the weights in an error."""
        load_weights(self.pipeline, weights, source)
        self.parameters.copy_from_layers()

    def load_values(self, state_dict: StateDict) -> None:
        parameters = self.parameters
        for tensor in parameters.tensors:
            tensor.view(parameters.values)[...] = parameters.ops.asarray(state_dict[f"values/{tensor.name}"])
        parameters.update_host_layers()
        for name, pipe in self.tunable.items():
            pipe.cfg["threshold"] = float(state_dict.get(f"thresholds/{name}", 0.5))
        for index, shim in enumerate(parameters.shims):
            shim.from_bytes(state_dict[f"shims/{index}"].tobytes())


def build_student(
    settings: Settings,
    roles: Roles,
    sample: Sequence[Example],
    vocab: Vocab,
    objective: Objective | None = None,
    *,
    label_data: Mapping[str, Any] | None = None,
    for_training: bool = True,
) -> Student:
    """The components take their labels from `label_data`, or else from `sample`, whose labelled texts are on `vocab`.

    Equal arguments give equal students. One that is not `for_training` gets no word of the sample's raw texts.
    """
    label_data = label_data or {}
    components = roles.components
    fix_random_seed(settings.seed)
    with config_errors("The pipeline"):
        nlp = load_model_from_config(_student_config(settings), vocab=vocab, auto_fill=True)
    # In a fit on the labels alone, a new component that only a teacher teaches has nothing to take its labels from.
    for name in set(components.learners) - {*components.sourced, *roles.trained}:
        nlp.disable_pipe(name)
    for name, pipe in nlp.pipeline:
        has_labels = name in components.sourced or lookup(settings.config, f"initialize.components.{name}.labels")
        if isinstance(pipe, EditTreeLemmatizer):
            if not has_labels:
                add_lemma_rules(pipe, sample, for_training=for_training)
            # spaCy leaves this empty in a loaded lemmatizer, which would then learn its first class for every word.
            for label, tree in enumerate(pipe.labels):
                pipe.tree2label.setdefault(tree, label)
        elif isinstance(pipe, SpanCategorizer) and not has_labels and name in roles.supervised:
            _require_spans(name, pipe.key, sample)
    sample = [redacted(example, vocab) if is_raw_text(example) else example for example in sample]
    with config_errors("The pipeline", "can't be initialised from the labels"):
        with nlp.select_pipes(disable=[name for name in nlp.pipe_names if name in (*components.sourced, *label_data)]):
            nlp.initialize(lambda: sample)
        for name, labels in label_data.items():
            nlp.get_pipe(name).initialize(lambda: sample, nlp=nlp, labels=deepcopy(labels))  # type: ignore[attr-defined]
        for name, kind in components.known_kinds(roles.trained).items():
            if name in roles.supervised and (name in components.sourced or kind.factory == "ner"):
                _add_labels(nlp, name, {label for each in sample for label in kind.output_labels(each.reference)})
            # An entity recognizer replaces its output layer when it meets a new label, even one that is preset.
            if kind.factory == "ner":
                _add_labels(nlp, name, _preset_entity_labels(nlp, name))
    for name in roles.trained:
        if has_static_vectors(model_of(nlp, name)):
            require_vectors(nlp.vocab, f"The {name} component uses static vectors")
        correct_gradients(model_of(nlp, name))
        # That of a sourced component no longer holds.
        getattr(nlp.get_pipe(name), "cfg", {}).pop(CALIBRATION, None)
    pipeline = find_pipeline(nlp, settings)
    heads = {f"head.{name}": model_of(nlp, name) for name in roles.trained}
    if objective:
        width = pipeline.tok2vec.predict(sample_docs(nlp))[0].shape[1]
        heads[CLOZE_HEAD] = objective.head(width, objective.output_width(vocab))
    encoder = pipeline.saved if pipeline.component in roles.trained else noop()
    return Student(
        pipeline=pipeline,
        roles=roles,
        parameters=Parameters(encoder, heads),
        cloze_head=heads.get(CLOZE_HEAD),
        label_data=_label_data(nlp, settings, roles),
    )


def _require_spans(name: str, key: str, sample: Sequence[Example]) -> None:
    if any(example.reference.spans.get(key) for example in sample):
        return
    if any(key in example.reference.spans for example in sample if is_raw_text(example)):
        raise InputError(
            f'The {name} component has nothing to learn: the teacher found no span under "{key}" in the raw text.\n'
            "Give it text that has such spans, or a larger budget, or give labels with --paths.train."
        )
    raise InputError(f'The {name} component has nothing to learn: the labels have no span under "{key}".')


def _label_data(nlp: Language, settings: Settings, roles: Roles) -> dict[str, Any] | None:
    """None unless every component is a new, stock one whose labels are all that it takes from the examples."""
    if roles.components.sourced or any(settings.config["initialize"]["components"].values()):
        return None
    if any(type(pipe) not in (*_WITH_LABEL_DATA, Tok2Vec, SentenceRecognizer) for _, pipe in nlp.components):
        return None
    return {
        name: deepcopy(pipe.label_data)
        for name, pipe in nlp.pipeline
        if isinstance(pipe, _WITH_LABEL_DATA) and pipe.label_data
    }


def _student_config(settings: Settings) -> Config:
    """With its variables kept, since the exported pipeline's config is made from it."""
    config = settings.written.copy()
    inline_references(config, settings.config, ["run", "pretraining"])
    config.pop("run", None)
    config["pretraining"] = {}
    config["initialize"]["init_tok2vec"] = None
    clear_label_lists(config)
    return config


def _preset_entity_labels(nlp: Language, name: str) -> set[str]:
    """Those that the components before this one can set."""
    return {
        label
        for _, pipe in nlp.components[: nlp.component_names.index(name)]
        if isinstance(pipe, EntityRuler | EntityRecognizer) or getattr(pipe, "annotate_ents", False)
        for label in pipe.labels  # type: ignore[attr-defined]
    }


def _add_labels(nlp: Language, name: str, labels: set[str]) -> None:
    """Give an initialised component an output for each label that it lacks."""
    pipe = nlp.get_pipe(name)
    model = model_of(nlp, name)
    known = set(pipe.labels)  # type: ignore[attr-defined]
    new = sorted(labels - known)
    if isinstance(pipe, Tagger):
        new = [label for label in new if not label.startswith(pipe.cfg.get("neg_prefix") or "\0")]
    if new and isinstance(pipe, Tagger | SpanCategorizer):
        _grow_output(model, len(new))
    for label in new:
        pipe.add_label(label)  # type: ignore[attr-defined]
    # spaCy hides new classes until training meets them, and keeps that state outside the weights.
    model.attrs.get("unseen_classes", set()).clear()


def _grow_output(model: Model, count: int) -> None:
    """Add outputs that start as the least likely. spaCy's tagger and span categorizer can't be resized."""
    output = model.get_ref("output_layer" if model.has_ref("output_layer") else "scorer")
    (linear,) = (node for node in output.walk() if "W" in node.param_names)
    size = linear.get_dim("nO")
    xp = linear.ops.xp
    weights, bias = linear.get_param("W"), linear.get_param("b")
    # Thinc lets a dimension change only while its layer has no parameters.
    for name in ("W", "b"):
        linear.set_param(name, None)
    for node in model.walk():
        if node.has_dim("nO") and node.get_dim("nO") == size and any(each is linear for each in node.walk()):
            node.set_dim("nO", size + count, force=True)
    linear.set_param("W", xp.pad(weights, ((0, count), (0, 0))))
    linear.set_param("b", xp.pad(bias, (0, count), constant_values=min(float(bias.min()), 0.0)))
