"""The components that `init` can write, and those that a config or a trained pipeline has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, cast, get_args

from spacy.language import Language

from ..config.tree import lookup
from ..data.annotation import Kind, Layer
from ..errors import ConfigError
from ..labels import DEFAULT_SPANS_KEY

# In the order of a pipeline.
KINDS: tuple[Kind, ...] = get_args(Kind)
_SAME_ANNOTATION = {"beam_parser": "parser", "beam_ner": "ner", "spancat_singlelabel": "spancat"}


@dataclass(frozen=True)
class Component:
    name: str
    layer: Layer
    # A spancat's n-gram sizes, and a parser's threshold for rare relations. Unset, they are spaCy's defaults.
    sizes: tuple[int, ...] = ()
    min_action_freq: int | None = None
    # A classifier's, as far as they are known.
    categories: frozenset[str] = frozenset()

    def learns(self, layer: Layer) -> bool:
        if layer.is_classifier or layer.kind == "senter":
            return self.layer.is_classifier if layer.is_classifier else self.layer.splits_sentences
        return (self.layer.kind, self.layer.spans_key) == (layer.kind, layer.spans_key)


def stock_component(kind: Kind) -> Component:
    return Component(kind, Layer(kind, DEFAULT_SPANS_KEY if kind == "spancat" else ""))


def requested_kinds(names: Sequence[str]) -> list[Kind]:
    """The components of `--pipeline`, but for the tok2vec, which is always there."""
    kinds = [name for name in dict.fromkeys(names) if name != "tok2vec"]
    for name in kinds or [""]:
        if name not in KINDS:
            raise ConfigError(
                f"--pipeline: {name!r} is not one of {', '.join(KINDS)}.\n"
                "For others, write a config with `python -m spacy init config`, and give it to --from."
            )
    return cast(list[Kind], kinds)


def with_unique_names(components: Sequence[Component], taken: Collection[str] = ()) -> list[Component]:
    """Each is named by its kind, with a number if that name is in use."""
    named: dict[str, Component] = {}
    for component in components:
        names = (component.layer.kind + (f"_{number}" if number > 1 else "") for number in count(1))
        name = next(name for name in names if name not in taken and name not in named)
        named[name] = replace(component, name=name)
    return list(named.values())


def component_of(name: str, block: Mapping[str, Any]) -> Component | None:
    """What a section of `[components]` learns, or None if it has none of the stock trainable factories."""
    factory = str(block.get("factory"))
    kind = _SAME_ANNOTATION.get(factory, factory)
    if kind not in KINDS:
        return None
    if kind != "spancat":
        return Component(name, Layer(cast(Kind, kind)))
    sizes = lookup(block, "suggester.sizes") or ()
    if longest := lookup(block, "suggester.max_size"):
        sizes = range(lookup(block, "suggester.min_size") or 1, longest + 1)
    return Component(name, Layer("spancat", block.get("spans_key", DEFAULT_SPANS_KEY)), tuple(sizes))


def components_of(nlp: Language, names: Sequence[str]) -> list[Component]:
    """The stock trainable components among those named."""
    found = []
    for name in names:
        if component := component_of(name, nlp.get_pipe_config(name)):
            labels = nlp.pipe_labels.get(name, ()) if component.layer.is_classifier else ()
            found.append(replace(component, categories=frozenset(labels)))
    return found


def describe(layer: Layer) -> str:
    """The annotation's name in a message."""
    if layer.kind == "spancat":
        return f"spans under {layer.spans_key!r}"
    names = {
        "tagger": "fine-grained tags",
        "morphologizer": "parts of speech or morphology",
        "trainable_lemmatizer": "lemmas",
        "senter": "sentence boundaries",
        "parser": "dependencies",
        "ner": "entities",
    }
    return names.get(layer.kind, "categories")
