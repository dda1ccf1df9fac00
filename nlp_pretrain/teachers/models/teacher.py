"""A model that needs no labels, as a run's teacher."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from spacy.tokens import Doc

from ...annotation import Kind
from ...annotation.docs import plain_copy
from ...config.schema import label_descriptions
from ...errors import ConfigError
from ...stages import StageContext, StageOutput
from ...utils.files import digest
from ..base import FitOutcome, Teacher, TeacherRequest
from ..label_map import LabelMap, map_labels
from .base import ModelRequest, Offer
from .chat import ChatModel, word_limit

# From so many examples of the usual label on, a head is fitted to those.
_ENOUGH_EXAMPLES = 3


def serves_as_it_is(offer: Offer, request: TeacherRequest) -> bool:
    """Otherwise a Hugging Face model is an encoder, which learns the labels."""
    offered = [name for name, kind in request.kinds.items() if offer.gives(kind)]
    if not offer.is_encoder or any(name not in request.labelled for name in offered):
        return True
    settings = request.settings
    is_tuned = settings.epochs or settings.learn_rate or settings.layers or not request.may_freeze
    if is_tuned or not offered or not set(request.labelled) <= set(offered):
        return False
    kind = request.kinds[offered[0]]
    counts = Counter(label for example in request.examples for _, label in kind.labelled(example.reference))
    listed = [counts[name] for name in request.run.labels or ()]
    return not offer.prefers_examples or not min(listed) or median(listed) < _ENOUGH_EXAMPLES


class ModelTeacher(Teacher):
    is_slow = True

    def __init__(self, request: TeacherRequest, offer: Offer) -> None:
        """With one head it teaches one component: the first that it can, of those with no labels if any have none."""
        offered = [name for name, kind in request.kinds.items() if offer.gives(kind)]
        if not offered:
            raise ConfigError(
                f"The teacher {request.name} can teach none of the components ({', '.join(request.kinds)}).\n"
                f"It gives what these learn: {', '.join(offer.factories)}."
            )
        name = min(offered, key=lambda each: each in request.labelled)
        kind = request.kinds[name]
        examples = [each.reference for each in request.examples if kind.is_in(each.reference)]
        labels = label_descriptions(request.run)
        if not offer.own_labels:
            labels |= {label: labels.get(label, "") for label in sorted(_labels_of(examples, kind))}
        self._request = request
        self._model = model = offer.open(
            ModelRequest(
                name=request.name,
                nlp=request.nlp,
                factory=kind.factory,
                labels=labels,
                examples=examples,
                is_teacher=True,
                caches_texts=request.caches_texts,
                run=request.run,
                threads=request.threads,
                gpu_id=request.runtime.gpu_id,
                emit=request.runtime.emit,
            )
        )
        self.nlp, self.origin, self.fingerprint = request.nlp, model.origin, model.fingerprint
        self.setup, self.fit_title, self.is_partial = model.setup, model.fit_title, model.is_partial
        self.kinds = {each: request.kinds[each] for each in (offered if offer.kinds else [name])}
        self.lang, self.lacks = offer.lang, {}
        self._maps: list[LabelMap] = []
        if model.is_partial and examples:
            self.lacks = {name: sorted(_labels_of(examples, kind))}
        elif offer.own_labels or offer.kinds:
            own = {each: offer.labels_of(kind) if offer.kinds else model.labels for each, kind in self.kinds.items()}
            self.kinds, self.lacks, self._maps = map_labels(request, self.kinds, own, self._annotate, warns=False)
        self.reads_in_fit = bool(model.fit_title) and not model.is_partial
        self._fitted = b""
        if isinstance(model, ChatModel):
            self._limit(model)

    def fit(self, stage: StageContext) -> FitOutcome:
        if not self.fit_title:
            return "done"
        request = self._request
        raw = request.raw_text(self)

        def train(folder: Path) -> StageOutput | None:
            if not stage.runtime.comm.is_main:
                return None
            return self._model.fit(raw.docs(request.max_raw_words) if raw else (), stage.seconds, stage.progress)

        key = [self.fingerprint, request.examples_digest, raw and raw.key, request.max_raw_words]
        output = stage.cached(key, stage.seconds, train)
        self._model.load(output)
        self._fitted = digest(output.content, output.details).encode()
        return "done"

    @property
    def size(self) -> int:
        return self._model.size

    @property
    def key(self) -> str:
        maps = [each.key for each in self._maps]
        return digest(self.fingerprint, self.setup, self._fitted, self._request.settings.precision, maps)

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        annotated = self._annotate(docs)
        for label_map in self._maps:
            for doc in annotated:
                label_map.apply(doc)
        return annotated

    @property
    def cached_words(self) -> int:
        return self._model.cached_words

    def save(self, folder: Path) -> bool:
        return self._model.save(folder)

    def finish(self) -> None:
        self._model.finish()

    def close(self) -> None:
        self._model.close()

    def _annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        return self._model.annotate([plain_copy(doc) for doc in docs])

    def _limit(self, model: ChatModel) -> None:
        """The texts that it is scored on count towards the limit too."""
        request = self._request
        limit, scored = word_limit(request.settings), [example.predicted for example in request.scored]
        if 2 * (scored_words := sum(map(len, scored))) > limit:
            raise ConfigError(
                f"Scoring the teacher would send it {scored_words:,} labelled words, and run.teacher.max_words "
                f"allows {limit:,} in all.\nRaise that setting, or give a smaller --paths.dev."
            )
        self.max_words = int(min(limit - scored_words, request.max_raw_words))
        if raw := request.raw_text(self):
            model.announce([scored, *raw.docs(math.inf)])


def _labels_of(docs: Sequence[Doc], kind: Kind) -> set[str]:
    return {label for doc in docs for label in kind.output_labels(doc)}
