"""Which kind of model a Hugging Face name or folder is, by its config."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ...checkpoint.exporter import read_origin
from ...labels.tags import tag_scheme, with_position
from ..encoder import needs_extra
from .base import CLASSIFIERS, Offer
from .names import are_among, entailment_class, named


def offer_saved(name: str, labels: Sequence[str], encoding: str | None) -> Offer | None:
    if "teacher_format" not in (meta := read_origin(Path(name)) or {}):
        return None
    with needs_extra():
        from .saved import SavedModel, saved_kinds
    kinds = saved_kinds(name, meta)
    return Offer(
        factories=tuple(dict.fromkeys(kind.factory for kind in kinds)),
        kinds=kinds,
        lang=meta["lang"],
        own_labels=tuple(label for own in kinds.values() for label in own),
        is_encoder=True,
        open=partial(SavedModel, meta=meta),
    )


def offer_hub_model(name: str, labels: Sequence[str], encoding: str | None) -> Offer | None:
    if not (find_spec("torch") and find_spec("transformers")):
        return None
    with needs_extra():
        from ...huggingface.loading import load_config
        from ...huggingface.sentences import sentence_config
        from .heads import SequenceHead, TokenHead
        from .zero_shot import EntailmentModel, SimilarityModel
    config = load_config(name)
    architecture = "".join(config.architectures or ())
    own = [str(label) for _, label in sorted((config.id2label or {}).items())]
    is_classifier = architecture.endswith("ForSequenceClassification")
    if is_classifier and labels and entailment_class(own) is not None and not are_among(labels, own):
        return Offer(factories=CLASSIFIERS, is_encoder=True, prefers_examples=True, open=EntailmentModel)
    if architecture.endswith("ForTokenClassification"):
        own = named(own, labels)
        scheme = tag_scheme(own) if "O" in own or any(map(with_position, own)) else {}
        types = tuple(dict.fromkeys(tag.label for tag in scheme.values() if tag.label))
        opener = partial(TokenHead, classes=own)
        return Offer(
            factories=("ner" if types else "tagger",), own_labels=types or tuple(own), is_encoder=True, open=opener
        )
    is_multilabel = config.problem_type == "multi_label_classification"
    # With one output, it gives a rating or a relevance.
    if is_classifier and config.problem_type != "regression" and (is_multilabel or len(own) > 1):
        own = named(own, labels)
        factories = CLASSIFIERS[1:] if is_multilabel else CLASSIFIERS
        return Offer(
            factories=factories, own_labels=tuple(own), is_encoder=True, open=partial(SequenceHead, classes=own)
        )
    if labels and sentence_config(name):
        return Offer(factories=CLASSIFIERS, is_encoder=True, prefers_examples=True, open=SimilarityModel)
    return None
