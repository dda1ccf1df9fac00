"""The span categorizer. spaCy sets the spans, but is shown only the candidates that may get a label."""

from typing import Any

import numpy as np
from thinc.api import NumpyOps, Ragged

from ...annotation.doc_batch import DocBatch
from ...annotation.scores import set_score
from ...jit.arrays import Floats, Ints
from ...scoring.calibration import calibrated
from ..fused.components.spans import Spans
from .backend import Backend, param
from .encoder import host_states_of

_BLOCK_SPANS = 4096
_OPS: Any = NumpyOps()


class FusedSpanCategorizer:
    def __init__(self, spec: Spans, backend: Backend) -> None:
        self._spec = spec
        self._states = host_states_of(spec.tok2vec, spec.pipe.vocab, backend)
        self._hidden = backend.maxout(spec.hidden)
        self._output = backend.dense(param(spec.output, "W"), param(spec.output, "b"))

    def __call__(self, batch: DocBatch) -> None:
        states = self._states(batch)
        firsts, stops = (np.repeat(bounds, batch.lengths) for bounds in (batch.bounds[:-1], batch.bounds[1:]))
        spans, scores = [np.zeros((0, 2), np.int64)], [np.zeros((0, self._output.n_outputs), np.float32)]
        for size in self._spec.sizes:
            candidates = np.flatnonzero(np.arange(len(batch)) + size <= stops)
            for first in range(0, len(candidates), _BLOCK_SPANS):
                starts = candidates[first : first + _BLOCK_SPANS]
                found = self._score(states, starts, size)
                # With fewer than two candidates, spaCy would leave the group without its scores, or fail.
                is_kept = self._may_have_label(found) | (starts < firsts[starts] + 2)
                spans.append(starts[is_kept, None] + np.array([0, size]))
                scores.append(found[is_kept])
        joined = np.concatenate(spans)
        texts = batch.text_of(joined[:, 0])
        order = np.argsort(texts, kind="stable")
        lengths: Any = np.bincount(texts, minlength=len(batch.docs)).astype(np.int32)
        indices = Ragged((joined - batch.bounds[texts, None])[order].astype(np.int32), lengths)
        pipe = self._spec.pipe
        pipe.set_annotations(batch.docs, (indices, np.concatenate(scores)[order]))
        for doc in batch.docs:
            if group := doc.spans[pipe.key]:
                for span, score in zip(group, calibrated(pipe, group.attrs["scores"]).ravel().tolist(), strict=True):
                    set_score(doc, span.start_char, span.end_char, span.label_, score)

    def _score(self, states: Floats, starts: Ints, size: int) -> Floats:
        rows = states[starts + np.arange(size)[:, None]]
        pooled = np.concatenate([rows[-1], rows[0], rows.mean(axis=0), rows.max(axis=0)], axis=1)
        logits = self._output(self._hidden(pooled))
        return _OPS.softmax(logits) if self._spec.is_exclusive else _OPS.sigmoid(logits)

    def _may_have_label(self, scores: Floats) -> Any:
        cfg = self._spec.pipe.cfg
        best = scores[:, : self._spec.n_labels].max(axis=1)
        beats_negative = best >= scores.max(axis=1) if cfg["max_positive"] == 1 else True
        return (best >= (cfg["threshold"] or 0)) & beats_negative
