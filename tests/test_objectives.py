import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.objectives import softmax

from .support import VECTORS_OBJECTIVE, json_lines


def targets_and_batch(parts):
    return parts.learner.objective.targets(parts.corpus.lexicon, parts.vectors), next(parts.batches.epoch(0))


@pytest.mark.parametrize("count", [1, 4, 7])
def test_byte_targets_are_spacys(project, count):
    project.write("corpus.jsonl", json_lines(["a café 東京 antidisestablishment ab abc 🙂"]))
    with project.parts({"pretraining.objective.n_characters": count}) as parts:
        targets, batch = targets_and_batch(parts)
        (doc,) = batch.docs(parts.corpus.lexicon, masked=False)
        assert targets.bytes_of(batch.words).tolist() == doc.to_utf8_array(nr_char=count).tolist()


def test_the_character_loss_is_a_softmax_cross_entropy(project):
    with project.parts() as parts:
        targets, batch = targets_and_batch(parts)
        positions = targets.scored(batch)
        assert positions.tolist() == np.flatnonzero(batch.masked).tolist()
        logits = np.random.default_rng(0).normal(scale=20, size=(len(positions), 2, 256))
        log_probabilities = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
        truth = np.eye(256)[targets.bytes_of(batch.words[positions])]
        outputs = logits.reshape(len(positions), -1).astype("f")
        score = targets.loss(outputs, batch, positions, 0.5)
    assert score.loss == pytest.approx(-(truth * log_probabilities).sum(), rel=1e-5)
    np.testing.assert_allclose(outputs.reshape(logits.shape), 0.5 * (np.exp(log_probabilities) - truth), atol=1e-5)


@given(st.sampled_from([0, 0.1, 5, 1e4]), st.sampled_from([16, 256]), st.integers(1, 9))
def test_the_softmax_kernel_equals_the_array_form_that_gpus_use(spread, width, n_rows):
    random = np.random.default_rng(n_rows)
    logits, truth = random.normal(-spread, spread, (n_rows, width)).astype("f"), random.integers(width, size=n_rows)
    expected = logits.copy()
    loss = softmax.with_array_ops(expected, truth, 0.5)
    assert softmax.cross_entropy(logits, truth, 0.5) == pytest.approx(loss, rel=1e-5, abs=1e-6)
    np.testing.assert_allclose(logits, expected, rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_softmax_kernel_does_not_hide_divergence(value):
    logits = np.zeros((2, 256), "f")
    logits[1, 77] = value
    assert np.isnan(softmax.cross_entropy(logits, np.array([3, 4]), 1.0))


@pytest.mark.parametrize("loss", ["cosine", "L2"])
@pytest.mark.parametrize("table", ["default", "floret"])
def test_only_words_with_a_vector_are_scored_against_it(project, vectors, table, loss):
    overrides = {"paths.vectors": vectors[table], "pretraining.objective.loss": loss, "run.mask_rate": 1.0}
    with project.parts(VECTORS_OBJECTIVE | overrides) as parts:
        targets, batch = targets_and_batch(parts)
        tokens = [token for doc in batch.docs(parts.corpus.lexicon, masked=False) for token in doc]
        positions = targets.scored(batch)
        assert positions.tolist() == [index for index, token in enumerate(tokens) if token.vector.any()]
        assert (len(positions) == len(tokens)) == (table == "floret")
        truth = np.array([tokens[position].vector for position in positions])
        expected = 0 if loss == "cosine" else (truth**2).sum() * 99**2
        assert targets.loss(100 * truth, batch, positions, 1.0).loss == pytest.approx(expected, rel=1e-4, abs=0.01)

        # The head starts at zero.
        outputs = np.zeros_like(truth)
        score = targets.loss(outputs, batch, positions, 1.0)
        assert score.loss == pytest.approx(len(truth) if loss == "cosine" else (truth**2).sum())
        assert 0 < np.abs(outputs).max() < 20


@pytest.mark.parametrize("loss", ["cosine", "L2"])
def test_vectors_are_learnt(project, vectors, loss):
    overrides = {"paths.vectors": vectors["default"], "pretraining.objective.loss": loss}
    project.run(
        VECTORS_OBJECTIVE | overrides | {"pretraining.optimizer.learn_rate": 0.01, "pretraining.max_epochs": 40}
    )
    losses = [entry["epoch_loss"] for entry in project.log]
    assert np.mean(losses[-3:]) < 0.9 * losses[0]


def test_vectors_that_cover_no_word_are_refused(project, vectors):
    project.write("corpus.jsonl", json_lines(["zzz yyy xxx"]))
    with pytest.raises(InputError, match="No word of the corpus has a vector"):
        project.run(VECTORS_OBJECTIVE | {"paths.vectors": vectors["default"]})
    assert not project.out.exists()


def test_an_unknown_loss_is_refused(project):
    with pytest.raises(ConfigError, match='"cosine" or "L2"'):
        project.run(VECTORS_OBJECTIVE | {"pretraining.objective.loss": "l1"})
