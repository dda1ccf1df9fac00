import numpy as np
import pytest

from nlp_pretrain import ConfigError, InputError

from ..support import OBJECTIVE, VECTORS_OBJECTIVE, json_lines, mix, objective


def targets_and_batch(parts):
    return parts.model.objective.targets(parts.data), next(parts.batches.epoch(0))


@pytest.mark.parametrize("count", [1, 4, 7])
def test_byte_targets_are_spacys(project, count):
    project.write("corpus.jsonl", json_lines(["a café 東京 antidisestablishment ab abc 🙂"]))
    with project.parts({"pretraining.objective.n_characters": count}) as parts:
        targets, batch = targets_and_batch(parts)
        (doc,) = batch.docs(parts.corpus.lexicon, masked=False)
        assert targets.classes_of(batch.words).tolist() == doc.to_utf8_array(nr_char=count).tolist()


def test_the_character_loss_is_a_softmax_cross_entropy(project):
    with project.parts() as parts:
        targets, batch = targets_and_batch(parts)
        positions = targets.scored(batch)
        assert positions.tolist() == np.flatnonzero(batch.masked).tolist()
        logits = np.random.default_rng(0).normal(scale=20, size=(len(positions), 2, 256))
        log_probabilities = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
        truth = np.eye(256)[targets.classes_of(batch.words[positions])]
        outputs = logits.reshape(len(positions), -1).astype("f")
        score = targets.loss(outputs, batch, positions, 0.5)
    assert score.loss == pytest.approx(-(truth * log_probabilities).sum(), rel=1e-5)
    np.testing.assert_allclose(outputs.reshape(logits.shape), 0.5 * (np.exp(log_probabilities) - truth), atol=1e-5)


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
@pytest.mark.slow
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


def classes_by_word(project, texts, overrides):
    project.write("corpus.jsonl", json_lines(texts))
    with project.parts(overrides | {"run.valid_share": 0}) as parts:
        targets, batch = targets_and_batch(parts)
        words = parts.corpus.lexicon.strings(batch.words)[0]
        return dict(zip(words, map(tuple, targets.classes_of(batch.words).tolist()), strict=True))


def test_common_norms_have_a_class_each_and_rare_words_share_their_endings(project):
    texts = ["The cat the cat THE cat the cat", "walked talked jumped Fred Ted 1984 77 zebra"]
    classes = classes_by_word(project, texts, objective("Words", n_words=2, n_endings=3))
    groups = {frozenset(word for word in classes if classes[word] == each) for each in classes.values()}
    expected = ["The the THE", "cat", "walked talked jumped", "Fred Ted", "1984 77", "zebra"]
    assert groups == {frozenset(words.split()) for words in expected}
    assert classes["zebra"] == (0,)


def test_code_points_are_whole_characters_from_both_ends(project):
    overrides = objective("CodePoints", n_characters=3, alphabet_size=5)
    classes = classes_by_word(project, ["дом мод дом мод д д о 東"], overrides)
    (first, last, second), padding = classes["дом"], classes["д"][1]
    assert len({0, first, last, second, padding}) == 5
    assert (classes["мод"], classes["д"]) == ((last, first, second), (first, padding, padding))
    assert classes["東"] == (0, padding, padding)


@pytest.mark.parametrize("table", ["default", "floret"])
def test_centred_vectors_average_to_zero_over_the_corpus(project, vectors, table):
    overrides = {"paths.vectors": vectors[table], "run.mask_rate": 1.0, "run.valid_share": 0}
    with project.parts(
        objective("CentredVectors", loss="L2") | overrides | {"pretraining.batcher.size": 9999}
    ) as parts:
        targets, batch = targets_and_batch(parts)
        positions = targets.scored(batch)
        plain = parts.data.vectors[batch.words[positions]]
        outputs = np.zeros_like(plain)
        targets.loss(outputs, batch, positions, 0.5)
    np.testing.assert_allclose(-outputs, plain - plain.mean(axis=0), atol=1e-4)


def context_vectors(project, texts, **arguments):
    project.write("corpus.jsonl", json_lines(texts))
    with project.parts(objective("Contexts", width=8, **arguments)) as parts:
        targets, batch = targets_and_batch(parts)
        assert len(targets.scored(batch)) == len(batch)
        words = parts.corpus.lexicon.strings(np.arange(len(parts.corpus.lexicon)))[0]
        return dict(zip(words, targets.vectors[targets.rows], strict=True))


def test_words_that_occur_in_like_contexts_have_like_vectors(project):
    nouns, verbs = ["cat", "dog", "owl"], ["sees", "bit", "fed"]
    texts = [f"the {first} {verb} a {second} ." for first in nouns for verb in verbs for second in nouns]
    vectors = {word: each / np.linalg.norm(each) for word, each in context_vectors(project, texts).items()}
    for group, other in ((nouns, verbs), (verbs, nouns)):
        assert min(vectors[a] @ vectors[b] for a in group for b in group) > 0.5
        assert max(vectors[a] @ vectors[b] for a in group for b in other) < 0


def test_a_rare_word_takes_its_endings_vector(project):
    vectors = context_vectors(project, ["we walked it", "we talked it", "it quickly we"], n_words=2)
    assert (vectors["walked"] == vectors["talked"]).all() and (vectors["walked"] != vectors["quickly"]).any()


@pytest.mark.parametrize("name", ["Words", "CodePoints", "Contexts"])
def test_a_corpus_of_one_word_trains(project, name):
    project.write("corpus.jsonl", json_lines(["x"]))
    assert project.run(objective(name))["words"] == 3
    assert np.isfinite(project.log[-1]["epoch_loss"])


def test_a_mix_is_the_weighted_sum_of_its_members(project, vectors):
    members = {"a": ("Words", {"n_words": 10, "n_endings": 5}), "b": ("Vectors", {})}
    with project.parts(mix({"a": 2, "b": 0.25}, **members) | {"paths.vectors": vectors["default"]}) as parts:
        targets, batch = targets_and_batch(parts)
        words, by_vector = (each.targets(parts.data) for each in parts.model.objectives)
        positions = targets.scored(batch)
        outputs = np.random.default_rng(0).normal(size=(len(positions), 22)).astype("f")
        has_vector = np.isin(positions, by_vector.scored(batch))
        first, second = outputs[:, :16].copy(), outputs[has_vector, 16:].copy()
        accuracy = words.evaluate(first.copy(), batch, positions).accuracy
        assert targets.evaluate(outputs.copy(), batch, positions).accuracy == accuracy
        losses = words.loss(first, batch, positions, 2).loss, by_vector.loss(second, batch, positions[has_vector], 0.25)
        score = targets.loss(outputs, batch, positions, 1.0)
    assert 0 < has_vector.sum() < len(positions) == score.tokens
    assert score.loss == pytest.approx(2 * losses[0] + 0.25 * losses[1].loss)
    assert (outputs[:, :16] == first).all() and (outputs[has_vector, 16:] == second).all()
    assert not outputs[~has_vector, 16:].any()


@pytest.mark.parametrize("engine", ["fused", "generic"])
@pytest.mark.parametrize("name", ["Words", "CodePoints", "Contexts"])
@pytest.mark.slow
def test_it_is_learnt(project, name, engine):
    project.run(
        objective(name) | {"pretraining.optimizer.learn_rate": 0.02, "pretraining.max_epochs": 12, "run.engine": engine}
    )
    assert project.log[-1]["epoch_loss"] < 0.7 * project.log[0]["epoch_loss"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (mix({"a": 1}, a=("Words", {}), b=("Characters", {})), "weights has none for b"),
        (mix({"a": 0}, a=("Words", {})), "must be a number above 0"),
        (mix({"wrods": 1}, words=("Words", {})), "Did you mean words"),
        (mix(a=("Teacher", {"model": "x"}), b=("Teacher", {"model": "y"})), "only one teacher"),
        (mix(a=("Vectors", {})), "has no word vectors"),
        (objective("Mix") | {f"{OBJECTIVE}.objectives.a": 3}, "a section for each objective"),
        (objective("Words", n_words=0), "n_words = 0"),
    ],
)
def test_a_wrong_objective_is_refused(project, overrides, message):
    with pytest.raises(ConfigError, match=message):
        project.run(overrides)
