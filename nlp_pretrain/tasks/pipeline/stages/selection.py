"""The stage that finds the raw texts on which a slow teacher's time is best spent.

Where a committee of small pipelines is unsure or disagrees, the teacher has most to teach.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np

from ....annotation import Kind, segments
from ....annotation.doubt import DoubtedWords, doubted_words, most_informative
from ....annotation.raw_text import Ranking, RawText
from ....config.tree import Section
from ....data.corpus import Span, read_spans
from ....inference.annotator import bounded_vocab
from ....stages import StageContext, StageOutput
from ....utils import clock
from ..committee import committee_config, fit_committee
from ..inputs import Inputs, annotation_budget, raw_text

_FIT_WORDS = 200_000
# For each word of a budget in words, and in all. Ranking takes about 20 bytes a word.
_READ_PER_ANNOTATED = 4
_MAX_READ = 10_000_000
_BATCH_WORDS = 40_000
# A shorter stage would be over before the committee is fitted. Its fits shrink to match, down to `_MIN_SECONDS`.
_FULL_SECONDS = 20
_MIN_SECONDS = 5
_DECAY = 0.5
# In words: what a text costs the teacher besides its length.
_OVERHEAD = 5


def can_select(inputs: Inputs, share: float) -> bool:
    """A classifier needs whole texts, and a teacher with a limit of its own has said what it will read."""
    teacher, corpus = inputs.teacher, inputs.corpus
    if not (teacher and corpus and inputs.choices["selects_texts"] and _judged(inputs)):
        return False
    seconds = 60 * (inputs.settings.run.max_minutes or math.inf) * share
    words = sum(part.n_words for part in corpus.train)
    may_run_out = words > segments.CHUNK_WORDS + (annotation_budget(inputs.settings) if math.isinf(seconds) else 0)
    is_fixed = teacher.max_words or corpus.weights or any(kind.is_classifier for kind in teacher.kinds.values())
    return (
        teacher.is_slow and may_run_out and seconds >= _MIN_SECONDS and not (is_fixed or inputs.roles.has_trained_start)
    )


def select(inputs: Inputs, stage: StageContext) -> Ranking:
    """Rank 0 ranks as many texts as its time allows."""
    assert inputs.corpus and inputs.teacher
    raw = raw_text(inputs.corpus, inputs.labels, list(inputs.teacher.kinds.values()), inputs.teacher)
    max_words = min(_READ_PER_ANNOTATED * annotation_budget(inputs.settings), _MAX_READ)
    config = committee_config(inputs.nlp, _judged(inputs))

    def rank(folder: Path) -> StageOutput | None:
        return _rank(inputs, config, raw, max_words, stage) if stage.runtime.comm.is_main else None

    key = [config, inputs.labels.train_digest, raw.key, max_words]
    output = stage.cached(key, stage.seconds, rank)
    n_texts = stage.record.choices["ranked_texts"] = output.details["texts"]
    stage.finish(f"Ranked {output.words:,} words by how much they would teach")
    return Ranking(np.frombuffer(output.content, np.int64).reshape(-1, 3), n_texts)


def _judged(inputs: Inputs) -> dict[str, Kind]:
    return inputs.components.known_kinds(
        [name for name in inputs.labelled if inputs.teacher and name in inputs.teacher.kinds]
    )


def _rank(inputs: Inputs, config: Section, raw: RawText, max_words: float, stage: StageContext) -> StageOutput:
    started_at = clock.now()
    committee = fit_committee(inputs, config, int(_FIT_WORDS * min(1, stage.seconds / _FULL_SECONDS)))
    kinds = list(_judged(inputs).values())
    lexicon = raw.corpus.lexicon
    # A continued run that has lost its cache reads as far as it did before.
    n_before = stage.record.choices.get("ranked_texts")
    passages: list[Span] = []
    doubted: list[DoubtedWords] = []
    n_texts = words = 0
    for batch in _batches(islice(raw.texts(), n_before)):
        with ExitStack() as zones:
            for vocab in {id(each): each for each in (lexicon.vocab, inputs.nlp.vocab)}.values():
                zones.enter_context(bounded_vocab(vocab))
            own = raw.passages(batch)
            docs = [lexicon.doc(*read_spans([span])) for span in own]
            doubted += doubted_words([member.annotate(docs) for member in committee], kinds) if docs else []
        passages += own
        n_texts += len(batch)
        words += sum(map(len, batch))
        stage.progress(done := max(words / max_words, (clock.now() - started_at) / stage.seconds))
        if done >= 1 and not n_before:
            break
    # The first chunk keeps its place, since texts are held out from it, and should be typical.
    n_kept = len(next(segments.chunks(passages), ()))
    costs = [len(span) + _OVERHEAD for span in passages[n_kept:]]
    ranked = [passages[n_kept + index] for index in most_informative(doubted[n_kept:], costs, _DECAY)] if costs else []
    rows = [(raw.corpus.train.index(span.part), span.start, span.stop) for span in passages[:n_kept] + ranked]
    return StageOutput(
        content=np.array(rows, np.int64).tobytes(),
        words=words,
        seconds=clock.now() - started_at,
        details={"texts": n_texts},
    )


def _batches(texts: Iterator[Span]) -> Iterator[Sequence[Span]]:
    """Of whole texts."""
    batch: list[Span] = []
    words = 0
    for text in texts:
        batch.append(text)
        if (words := words + len(text)) >= _BATCH_WORDS:
            yield batch
            batch, words = [], 0
    if batch:
        yield batch
