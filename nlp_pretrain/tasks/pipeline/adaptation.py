"""The trained components that a run starts from, as they were before it. They keep it from forgetting."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from spacy.language import Language
from spacy.training import Example

from ...annotation import kind_named
from ...config.load import Settings
from ...config.trained import Origin, pipeline_origin
from ...errors import some_names
from ...events import Emit, Notice
from ...inference.annotator import PipelineAnnotator
from ...inference.pipeline import InferenceOptions
from ...scoring.coverage import UNSCORED_TYPES
from . import scoring
from .labels import Labels
from .roles import Components


@dataclass(frozen=True, kw_only=True)
class Original:
    """Only the sourced components of `nlp` are used, and they are never changed."""

    nlp: Language
    components: Components
    inference: InferenceOptions
    origins: list[Origin]
    recognizers: list[str]
    # The entity types that those have and the labels lack.
    kept_types: list[str]

    def running(self, names: Collection[str]) -> PipelineAnnotator:
        components = self.components
        return PipelineAnnotator(
            self.nlp, self.inference, [each for each in components.needed_by(names) if each in components.sourced]
        )

    def predict(self, examples: Sequence[Example]) -> list[Example]:
        sourced = [name for name in self.components.sourced if name in self.nlp.pipe_names]
        return scoring.predict(PipelineAnnotator(self.nlp, self.inference, sourced).annotate, examples)


def open_original(
    nlp: Language, components: Components, settings: Settings, labels: Labels, inference: InferenceOptions, emit: Emit
) -> Original:
    """It adds its entities of the types that the labels lack to them, or they would teach it that there are none."""
    sources = sorted({settings.config["components"][name]["source"] for name in components.sourced})
    kinds = components.known_kinds(set(components.sourced) & set(components.learners))
    recognizers = [name for name, kind in kinds.items() if kind.factory == "ner"]
    original = Original(
        nlp=nlp,
        components=components,
        inference=inference,
        origins=list(map(pipeline_origin, sources)),
        recognizers=recognizers,
        kept_types=[],
    )
    docs = [each.reference for each in labels.train if each.reference.has_annotation("ENT_IOB")]
    known = {label for name in recognizers for label in nlp.pipe_labels[name]}
    if not docs or not (kept_types := sorted(known - {span.label_ for doc in docs for span in doc.ents})):
        return original
    emit(Notice(f"Your labels have no {some_names(kept_types)}, so the pipeline keeps its own of those"))
    for doc, own in zip(docs, original.running(recognizers).annotate(docs), strict=True):
        kind_named("ner").take_labels(doc, own, kept_types)
    scored = {span.label_ for example in labels.valid for span in example.reference.ents}
    for example in labels.valid:
        example.reference.user_data[UNSCORED_TYPES] = sorted(set(kept_types) - scored)
    return replace(original, kept_types=kept_types)
