"""What every kind of annotation has in common."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from spacy.tokens import Doc
from spacy.training import Example

from .gold import Gold
from .store import AnnotatedText


@dataclass(frozen=True)
class Kind:
    """What one component predicts. As it stands, that is a string for each token."""

    # spaCy's stock component for it, and what that declares that it assigns.
    factory: ClassVar[str]
    component: ClassVar[type]
    assigns: ClassVar[str]
    # Its name in a message.
    noun: ClassVar[str]
    # The token attributes that hold it.
    attributes: ClassVar[tuple[str, ...]] = ()
    is_classifier: ClassVar[bool] = False
    splits_sentences: ClassVar[bool] = False
    # Whether users name its labels, so that files and models may differ in them. The others have a scheme's own.
    has_chosen_labels: ClassVar[bool] = False

    # A spancat's key in `doc.spans`.
    spans_key: str = ""
    # A text classifier's keys in `doc.cats`. Empty means all of them.
    categories: tuple[str, ...] = ()

    @classmethod
    def of(cls, pipe: Any) -> "Kind | None":
        """For an instance of `component`."""
        return cls()

    def narrowed_to(self, pipe: Any) -> "Kind":
        """With what is known only once its component is initialised."""
        return self

    @property
    def description(self) -> str:
        return self.noun

    def is_in(self, doc: Doc) -> bool:
        """Whether any of the Doc is annotated with it, if only as having none."""
        return any(map(doc.has_annotation, self.attributes))

    def has_values(self, doc: Doc) -> bool:
        """Whether there is something in the Doc to learn. spaCy's converters write "-" or "_" for no value."""
        return any(label not in ("-", "_") for _, label in self.labelled(doc))

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        """Each use of a label, with what it is a label of. That is equal for two Docs of the same text."""
        for token, key in zip(doc, doc.to_array(self.attributes[0]).tolist(), strict=True):
            if key:
                yield (token.idx, len(token)), doc.vocab.strings[key]

    def output_labels(self, doc: Doc) -> Iterator[str]:
        """Those for which a component that learns from the Doc needs an output."""
        return (label for _, label in self.labelled(doc))

    def relabel(self, doc: Doc, names: Mapping[str, str]) -> None:
        """Replace the labels in `names`. One whose new name is empty is removed."""
        attribute = f"{self.attributes[0].lower()}_"
        for token in doc:
            if (label := getattr(token, attribute)) in names:
                setattr(token, attribute, names[label])

    def take_labels(self, doc: Doc, other: Doc, labels: Collection[str]) -> None:
        """If it `has_chosen_labels`: give the Doc what `other`, which has the same tokens, has of these."""
        raise NotImplementedError

    def store(self, doc: Doc, text: AnnotatedText) -> None:
        for attribute in self.attributes:
            text.add_column(doc, attribute)

    @classmethod
    def read_columns(cls, gold: Gold) -> bool:
        """Fill in `gold` from its columns. False if they have this kind, and only `align` can."""
        return True

    def align(self, example: Example, gold: Gold) -> None:
        """Fill in `gold` from an example whose two Docs may have different tokens."""
        for attribute in self.attributes:
            gold.columns[attribute] = example.get_aligned(attribute, as_string=True)

    def for_update(self, example: Example) -> Example:
        """As its component's own `update` needs it."""
        return example
