"""The parser and the entity recognizer. They keep to the sentence boundaries and entities that a Doc has already."""

import numpy as np
from spacy.attrs import DEP, ENT_IOB, ENT_TYPE, HEAD, IDX, IS_SPACE, LENGTH, SENT_START

from ...annotation.doc_batch import DocBatch
from ...annotation.docs import IOB_BEGIN, IOB_INSIDE, IOB_OUTSIDE
from ...annotation.scores import set_score
from ...scoring.calibration import calibrated
from ..fused.components.transitions import BEGIN, INSIDE, LAST, NO_MOVE, OUTSIDE, UNIT, Entities, Transitions
from .backend import Backend
from .encoder import host_states_of

# In the label of an arc that was lifted to make its tree projective.
_LIFTED = "||"


class _FusedTransitions:
    def __init__(self, spec: Transitions, backend: Backend) -> None:
        self._pipe = spec.pipe
        self._states = host_states_of(spec.tok2vec, spec.pipe.vocab, backend)
        self._decoder = backend.decoder(spec)
        self._names = [name[2:] for name in spec.classes]


class FusedParser(_FusedTransitions):
    def __init__(self, spec: Transitions, backend: Backend) -> None:
        super().__init__(spec, backend)
        # The last is for a root's class, -1.
        names = [*self._names, "ROOT"]
        self._labels = np.array([spec.pipe.vocab.strings.add(name) for name in names], np.uint64)
        self._is_lifted = np.array([_LIFTED in name for name in names])

    def __call__(self, batch: DocBatch) -> None:
        starts, labels = batch.read(SENT_START, DEP)
        if labels.any():
            # spaCy mixes a second parse with the first.
            self._pipe.set_annotations(batch.docs, self._pipe.predict(batch.docs))
            return
        offsets, classes = self._decoder.parse(self._states(batch), batch.bounds, starts.astype(np.int64))
        batch.write({HEAD: offsets, DEP: self._labels[classes]})
        for index in np.unique(batch.text_of(np.flatnonzero(self._is_lifted[classes]))).tolist():
            for postprocess in self._pipe.postprocesses:
                postprocess(batch.docs[index])


class FusedRecognizer(_FusedTransitions):
    def __init__(self, spec: Entities, backend: Backend) -> None:
        super().__init__(spec, backend)
        self._same_label = spec.same_label
        # The last are for the class -1, of a token that is in an entity already.
        self._moves = np.array([*spec.moves, NO_MOVE])
        self._labels = np.array([*map(spec.pipe.vocab.strings.add, self._names), 0], np.uint64)

    def __call__(self, batch: DocBatch) -> None:
        iob, types, starts, is_space, offsets, lengths = batch.read(
            ENT_IOB, ENT_TYPE, SENT_START, IS_SPACE, IDX, LENGTH
        )
        is_preset = (iob == IOB_INSIDE) | (iob == IOB_BEGIN)
        may_go_on = np.append(~is_preset[1:] & (starts[1:] != 1), False)
        may_go_on[batch.bounds[1:] - 1] = False
        may_start = is_space == 0
        allowed = (may_start & may_go_on) << BEGIN | may_go_on << INSIDE | 1 << LAST | may_start << UNIT | 1 << OUTSIDE
        allowed = np.where(is_preset, 0, allowed).astype(np.int64)
        classes, scores = self._decoder.recognize(self._states(batch), batch.bounds, allowed, self._same_label)

        moves = self._moves[classes]
        is_first, is_last = (moves == BEGIN) | (moves == UNIT), (moves == LAST) | (moves == UNIT)
        iob = np.where(iob, iob, IOB_OUTSIDE)
        iob[moves < OUTSIDE] = IOB_INSIDE
        iob[is_first] = IOB_BEGIN
        batch.write({ENT_IOB: iob, ENT_TYPE: np.where(moves < OUTSIDE, self._labels[classes], types)})
        columns = (
            batch.text_of(np.flatnonzero(is_first)),
            offsets[is_first],
            (offsets + lengths)[is_last],
            classes[is_last],
            calibrated(self._pipe, scores[is_last]),
        )
        for text, start, end, index, score in zip(*(column.tolist() for column in columns), strict=True):
            set_score(batch.docs[text], start, end, self._names[index], score)
