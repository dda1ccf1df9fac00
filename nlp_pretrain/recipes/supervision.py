"""What a pipeline run can learn from: the labels, and a teacher that needs none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import ConfigError, some_names
from ..events import Emit, Notice, RunWarning
from .components import FACTORIES, Component, stock_component
from .labels import LabelFiles
from .teachers import KnownTeacher, OfferingTeacher


@dataclass(frozen=True)
class Supervision:
    labels: LabelFiles
    teacher: KnownTeacher | None

    def components(self) -> list[Component]:
        """The teacher's trainable components, and one for each further kind of annotation in the labels."""
        labelled = self.labels.components()
        found = self.teacher.components(labelled) if self.teacher else []
        found += [each for each in labelled if not is_learned(each, found)]
        return sorted(found, key=lambda each: FACTORIES.index(each.kind.factory))

    def requested(self, factories: Sequence[str]) -> list[Component]:
        """The components of these kinds, with a spancat for each key that is annotated."""
        available = self.components()
        return [
            component
            for factory in factories
            for component in [each for each in available if each.kind.factory == factory] or [stock_component(factory)]
        ]

    def fit(self, component: Component, emit: Emit) -> Component:
        """The new component, with the settings that depend on the labels."""
        if component.kind.is_classifier and isinstance(self.teacher, OfferingTeacher):
            component = replace(component, categories=component.categories.union(self.teacher.labels))
        return self.labels.fit(component, emit)

    def require(self, components: Sequence[Component], remedy: str) -> None:
        """Refuse new components that would have nothing to learn from."""
        for component in components:
            kind = component.kind
            if self.teacher and self.teacher.annotates(kind):
                continue
            if not self.labels.annotate(kind):
                sources = [f"the labels have {self.labels.summary()}"] if self.labels.docs else ["there is no --train"]
                sources += [f"{self.teacher.name} predicts none"] if self.teacher else []
                raise ConfigError(
                    f"The {component.name} has no {kind.description} to learn from: {', and '.join(sources)}.\n"
                    f"Give --train labels that have them, or {remedy}."
                )
            if kind.factory == "textcat" and len(self.labels.categories) < 2:
                raise ConfigError(
                    f"A textcat needs two categories or more, and the labels have only {self.labels.categories[0]!r}.\n"
                    "For a yes-or-no question, use a textcat_multilabel."
                )

    def report(self, components: Sequence[Component], emit: Emit, *, checks_tokens: bool = True) -> None:
        """Say what is wrong in the labels, and what in them no component learns."""
        self.labels.report(emit, checks_tokens=checks_tokens)
        if unused := [each.kind for each in self.labels.components() if not is_learned(each, components)]:
            emit(Notice(f"No component learns the labels' {', '.join(each.description for each in unused)}."))
        names = self.labels.categories
        if names and any(each.kind.is_classifier for each in components):
            emit(Notice(f"Categories: {some_names(names, 12)}."))
        if len(names) == 1 and all(doc.cats.get(names[0], 1) for doc in self.labels.docs):
            emit(RunWarning(f"Every text has the category {names[0]!r}. Label some that don't have it too."))


def is_learned(annotation: Component, components: Sequence[Component]) -> bool:
    return any(each.learns(annotation.kind) for each in components)
