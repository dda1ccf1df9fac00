"""Building the user's pipeline, and finding in it the layer to pretrain."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from spacy.language import Language
from spacy.pipeline.tok2vec import Tok2Vec, Tok2VecListener
from spacy.tokens import Doc
from spacy.util import load_model_from_config
from spacy.vocab import Vocab
from thinc.api import Config, Model, fix_random_seed

from ..errors import ConfigError, suggest
from . import memory
from .functions import config_errors
from .load import Settings
from .tree import function_calls, lookup


class NoTok2Vec(ConfigError):
    """The component to pretrain has no layer that gives a vector for each token."""


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The user's pipeline, and the layer in it to pretrain."""

    nlp: Language
    component: str
    layer: str
    # The model that a weights file holds. `spacy train` finds it by `component` and `layer`.
    saved: Model
    # The part that is trained, which gives a vector for each token: `saved`, or the start of its chain.
    tok2vec: Model
    # The dotted name of the config's section that builds `saved`, or of the nearest one above it.
    section: str

    @property
    def unused_warning(self) -> str | None:
        """A warning, if pretraining this layer can't help the pipeline's other components."""
        pipe = self.nlp.get_pipe(self.component)
        others = self.other_trainable
        if isinstance(pipe, Tok2Vec) and others and not pipe.listeners:
            return (
                f"No component listens to {self.component}, so its weights can't help {', '.join(others)}.\n"
                "Give them a spacy.Tok2VecListener.v1, or name one of them in pretraining.component."
            )
        return None

    def dependants(self, config: Config) -> dict[str, str]:
        """The components that are trained on this layer's present weights. Each is "frozen" or else "sourced"."""
        pipe = self.nlp.get_pipe(self.component)
        frozen = lookup(config, "training.frozen_components") or []
        return {
            name: "frozen" if name in frozen else "sourced"
            for name in (pipe.listening_components if isinstance(pipe, Tok2Vec) else [self.component])
            if name in frozen or "source" in config["components"][name]
        }

    def damage(self, config: Config) -> str | None:
        """A message, if there are such components."""
        if not (kinds := self.dependants(config)):
            return None
        return (
            f"New weights in {self.section} damage the components that rely on it: {list_dependants(kinds)}. "
            "A frozen one never recovers, and a sourced one only by training again on all its labels.\n"
            f"{adapting_advice(config, kinds)}"
        )

    @property
    def other_trainable(self) -> list[str]:
        """The trainable components that are not a shared tok2vec."""
        pipes = self.nlp.components
        return [name for name, pipe in pipes if getattr(pipe, "is_trainable", False) and not isinstance(pipe, Tok2Vec)]


def list_dependants(kinds: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({kind})" for name, kind in kinds.items())


def adapting_advice(config: Config, names: Iterable[str]) -> str:
    source = next(filter(None, (config["components"][name].get("source") for name in names)), "PIPELINE")
    return f"To adapt a trained pipeline and keep its accuracy, use: nlp-pretrain init adapt.cfg --from {source}"


def build_pipeline(settings: Settings) -> Pipeline:
    fix_random_seed(settings.seed)
    memory.check_settings(settings)
    nlp = build_nlp(settings.config)
    models = [model for _, pipe in nlp.components if isinstance(model := getattr(pipe, "model", None), Model)]
    component, layer, saved = locate_layer(nlp, settings)
    memory.check_models(models if settings.run.task == "pipeline" else [saved], settings)
    if has_static_vectors(saved):
        require_vectors(nlp.vocab, f"The {component} component uses static vectors")
    docs = sample_docs(nlp)
    # Seeded again, so that the other components have no bearing on these weights.
    fix_random_seed(settings.seed)
    tok2vec = None
    with config_errors(f"The layer to pretrain in components.{component}"):
        # A layer that predicts labels can't be initialised without them, and has no vector for each token.
        is_tok2vec = layer or isinstance(nlp.get_pipe(component), Tok2Vec)
        with nullcontext() if is_tok2vec else suppress(ValueError):
            if "source" not in lookup(settings.config, f"components.{component}"):
                saved.initialize(X=docs)
            tok2vec = _token_encoder(saved, docs)
    if tok2vec is None:
        raise NoTok2Vec(
            f"components.{component} has no layer that gives a vector for each token, so none to pretrain.\n"
            "Add a tok2vec component for it to listen to, or name another in pretraining.component."
        )
    section = _section_of(settings.config, component, layer)
    return Pipeline(nlp=nlp, component=component, layer=layer, saved=saved, tok2vec=tok2vec, section=section)


def find_pipeline(nlp: Language, settings: Settings) -> Pipeline:
    """`build_pipeline` for components that are initialised. A model with no tok2vec stands in for its own."""
    component, layer, saved = locate_layer(nlp, settings)
    tok2vec = _token_encoder(saved, sample_docs(nlp)) or saved
    section = _section_of(settings.config, component, layer)
    return Pipeline(nlp=nlp, component=component, layer=layer, saved=saved, tok2vec=tok2vec, section=section)


def locate_layer(nlp: Language, settings: Settings) -> tuple[str, str, Model]:
    """The component, the layer's name and the model that a weights file holds."""
    component, layer = _locate(nlp, settings.pretraining.component, settings.pretraining.layer)
    model = _model_of(nlp, component)
    return component, layer, model.get_ref(layer) if layer else model


def _section_of(config: Config, component: str, layer: str) -> str:
    """The layer's section in the config as written. Checkpoints identify the model by the settings under it."""
    inner = f"components.{component}.model.tok2vec"
    return inner if layer and isinstance(lookup(config, inner), dict) else f"components.{component}"


def sample_docs(nlp: Language) -> list[Doc]:
    """Input from which layers infer their shapes."""
    return [Doc(nlp.vocab, words=["One", "short", "text"]), Doc(nlp.vocab, words=["and", "another"])]


def has_static_vectors(model: Model) -> bool:
    return any(node.name == "static_vectors" for node in model.walk())


def require_vectors(vocab: Vocab, need: str) -> None:
    if 0 in vocab.vectors.shape:
        raise ConfigError(
            f"{need}, but the pipeline has no word vectors.\n"
            "Set initialize.vectors (usually --paths.vectors) to a pipeline that has some, such as en_core_web_md."
        )


def build_nlp(config: Config) -> Language:
    """The pipeline with its vocab and tokenizer initialised, and no component."""
    config = config.copy()
    config.pop("run", None)
    config.update(pretraining={}, corpora={})
    clear_label_lists(config)
    # A config shared with `spacy train` names weights and labels that don't exist yet.
    config["initialize"].update(init_tok2vec=None, components={})
    with config_errors("The pipeline"):
        nlp = load_model_from_config(config, auto_fill=True)
    with config_errors("[initialize]"), nlp.select_pipes(enable=[]):
        nlp.initialize()
    return nlp


def clear_label_lists(config: Config) -> None:
    """Only a run of ours takes several files of labels. spaCy would refuse the whole config for them."""
    blocks = (block for _, block in function_calls(config.get("corpora"), "corpora"))
    places = [
        (config["paths"], "train"),
        *((each, "path") for each in blocks if each.get("@readers") == "spacy.Corpus.v1"),
    ]
    for section, key in places:
        if isinstance(section.get(key), list):
            section[key] = None


def _model_of(nlp: Language, component: str) -> Model:
    if component not in nlp.component_names:
        raise ConfigError(
            f"pretraining.component: the pipeline has no {component!r}. {suggest(component, nlp.component_names)}"
        )
    model = getattr(nlp.get_pipe(component), "model", None)
    if not isinstance(model, Model):
        raise ConfigError(f"pretraining.component: {component!r} has no network. Name a component that has.")
    return model


def _locate(nlp: Language, component: str, layer: str) -> tuple[str, str]:
    """The component and layer to pretrain. A listener stands for its upstream, and a component for its tok2vec."""
    model = _model_of(nlp, component)
    references = [name for name in model.ref_names if model.has_ref(name)]
    if layer and layer not in references:
        raise ConfigError(f"pretraining.layer: {component} has no layer {layer!r}. {suggest(layer, references)}")
    if not layer and "tok2vec" in references:
        layer = "tok2vec"
    for node in (model.get_ref(layer) if layer else model).walk():
        if isinstance(node, Tok2VecListener):
            return _upstream(nlp, node, component), ""
    return component, layer


def _upstream(nlp: Language, listener: Tok2VecListener, component: str) -> str:
    sources = [name for name, pipe in nlp.components if listener in getattr(pipe, "listeners", [])]
    if not sources:
        raise ConfigError(f"components.{component} listens to a tok2vec that nlp.pipeline doesn't have.")
    # Each matching tok2vec overwrites the listener's input, so the last one before the component counts.
    earlier = nlp.component_names[: nlp.component_names.index(component)]
    return ([name for name in sources if name in earlier] or sources)[-1]


def _token_encoder(model: Model, docs: list[Doc]) -> Model | None:
    """The model, or the start of its chain, that maps each Doc to a row for each token."""
    output = model.predict(docs)
    arrays = output if isinstance(output, list | tuple) else []
    if [len(rows) for rows in arrays if getattr(rows, "ndim", 0) == 2] == [len(doc) for doc in docs]:
        return model if any(node.param_names or node.shims for node in model.walk()) else None
    return _token_encoder(model.layers[0], docs) if ">>" in model.name and model.layers else None
