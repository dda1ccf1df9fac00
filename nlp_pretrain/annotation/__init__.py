"""The kinds of annotation, a file for each, and the store of model-labelled texts."""

from .categories import Categories, ExclusiveCategories
from .entities import Entities
from .kind import Kind
from .spans import DEFAULT_SPANS_KEY, Spans
from .tags import Lemmas, Morphology, Tags
from .trees import Sentences, Trees

__all__ = ["DEFAULT_SPANS_KEY", "FACTORIES", "Kind", "kind_named", "kind_of"]

# By spaCy's stock factory, in the order of a pipeline.
_KINDS: dict[str, type[Kind]] = {
    each.factory: each
    for each in (Tags, Morphology, Lemmas, Sentences, Trees, Entities, Spans, ExclusiveCategories, Categories)
}
FACTORIES = tuple(_KINDS)


def kind_named(factory: str, spans_key: str = "", categories: tuple[str, ...] = ()) -> Kind:
    return _KINDS[factory](spans_key, categories)


def kind_of(pipe: object) -> Kind | None:
    """What a component predicts, or None if it is of no kind that we can train from annotations."""
    by_class = {each.component: each for each in _KINDS.values()}
    found = next((by_class[base] for base in type(pipe).__mro__ if base in by_class), None)
    return found.of(pipe) if found else None
