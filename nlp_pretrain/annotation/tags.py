"""A class for each token: tags, morphology and lemmas."""

from collections.abc import Hashable, Iterator, Mapping

from spacy.pipeline import EditTreeLemmatizer, Morphologizer, Tagger
from spacy.tokens import Doc

from .kind import Kind


class Tags(Kind):
    factory, component, assigns = "tagger", Tagger, "token.tag"
    noun = "fine-grained tags"
    attributes = ("TAG",)


class Morphology(Kind):
    factory, component, assigns = "morphologizer", Morphologizer, "token.pos"
    noun = "parts of speech or morphology"
    attributes = ("POS", "MORPH")

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        for token in doc:
            if token.pos or token.has_morph():
                features = token.morph.to_dict() | ({Morphologizer.POS_FEAT: token.pos_} if token.pos else {})
                yield (token.idx, len(token)), doc.vocab.strings[doc.vocab.morphology.add(features)]

    def has_values(self, doc: Doc) -> bool:
        return self.is_in(doc)

    def relabel(self, doc: Doc, names: Mapping[str, str]) -> None:
        for token, (_, label) in zip((t for t in doc if t.pos or t.has_morph()), list(self.labelled(doc)), strict=True):
            if label in names:
                features = _features(names[label])
                token.pos_ = features.pop(Morphologizer.POS_FEAT, "")
                token.set_morph(features if names[label] else None)  # type: ignore[attr-defined]


class Lemmas(Kind):
    factory, component, assigns = "trainable_lemmatizer", EditTreeLemmatizer, "token.lemma"
    noun = "lemmas"
    attributes = ("LEMMA",)

    def output_labels(self, doc: Doc) -> Iterator[str]:
        """Its outputs are edit trees."""
        return iter(())


def _features(label: str) -> dict[str, str]:
    return dict(feature.split("=", 1) for feature in label.split("|") if "=" in feature)
