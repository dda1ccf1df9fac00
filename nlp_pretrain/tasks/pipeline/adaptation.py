"""The trained components that a run starts from, as they were before it. They keep it from forgetting."""

from collections.abc import Collection, Sequence

from spacy.language import Language
from spacy.training import Example

from ...annotation.entities import add_entities
from ...config.load import Settings
from ...errors import some_names
from ...events import Emit, Notice
from ...inference.annotator import PipelineAnnotator, pipeline_origin
from ...scoring.coverage import UNSCORED_TYPES
from . import scoring
from .annotation_stage import Annotator
from .export import Origin
from .labels import Labels
from .roles import Components, Roles


class Original:
    def __init__(self, nlp: Language, components: Components, settings: Settings) -> None:
        """Only the sourced components of `nlp` are used, and they are never changed."""
        self._nlp = nlp
        self._components = components
        self._sources = sorted({settings.config["components"][name]["source"] for name in components.sourced})
        kinds = components.known_kinds(set(components.sourced) & set(components.learners))
        self._recognizers = [name for name, kind in kinds.items() if kind.factory == "ner"]
        # The entity types that the recognizer has and the labels lack.
        self._kept_types: list[str] = []

    def origins(self) -> list[Origin]:
        return [pipeline_origin(name) for name in self._sources]

    def complete_entities(self, labels: Labels, emit: Emit) -> None:
        """Add its entities of the types that the labels lack, which would otherwise teach it that there are none."""
        docs = [each.reference for each in labels.train if each.reference.has_annotation("ENT_IOB")]
        known = {label for name in self._recognizers for label in self._nlp.pipe_labels[name]}
        self._kept_types = sorted(known - {span.label_ for doc in docs for span in doc.ents}) if docs else []
        if not self._kept_types:
            return
        emit(Notice(f"Your labels have no {some_names(self._kept_types)}, so the pipeline keeps its own of those"))
        for doc, own in zip(docs, self._running(self._recognizers).annotate(docs), strict=True):
            add_entities(doc, own, self._kept_types)
        scored = {span.label_ for example in labels.valid for span in example.reference.ents}
        for example in labels.valid:
            example.reference.user_data[UNSCORED_TYPES] = sorted(set(self._kept_types) - scored)

    def predict(self, examples: Sequence[Example]) -> list[Example]:
        sourced = [name for name in self._components.sourced if name in self._nlp.pipe_names]
        return scoring.predict(PipelineAnnotator(self._nlp, sourced).annotate, examples, lambda: None)

    def annotator(self, roles: Roles, key: str, *, keeps_entity_types: bool) -> Annotator | None:
        """For the components that are rehearsed. `key` covers its weights."""
        kept_types = self._kept_types if keeps_entity_types else []
        if not (names := [*roles.rehearsed, *(self._recognizers if kept_types else [])]):
            return None
        return Annotator(
            annotate=self._running(names).annotate,
            kinds=list(self._components.known_kinds(roles.rehearsed).values()),
            key=[key, names],
            nlp=self._nlp,
            entity_labels=kept_types,
        )

    def _running(self, names: Collection[str]) -> PipelineAnnotator:
        components = self._components
        return PipelineAnnotator(
            self._nlp, [each for each in components.needed_by(names) if each in components.sourced]
        )
