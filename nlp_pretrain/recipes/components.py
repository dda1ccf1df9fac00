"""The components that `init` can write, and those that a config or a trained pipeline has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from spacy.language import Language

from ..annotation import DEFAULT_SPANS_KEY, FACTORIES, Kind, kind_named
from ..config.tree import lookup
from ..errors import ConfigError

_SAME_ANNOTATION = {"beam_parser": "parser", "beam_ner": "ner", "spancat_singlelabel": "spancat"}


@dataclass(frozen=True)
class Component:
    name: str
    kind: Kind
    # A spancat's n-gram sizes, and a parser's threshold for rare relations. Unset, they are spaCy's defaults.
    sizes: tuple[int, ...] = ()
    min_action_freq: int | None = None
    # A classifier's, as far as they are known.
    categories: frozenset[str] = frozenset()

    def learns(self, kind: Kind) -> bool:
        if kind.is_classifier or kind.factory == "senter":
            return self.kind.is_classifier if kind.is_classifier else self.kind.splits_sentences
        return (self.kind.factory, self.kind.spans_key) == (kind.factory, kind.spans_key)


def stock_component(factory: str) -> Component:
    return Component(factory, kind_named(factory, DEFAULT_SPANS_KEY if factory == "spancat" else ""))


def requested_factories(names: Sequence[str]) -> list[str]:
    """The components of `--pipeline`, but for the tok2vec, which is always there."""
    factories = [name for name in dict.fromkeys(names) if name != "tok2vec"]
    for name in factories or [""]:
        if name not in FACTORIES:
            raise ConfigError(
                f"--pipeline: {name!r} is not one of {', '.join(FACTORIES)}.\n"
                "For others, write a config with `python -m spacy init config`, and give it to --from."
            )
    return factories


def with_unique_names(components: Sequence[Component], taken: Collection[str] = ()) -> list[Component]:
    """Each is named for its factory, with a number if that name is in use."""
    named: dict[str, Component] = {}
    for component in components:
        names = (component.kind.factory + (f"_{number}" if number > 1 else "") for number in count(1))
        name = next(name for name in names if name not in taken and name not in named)
        named[name] = replace(component, name=name)
    return list(named.values())


def component_of(name: str, block: Mapping[str, Any]) -> Component | None:
    """What a section of `[components]` learns, or None if it has none of the stock trainable factories."""
    factory = _SAME_ANNOTATION.get(str(block.get("factory")), str(block.get("factory")))
    if factory not in FACTORIES:
        return None
    if factory != "spancat":
        return Component(name, kind_named(factory))
    sizes = lookup(block, "suggester.sizes") or ()
    if longest := lookup(block, "suggester.max_size"):
        sizes = range(lookup(block, "suggester.min_size") or 1, longest + 1)
    return Component(name, kind_named("spancat", block.get("spans_key", DEFAULT_SPANS_KEY)), tuple(sizes))


def components_of(nlp: Language, names: Sequence[str]) -> list[Component]:
    """The stock trainable components among those named."""
    found = []
    for name in names:
        if component := component_of(name, nlp.get_pipe_config(name)):
            labels = nlp.pipe_labels.get(name, ()) if component.kind.is_classifier else ()
            found.append(replace(component, categories=frozenset(labels)))
    return found
