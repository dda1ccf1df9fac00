"""A Hugging Face encoder, which learns the labels: fine-tuned or, for classifiers, frozen under a linear head."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spacy.tokens import Doc

from ..distributed.communicator import Communicator
from ..errors import ConfigError, needs_transformers
from ..events import Notice
from ..stages import StageContext, StageOutput
from ..utils.files import digest
from .base import Accuracy, FitOutcome, Teacher, TeacherRequest

if TYPE_CHECKING:
    from .frozen.classifier import FrozenClassifier

needs_extra = partial(needs_transformers, "A teacher", "teacher")
# Fewer scored texts could not show that fine-tuning beats the frozen encoder.
_MIN_SCORED_TEXTS = 200
_MIN_EPOCHS = 3
# Cross-validation trains on about 70% of the labels, and the error falls by about their number to the power 0.3.
_ERROR_WITH_ALL_LABELS = 0.9


def check_encoder(name: str) -> None:
    """Raise a `ConfigError` if the model's config or tokenizer can't be used. Its weights are not fetched."""
    with needs_extra():
        from ..huggingface.loading import load_description
    load_description(name)


class EncoderTeacher(Teacher):
    fit_title = "Fine-tuning the teacher"
    lang = None
    is_slow = True

    def __init__(self, request: TeacherRequest) -> None:
        if not (names := [name for name in request.kinds if name in request.labelled]):
            raise ConfigError(
                f"The teacher {request.name} is no installed spaCy pipeline, so it has to be fine-tuned, "
                "and there are no labels for a component that it can teach.\nGive some with --paths.train."
            )
        self._request = request
        self.nlp = request.student()
        self.kinds = {name: request.kinds[name].narrowed_to(self.nlp.get_pipe(name)) for name in names}
        with needs_extra():
            from .finetuned.finetuner import FineTuner
            from .frozen import classifier
        self._docs = [example.reference for example in request.examples]
        kinds = list(dict.fromkeys(self.kinds.values()))
        settings, device = request.settings, {"gpu_id": request.runtime.gpu_id, "threads": request.threads}
        self._tuned = FineTuner(settings, kinds, self._docs, **device)
        self.origin, self.lacks = self._tuned.origin, {}
        self.fingerprint, self.setup = self._tuned.fingerprint, self._tuned.setup
        self._frozen: FrozenClassifier | None = None
        # Settings of fine-tuning ask for all of it.
        self._may_freeze = request.may_freeze and not (settings.epochs or settings.learn_rate)
        if self._may_freeze and all(kind.is_classifier for kind in kinds):
            self._frozen = classifier.FrozenClassifier.of(request.run, kinds, is_cached=request.caches_texts, **device)
            pooling = self._frozen.vectors.key
            self._frozen_key = [classifier.VERSION, pooling, request.held_out_digest, request.max_raw_words]
            self.fit_title = "Fitting the teacher"
        # Loaded only if something is left to annotate.
        self._weights = b""
        self._is_loaded = False
        self._key = ""

    def fit(self, stage: StageContext) -> FitOutcome:
        """Rank 0 trains it alone, and all get the weights."""
        request, comm = self._request, stage.runtime.comm
        alone = replace(stage, runtime=replace(stage.runtime, comm=comm if comm.world_size == 1 else Communicator()))

        def train(folder: Path) -> StageOutput | None:
            if not comm.is_main:
                return None
            if self._frozen:
                return self._fit_frozen(self._frozen, alone, folder)
            plan = self._tuned.plan(stage.seconds) if self._may_freeze else None
            return StageOutput() if plan and not plan.epochs else self._tuned.train(alone, folder, plan)

        key = [self.fingerprint, self.setup, request.examples_digest]
        raw = request.raw_text(self) if self._frozen else None
        output = stage.cached([key, self._frozen_key, raw and raw.key] if self._frozen else key, stage.seconds, train)
        if self._frozen and "heads" in output.details:
            self._tuned.close()
            self._frozen.load(output, self._docs)
            self.reads_in_fit = True
            self._adopt_heads(output, stage)
        else:
            self._frozen, self._weights = None, output.content
        self._key = digest(self.fingerprint, self.setup, output.content, request.settings.precision)
        if not output.content:
            return "not_started"
        return "done" if output.details.get("is_complete", True) else "cut_short"

    @property
    def size(self) -> int:
        return self._tuned.size

    @property
    def key(self) -> str:
        return self._key

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        if self._frozen:
            return self._frozen.annotate(docs)
        if not self._is_loaded:
            self._tuned.load(self._weights)
            self._is_loaded = True
        return self._tuned.annotate(docs)

    @property
    def cached_words(self) -> int:
        return self._frozen.cached_words if self._frozen else 0

    def save(self, folder: Path) -> bool:
        from .saving import save_fine_tuned, save_frozen

        if self._frozen:
            pipes: Any = {kind: self.nlp.get_pipe(name) for name, kind in self.kinds.items()}
            thresholds = {kind: pipe.cfg["threshold"] for kind, pipe in pipes.items()}
            save_frozen(folder, self._frozen, thresholds, self.origin, self.nlp.lang)
        else:
            save_fine_tuned(folder, self._tuned, self._weights, self._docs, self.nlp.lang)
        return True

    def close(self) -> None:
        self._weights = b""
        self._tuned.close()
        if self._frozen:
            self._frozen.close()

    def _fit_frozen(self, frozen: "FrozenClassifier", stage: StageContext, folder: Path) -> StageOutput:
        """The frozen encoder is the mark. Fine-tuning is tried only if it can finish, and be shown to beat that."""
        request = self._request
        held_out = [example.reference for example in request.scored] if request.held_out_digest else []
        output = frozen.train(self._docs, held_out, self._raw_chunks(), stage.seconds, stage.progress)
        if len(request.scored) < _MIN_SCORED_TEXTS:
            return output
        # With the frozen encoder's result, this is no longer the same for every budget.
        output = replace(output, is_unlimited=output.is_unlimited and math.isinf(stage.seconds))
        rest = replace(stage, share=stage.share * max(0.0, 1 - output.seconds / stage.seconds))
        if ((plan := self._tuned.plan(rest.seconds)).epochs or 0) < _MIN_EPOCHS:
            return output
        tuned = self._tuned.train(rest, folder, plan)
        frozen.load(output, self._docs)
        texts = [example.predicted for example in request.scored]
        if self._n_mistakes(self._tuned.try_out(texts)) >= self._n_mistakes(frozen.annotate(texts)):
            stage.runtime.emit(Notice("Fine-tuning the teacher did not beat keeping it frozen"))
            return replace(output, seconds=output.seconds + tuned.seconds)
        frozen.close()
        return replace(tuned, seconds=output.seconds + tuned.seconds)

    def _raw_chunks(self) -> Iterator[list[Doc]]:
        if raw := self._request.raw_text(self):
            yield from raw.docs(self._request.max_raw_words)

    def _n_mistakes(self, docs: Sequence[Doc]) -> int:
        pairs = [(doc, example.reference) for doc, example in zip(docs, self._request.scored, strict=True)]
        return sum(
            len(set(kind.labelled(doc)) ^ set(kind.labelled(reference)))
            for kind in self.kinds.values()
            for doc, reference in pairs
            if kind.is_in(reference)
        )

    def _adopt_heads(self, output: StageOutput, stage: StageContext) -> None:
        heads = dict(zip(dict.fromkeys(self.kinds.values()), output.details["heads"], strict=True))
        for name, kind in self.kinds.items():
            head = heads[kind]
            metric = "accuracy"
            if kind.factory == "textcat":
                error = (1 - head["score"]) * _ERROR_WITH_ALL_LABELS
                self.accuracies = {**self.accuracies, name: Accuracy(1 - error, len(self._docs))}
            else:
                metric, self.nlp.get_pipe(name).cfg["threshold"] = "macro F", head["threshold"]  # type: ignore[attr-defined]
            spread = f", with the labels spread to {output.details['pool']:,} raw texts" if head["is_spread"] else ""
            spread += ", and the texts' words are features too" if output.details["tfidf_texts"] else ""
            stage.runtime.emit(
                Notice(
                    f"For {name}, the encoder stays frozen, up to layer {output.details['layer']}{spread}. "
                    f"Cross-validated, its {metric} is {100 * head['score']:.1f}"
                )
            )
