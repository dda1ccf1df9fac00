"""A text's categories. A model gives probabilities for them."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from spacy.pipeline import MultiLabel_TextCategorizer, TextCategorizer
from spacy.tokens import Doc

from .kind import Kind
from .store import FINAL_CATS, AnnotatedText


class Categories(Kind):
    factory, assigns = "textcat_multilabel", "doc.cats"
    component: ClassVar[type] = MultiLabel_TextCategorizer
    noun = "categories"
    is_classifier = has_chosen_labels = True

    @classmethod
    def of(cls, pipe: Any) -> Kind | None:
        """We compute a classifier's loss ourselves, and a subclass may have another."""
        return cls() if type(pipe) is cls.component else None

    def narrowed_to(self, pipe: Any) -> Kind:
        return replace(self, categories=tuple(pipe.labels))

    def is_in(self, doc: Doc) -> bool:
        return bool(self._own(doc))

    def has_values(self, doc: Doc) -> bool:
        return self.is_in(doc)

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        """The categories that the text has, or most likely has."""
        return (((), name) for name, value in self._own(doc).items() if value >= 0.5)

    def output_labels(self, doc: Doc) -> Iterator[str]:
        return iter(doc.cats)

    def relabel(self, doc: Doc, names: Mapping[str, str]) -> None:
        """Categories that become one have the sum of their probabilities."""
        cats: dict[str, float] = {}
        for name, value in doc.cats.items():
            if new := names.get(name, name):
                cats[new] = min(1.0, cats.get(new, 0.0) + value)
        doc.cats = cats

    def take_labels(self, doc: Doc, other: Doc, labels: Collection[str]) -> None:
        doc.cats |= {name: other.cats[name] for name in labels if name in other.cats}

    def store(self, doc: Doc, text: AnnotatedText) -> None:
        text.cats |= self._own(doc)
        text.final_cats = doc.user_data.get(FINAL_CATS, text.final_cats)

    def _own(self, doc: Doc) -> dict[str, float]:
        return {name: float(doc.cats[name]) for name in self.categories or doc.cats if name in doc.cats}


class ExclusiveCategories(Categories):
    factory, component = "textcat", TextCategorizer

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        cats = self._own(doc)
        if any(cats.values()):
            yield (), max(cats, key=cats.__getitem__)

    def relabel(self, doc: Doc, names: Mapping[str, str]) -> None:
        super().relabel(doc, names)
        if total := sum(doc.cats.values()):
            doc.cats = {name: value / total for name, value in doc.cats.items()}

    def take_labels(self, doc: Doc, other: Doc, labels: Collection[str]) -> None:
        rest = 1 - sum(other.cats.get(name, 0.0) for name in labels)
        doc.cats = {name: value * rest for name, value in doc.cats.items()}
        super().take_labels(doc, other, labels)
