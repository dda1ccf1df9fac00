"""The objectives' losses, as recorded calls. Each one's `Targets.loss` is its reference."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....data.batch import Batch
from ....data.lexicon import Lexicon
from ....jit.arrays import MAX_LANES, Floats, Ints, aligned_zeros, round_up
from ....jit.calls import ArrayRef, Call, Slot, deref, recorded
from ....jit.compiling import inlined
from ....jit.memory import load, load_masked, prefetch, store, store_masked
from ....jit.simd import floats, reduce_max, reduce_sum, where
from ....jit.target import LANES
from ....objectives import Targets
from ....objectives.classes import MIN_LOG_PROBABILITY, ClassTargets
from ....objectives.contexts import ContextTargets
from ....objectives.teacher import TeacherTargets
from ....objectives.vectors import NORM_EPSILON, VectorTargets
from ....utils.stats import LossStats
from .exp import exp
from .shards import Shard

# The entries of a shard's totals. They are padded to a cache line.
_LOSS, _CORRECT, _GUESSES = range(3)
_TOTALS_SIZE = 8
# The entries of `_Term.settings`.
_SCALE, _COUNTS_ACCURACY = range(2)


class TermOutput(NamedTuple):
    """A head's output for one term of the loss."""

    # A length-prefixed list, filled before the forward pass: which of the shard's scored rows the term covers.
    rows: Ints
    # A row for each of those. The loss overwrites it with its gradient.
    values: Floats


class _Term(NamedTuple):
    """What every loss kernel takes."""

    output: TermOutput
    # For each of the shard's scored rows its token, and for each token its word.
    tokens: Ints
    words: ArrayRef
    weight: float
    settings: NDArray[np.float64]
    totals: NDArray[np.float64]


class _Truth(NamedTuple):
    """A token's target is table[rows[word]] + offset, plus states[token] / |states[token]| if there are states."""

    table: ArrayRef
    rows: ArrayRef
    offset: Floats
    states: ArrayRef


class Losses:
    def __init__(self, targets: Targets, lexicon: Lexicon, n_shards: int) -> None:
        self._words = Slot(np.int64)
        self._settings = np.zeros(2)
        self._totals = aligned_zeros((n_shards, _TOTALS_SIZE), np.float64)
        # Tables that recorded calls point into, and what to do for each batch.
        self._tables: list[Slot] = []
        self._preparations: list[Callable[[Batch], None]] = []
        # Each with whether it scores each of the batch's tokens.
        self._terms = [(term, Slot(np.bool_), self._kernel_for(term.targets, lexicon)) for term in targets.terms()]

    def prepare_batch(self, batch: Batch, scale: float | None) -> None:
        """Gradients are multiplied by `scale`. If there is none, accuracy is counted."""
        self._words.set(batch.words)
        self._settings[:] = (1, True) if scale is None else (scale, False)
        self._totals.fill(0)
        for term, slot, _ in self._terms:
            is_scored = np.zeros(len(batch), bool)
            is_scored[term.targets.scored(batch)] = True
            slot.set(is_scored)
        for prepare in self._preparations:
            prepare(batch)

    def surround(self, shard: Shard, head_calls: Sequence[Call], outputs: Sequence[TermOutput]) -> list[Call]:
        """The heads' forward calls, after those that list each term's rows, and before those of the losses."""
        before, after = [], []
        for (term, is_scored, record), output in zip(self._terms, outputs, strict=True):
            before.append(_list_term_rows(shard.field.rows[-1], shard.scored, is_scored.ref, output.rows))
            totals = self._totals[shard.index]
            after.append(
                record(_Term(output, shard.scored, self._words.ref, float(term.weight), self._settings, totals))
            )
        return [*before, *head_calls, *after]

    def read(self, n_tokens: int) -> LossStats:
        loss, correct, guesses, *_ = self._totals.sum(axis=0).tolist()
        return LossStats(loss, n_tokens, correct, round(guesses))

    def _kernel_for(self, targets: Targets, lexicon: Lexicon) -> Callable[[_Term], Call]:
        # Constants from objectives/ are arguments, since the kernels' cache key does not cover them.
        match targets:
            case ClassTargets():
                classes = self._table(targets.table(lexicon), np.int32)
                return lambda term: score_classes(term, classes, MIN_LOG_PROBABILITY)
            case VectorTargets():
                epsilon = NORM_EPSILON if targets.distance == "cosine" else 0.0
                return self._vector_kernel(*targets.vectors.table_and_rows, epsilon, centre=targets.centre)
            case ContextTargets():
                return self._vector_kernel(targets.vectors, targets.rows, NORM_EPSILON)
            case TeacherTargets():
                states = Slot(np.int8, targets.discounts.shape[1:])
                self._preparations.append(lambda batch: states.set(targets.states(batch)))
                rows = targets.ranks % len(targets.discounts)
                return self._vector_kernel(-targets.discounts, rows, NORM_EPSILON, states=states)
        raise TypeError(f"{type(targets).__name__} has no kernel")

    def _vector_kernel(
        self, table: Floats, rows: Ints, epsilon: float, *, centre: Floats | None = None, states: Slot | None = None
    ) -> Callable[[_Term], Call]:
        width = table.shape[1]
        truth = _Truth(
            table=self._table(table, np.float32),
            rows=self._table(rows, np.int64),
            offset=np.zeros(width, np.float32) if centre is None else -centre,
            states=(states or Slot(np.int8, (width,))).ref,
        )
        return lambda term: score_vectors(term, truth, np.float32(epsilon), aligned_zeros(round_up(width, MAX_LANES)))

    def _table(self, array: NDArray[np.generic], dtype: type[np.generic]) -> ArrayRef:
        self._tables.append(Slot.of(array, dtype))
        return self._tables[-1].ref


@recorded
def _list_term_rows(scored_rows: Ints, tokens: Ints, is_scored: ArrayRef, rows: Ints) -> None:
    count = 0
    for i in range(scored_rows[0]):
        rows[1 + count] = i
        count += deref(is_scored)[tokens[i]]
    rows[0] = count


@recorded
def score_classes(term: _Term, classes_of_word: ArrayRef, min_log_probability: float) -> None:
    """Softmax cross-entropy, for each of a row's softmaxes. Their width must be a multiple of `LANES`."""
    rows, values = term.output
    classes = deref(classes_of_word)
    words = deref(term.words)
    n_softmaxes = classes.shape[1]
    width = values.shape[1] // n_softmaxes
    scale = np.float32(term.weight * term.settings[_SCALE])
    loss = correct = 0.0
    for i in range(rows[0]):
        prefetch(classes[words[term.tokens[rows[min(i + 3, rows[0])]]]])
        word = words[term.tokens[rows[1 + i]]]
        for softmax in range(n_softmaxes):
            logits = values[i, softmax * width : (softmax + 1) * width]
            truth = classes[word, softmax]
            if term.settings[_COUNTS_ACCURACY]:
                correct += _is_argmax(logits, truth)
            loss += _cross_entropy(logits, truth, scale, min_log_probability)
    term.totals[_LOSS] += term.weight * loss
    term.totals[_CORRECT] += correct / n_softmaxes
    term.totals[_GUESSES] += rows[0] * term.settings[_COUNTS_ACCURACY]


@inlined
def _is_argmax(logits: Floats, index: int) -> bool:
    """The first of equal ones wins."""
    n_better = 0
    for j in range(len(logits)):
        n_better += (logits[j] > logits[index]) | ((logits[j] == logits[index]) & (j < index))
    return n_better == 0


@inlined
def _cross_entropy(logits: Floats, truth: int, scale: float, min_log_probability: float) -> float:
    """Returns -log softmax(logits)[truth]. The logits become scale * (softmax - one_hot(truth))."""
    floor = floats(min_log_probability)
    maxima = floats(-np.inf)
    for j in range(0, len(logits), LANES):
        values = load(logits, (j,))
        maxima = where(values > maxima, values, maxima)
    largest = reduce_max(maxima)
    true_logit = logits[truth] - largest
    sums = floats(0)
    for j in range(0, len(logits), LANES):
        shifted = load(logits, (j,)) - largest
        values = exp(where(floor > shifted, floor, shifted))
        store(logits, (j,), values)
        sums += values
    factor = scale / reduce_sum(sums)
    for j in range(0, len(logits), LANES):
        store(logits, (j,), load(logits, (j,)) * factor)
    logits[truth] -= scale
    loss: float = np.log(reduce_sum(sums)) - true_logit
    return loss


@recorded
def score_vectors(term: _Term, truth: _Truth, epsilon: float, target: Floats) -> None:
    """The cosine distance, or the squared distance if `epsilon` is 0. `target` is working space."""
    rows, values = term.output
    table = deref(truth.table)
    row_of_word = deref(truth.rows)
    words = deref(term.words)
    scale = np.float32(term.weight * term.settings[_SCALE])
    loss = 0.0
    for i in range(rows[0]):
        prefetch(table[row_of_word[words[term.tokens[rows[min(i + 3, rows[0])]]]]])
        token = term.tokens[rows[1 + i]]
        _load_target(table[row_of_word[words[token]]], truth, token, target)
        loss += (
            _cosine_distance(values[i], target, scale, epsilon)
            if epsilon
            else _squared_distance(values[i], target, scale)
        )
    term.totals[_LOSS] += term.weight * loss


@inlined
def _load_target(vector: Floats, truth: _Truth, token: int, target: Floats) -> None:
    for j in range(0, len(vector), LANES):
        store(target, (j,), load_masked(vector, (j,)) + load_masked(truth.offset, (j,)))
    states = deref(truth.states)
    if len(states):
        state = states[token]
        squares = 0
        for j in range(len(state)):
            squares += state[j] * state[j]
        factor = np.float32(1 / np.sqrt(max(squares, 1)))
        for j in range(len(state)):
            target[j] += np.float32(state[j]) * factor


@inlined
def _cosine_distance(output: Floats, target: Floats, scale: float, epsilon: float) -> float:
    """As `objectives.vectors.cosine_distance`, for one row."""
    output_squares = target_squares = products = floats(0)
    for j in range(0, len(output), LANES):
        y, t = load_masked(output, (j,)), load(target, (j,))
        output_squares += y * y
        target_squares += t * t
        products += y * t
    inverse_norm = np.float32(1) / np.sqrt(reduce_sum(output_squares) + epsilon)
    inverse_target_norm = np.float32(1) / max(np.sqrt(reduce_sum(target_squares)), np.float32(1e-12))
    cosine = reduce_sum(products) * inverse_norm * inverse_target_norm
    for j in range(0, len(output), LANES):
        gradient = load_masked(output, (j,)) * (cosine * inverse_norm) - load(target, (j,)) * inverse_target_norm
        store_masked(output, (j,), gradient * (scale * inverse_norm))
    loss: float = 1 - cosine
    return loss


@inlined
def _squared_distance(output: Floats, target: Floats, scale: float) -> float:
    squares = floats(0)
    for j in range(0, len(output), LANES):
        difference = load_masked(output, (j,)) - load(target, (j,))
        squares += difference * difference
        store_masked(output, (j,), difference * (scale + scale))
    loss: float = reduce_sum(squares)
    return loss
