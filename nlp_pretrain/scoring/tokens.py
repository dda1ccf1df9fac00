"""spaCy's metrics for annotations of tokens: tags, features, lemmas and trees. Tests hold them to spaCy's own."""

from collections.abc import Callable, Iterator
from functools import partial

from spacy.tokens import Token
from spacy.training import Example

from .counts import Counts, GroupedTexts, Item, Items, Metrics

_UNSCORED_RELATIONS = ("p", "punct")


def score_attribute(attribute: str, texts: GroupedTexts) -> Metrics:
    """For "tag", "pos", "morph" or "lemma"."""
    has_labels = attribute in ("tag", "pos")

    def values(token: Token) -> list[Item]:
        value = token.morph.key if attribute == "morph" else getattr(token, attribute)  # type: ignore[attr-defined]
        return [(getattr(token, f"{attribute}_") if has_labels else "", value)]

    counts = Counts(texts, partial(_token_items, values, lambda token: bool(values(token)[0][1])))
    if not counts.occurs():
        return {}
    table: Metrics = {f"{attribute}_per_type": counts.table()} if has_labels else {}
    return {f"{attribute}_acc": counts.micro()["f"], **table}


def score_features(texts: GroupedTexts) -> Metrics:
    def features(token: Token) -> list[Item]:
        return list(token.morph.to_dict().items())

    counts = Counts(texts, partial(_token_items, features, lambda token: bool(len(token.morph))))
    return {**counts.micro("morph_micro_"), "morph_per_feat": counts.table()} if counts.occurs() else {}


def score_trees(texts: GroupedTexts) -> Metrics:
    arcs = {example: _arcs(example) for example in texts.examples}

    def unlabelled(example: Example) -> Items:
        true, predicted = ([("", *arc[1:]) for arc in each] for each in arcs[example])
        return true, predicted

    counts = Counts(texts, arcs.__getitem__)
    if not counts.occurs():
        return {}
    return {
        "dep_uas": Counts(texts, unlabelled).micro()["f"],
        "dep_las": counts.micro()["f"],
        "dep_las_per_type": counts.table(),
    }


def _token_items(
    values: Callable[[Token], list[Item]], is_annotated: Callable[[Token], bool], example: Example
) -> Items:
    true = {token.i: values(token) for token in example.reference if is_annotated(token)}
    pairs = zip(example.predicted, _aligned(example), strict=True) if true else ()
    predicted = {(*value, i) for token, i in pairs if i in true and not token.is_space for value in values(token)}
    return [(*value, i) for i, each in true.items() for value in each], predicted


def _arcs(example: Example) -> Items:
    """A token with no head in the reference is left out. spaCy also leaves out its position in every later text."""
    reference = example.reference
    aligned = list(_aligned(example))
    true = [(token.dep_.lower(), token.i, token.head.i) for token in reference if token.dep]
    matched: set[Item] = set()
    unaligned: list[Item] = []
    for token, own in zip(example.predicted, aligned, strict=True):
        relation, head = token.dep_.lower(), aligned[token.head.i]
        if token.is_space or relation in _UNSCORED_RELATIONS or (own is not None and not reference[own].dep):
            continue
        if own is None or head is None:
            unaligned.append(("", None, None))
        else:
            matched.add((relation, own, head))
    return [arc for arc in true if arc[0] not in _UNSCORED_RELATIONS], [*matched, *unaligned]


def _aligned(example: Example) -> Iterator[int | None]:
    """For each predicted token, the reference's token that it lies in, if that is one."""
    alignment = example.alignment.x2y
    indices, start = alignment.data.tolist(), 0
    for length in alignment.lengths.tolist():
        yield indices[start] if length == 1 else None
        start += length
