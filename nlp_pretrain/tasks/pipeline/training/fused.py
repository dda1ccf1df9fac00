"""Which of the student's components the fused engine trains, and the texts that it trains them on, as columns."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np
from spacy.training import Example
from thinc.api import Model, fix_random_seed

from ....annotation.alignment import gold_of_example, gold_of_text
from ....annotation.columns import ColumnStore, EncodedText, LabelledBatch
from ....annotation.store import AnnotatedCorpus
from ....config.load import Settings
from ....data.cache import Cache
from ....data.corpus import Corpus
from ....data.tokenising.fingerprint import tokenizer_fingerprint
from ....data.writer import append_docs
from ....engines.pipeline import FusedPlan, PipelineEngine, is_fusable
from ....inference.annotator import bounded_vocab
from ....training.task import Runtime
from ..labels import Labels
from ..roles import Components, model_of
from ..student import Student
from .sampler import ExampleBatch

# The augmenter's output is drawn beforehand: this many times, or fewer where that would be too many words.
_MAX_DRAWS = 16
_MIN_DRAWS = 3
_AUGMENTED_WORDS = 400_000
# The fused engine sees a token's text, its norm and its space. spaCy's components would also see these.
_PRESETS: list[int | str] = ["SENT_START", "ENT_IOB", "TAG", "POS", "MORPH", "LEMMA", "DEP"]


def refusal(components: Components, labels: Labels, settings: Settings) -> str | None:
    """Why no component at all can be fused."""
    if settings.run.engine == "generic":
        return "run.engine asks for it"
    if components.annotating:
        return "training.annotating_components need spaCy's Docs"
    if any(example.predicted.to_array(_PRESETS).ravel()[1:].any() for example in labels.train):
        return "the texts come with preset annotations"
    return None


def expected_engine(components: Components, labels: Labels, tok2vec: Model | None, settings: Settings) -> str:
    """Before there is a student: that which will do most of its work, going by the tok2vec that is pretrained."""
    is_fused = not refusal(components, labels, settings) and (tok2vec is None or is_fusable(tok2vec))
    return "fused" if is_fused else "generic"


def plan_components(student: Student, labels: Labels) -> FusedPlan:
    nlp = student.nlp
    roles = student.roles
    upstreams = roles.components.upstreams
    cloze_heads = {student.pipeline.tok2vec: student.cloze_head} if student.cloze_head else {}

    def plan_with(encoders: list[str]) -> FusedPlan:
        plan = FusedPlan()
        for name in encoders:
            plan.add_encoder(name, model_of(nlp, name), cloze_heads)
        for name in roles.kinds:
            if name in roles.trained:
                plan.add_component(name, nlp.get_pipe(name), min(upstreams[name], default=None), cloze_heads)
            else:
                plan.reasons[name] = "it is frozen"
        return plan

    encoders = [name for name in roles.components.encoders if name in roles.trained]
    plan = plan_with(encoders)
    # spaCy's components would get other augmented texts than their encoder had.
    if labels.augmenter and (mixed := {each for name in plan.reasons for each in upstreams.get(name, ())}):
        plan = plan_with([name for name in encoders if name not in mixed])
    return plan


class FusedTexts:
    """The labelled examples and the annotated texts, with one lexicon."""

    def __init__(
        self, student: Student, labels: Labels, annotated: AnnotatedCorpus | None, settings: Settings, cache: Cache
    ) -> None:
        self._student = student
        self._annotated = annotated
        self._cache = cache
        draws = _draw_examples(student, labels, settings.seed)
        self._examples = [example for draw in draws for outputs in draw for example in outputs]
        stops = accumulate(len(outputs) for draw in draws for outputs in draw)
        # For each draw and each labelled example, the numbers of the texts that it has become.
        self._numbers = [[range((stop := next(stops)) - len(outputs), stop) for outputs in draw] for draw in draws]
        self._chunk_starts = list(
            accumulate(map(len, annotated.lengths if annotated else []), initial=len(self._examples))
        )
        nlp = student.nlp
        lexicon, self._tokens = append_docs(
            annotated.corpus.lexicon if annotated else None,
            [example.predicted for example in self._examples],
            nlp.vocab,
            cache,
            tokenizer_fingerprint(nlp, settings.config),
        )
        self.corpus = replace(annotated.corpus, lexicon=lexicon) if annotated else Corpus(lexicon, [], None, None, None)

    def encode(self, engine: PipelineEngine, runtime: Runtime) -> None:
        """Write the columns of this engine's targets."""
        texts = chain(self._encode_labels(engine, runtime), self._encode_annotations(engine, runtime))
        self._store = ColumnStore(self._cache.scratch(), self.corpus, texts)
        self._examples = []

    def batch(self, batch: ExampleBatch, *, mask_rate: float, is_cloze: bool) -> LabelledBatch | None:
        """Its texts are in the order of `ExampleSampler.examples`. None if an augmenter has left it empty."""
        groups: list[list[int]] = []
        draws = np.random.default_rng(batch.seed).integers(len(self._numbers), size=len(batch.labelled)).tolist()
        for indices, draw in zip(batch.labelled, draws, strict=True):
            outputs = [self._numbers[draw][index] for index in indices]
            # An augmenter may give any number of texts for one. The first of each are joined, then the second.
            for position in range(max(map(len, outputs))):
                groups.append([numbers[position] for numbers in outputs if position < len(numbers)])
        groups += [[self._chunk_starts[number] + index] for number, index in batch.annotated]
        return self._store.batch(groups, mask_rate=mask_rate, key=batch.seed, is_cloze=is_cloze) if groups else None

    def probe(self, batch: ExampleBatch) -> LabelledBatch:
        """The batch with no word masked or, if an augmenter has left it empty, the first text."""
        found = self.batch(batch, mask_rate=0.0, is_cloze=False)
        return found or self._store.batch([[0]], mask_rate=0.0, key=batch.seed, is_cloze=False)

    def _encode_labels(self, engine: PipelineEngine, runtime: Runtime) -> Iterator[EncodedText]:
        kinds = list(filter(None, self._student.roles.kinds.values()))
        for example, tokens in zip(self._examples, self._tokens, strict=True):
            yield EncodedText(tokens, *engine.targets(gold_of_example(example, kinds)))
            runtime.comm.heartbeat()

    def _encode_annotations(self, engine: PipelineEngine, runtime: Runtime) -> Iterator[EncodedText]:
        if not (annotated := self._annotated):
            return
        kinds = list(filter(None, self._student.roles.kinds.values()))
        corpus = annotated.corpus
        for number in range(len(annotated.lengths)):
            with bounded_vocab(corpus.lexicon.vocab):
                golds = [(text, gold_of_text(text, corpus, kinds)) for text in annotated.training_texts(number)]
            for text, gold in golds:
                yield EncodedText(corpus.train[text.part].read(slice(text.start, text.stop)), *engine.targets(gold))
            runtime.comm.heartbeat()


def _draw_examples(student: Student, labels: Labels, seed: int) -> list[list[list[Example]]]:
    """For each draw and each labelled example, what the augmenter makes of it."""
    if not (labels.augmenter and labels.train):
        return [[[example] for example in labels.train]]
    fix_random_seed(seed)
    n_draws = min(_MAX_DRAWS, max(_MIN_DRAWS, _AUGMENTED_WORDS // labels.words))
    return [
        [[each for each in labels.augmenter(student.nlp, example.copy()) if len(each)] for example in labels.train]
        for _ in range(n_draws)
    ]
