"""Components with a softmax on each token, as `spacy.Tagger` builds it. They differ only in their targets."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from spacy.morphology import Morphology as Features

from ....annotation.gold import Gold
from ..matching import UnsupportedModel
from .base import UNKNOWN, TokenComponent, layers_of

# A target of `FIRST_NEGATIVE - k` says only that the class is not k.
FIRST_NEGATIVE = UNKNOWN - 1


class TokenSoftmax(TokenComponent):
    """The target is a class. The true class gets 1 - `smoothing`, and the others share the rest."""

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        self.tok2vec, wrapper = layers_of(pipe.model, "chain", None, "with_array")
        (self.output,) = layers_of(wrapper, "with_array", "softmax")
        self.n_classes: int = self.output.get_dim("nO")
        self.smoothing = float(pipe.cfg.get("label_smoothing") or 0)
        if self.output.attrs["softmax_temperature"] != 1:
            raise UnsupportedModel("its softmax has a temperature")


class Tags(TokenSoftmax):
    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        self._classes: dict[str | None, int] = {label: index for index, label in enumerate(pipe.labels)}
        if prefix := pipe.cfg.get("neg_prefix"):
            self._classes |= {prefix + label: FIRST_NEGATIVE - index for index, label in enumerate(pipe.labels)}
        self._classes |= {None: UNKNOWN, "": UNKNOWN}

    def targets(self, gold: Gold) -> Sequence[int] | None:
        try:
            return [self._classes[tag] for tag in gold.columns["TAG"]] if "TAG" in gold.columns else None
        except KeyError as error:
            raise self.new_label_error(error) from None


class Morphology(TokenSoftmax):
    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        self._classes = {label: index for index, label in enumerate(pipe.labels)}
        self._class_of = cache(self._find_class)

    def targets(self, gold: Gold) -> Sequence[int] | None:
        columns = gold.columns
        return list(map(self._class_of, columns["POS"], columns["MORPH"])) if "POS" in columns else None

    def _find_class(self, pos: str | None, morph: str | None) -> int:
        if pos is None or morph is None or not (pos or morph):
            return UNKNOWN
        vocab = self.pipe.vocab
        features = Features.feats_to_dict(morph) | ({self.pipe.POS_FEAT: pos} if pos else {})
        return self._classes.get(vocab.strings[vocab.morphology.add(features)], UNKNOWN)


class SentenceStarts(TokenSoftmax):
    def targets(self, gold: Gold) -> Sequence[int] | None:
        starts = gold.columns.get("SENT_START")
        return starts and [UNKNOWN if start is None else int(start == 1) for start in starts]


class Lemmas(TokenSoftmax):
    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        self._class_of = cache(self._find_class)

    def targets(self, gold: Gold) -> Sequence[int] | None:
        return list(map(self._class_of, gold.words, gold.columns["LEMMA"])) if "LEMMA" in gold.columns else None

    def _find_class(self, word: str, lemma: str | None) -> int:
        """As in spaCy, an edit tree that is too rare to have a class counts as the first class."""
        return self.pipe.tree2label.get(self.pipe.trees.add(word, lemma), 0) if lemma else UNKNOWN
