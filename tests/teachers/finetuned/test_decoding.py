from itertools import pairwise, product

import numpy as np
import pytest

from nlp_pretrain.teachers.finetuned.decoding import eisner, sentence_starts, viterbi_iob


def is_projective_tree(heads):
    def ancestors(word):
        return {word := heads[word] for _ in heads}

    roots = [word for word, head in enumerate(heads) if word == head]
    return len(roots) == 1 and all(
        roots[0] in ancestors(word)
        and all(head in ancestors(between) for between in range(min(word, head) + 1, max(word, head)))
        for word, head in enumerate(heads)
    )


def test_eisner_finds_the_best_projective_tree_whatever_the_padding():
    lengths = [1, 2, 3, 4, 5] * 10
    scores = np.random.default_rng(0).normal(size=(len(lengths), 6, 6)).astype("f")
    trees = {n: np.array(list(filter(is_projective_tree, product(range(n), repeat=n)))) for n in set(lengths)}
    for length, table, heads in zip(lengths, scores, eisner(scores, lengths), strict=True):
        best = table[np.arange(length), trees[length]].sum(axis=1).argmax()
        assert heads.tolist() == trees[length][best].tolist()


def test_a_long_sentence_gets_a_tree():
    (heads,) = eisner(np.random.default_rng(0).normal(size=(1, 60, 60)).astype("f"), [60])
    assert is_projective_tree(heads.tolist())


def test_viterbi_finds_the_best_well_formed_tags():
    def is_allowed(tags):
        pairs = [(0, tags[0]), *pairwise(tags[:3]), (0, tags[3]), tags[3:]]
        return all(tag not in (2, 4) or before in (tag - 1, tag) for before, tag in pairs)

    allowed = np.array(list(filter(is_allowed, product(range(5), repeat=5))))
    for scores in np.random.default_rng(0).normal(size=(100, 5, 5)).astype("f"):
        best = allowed[scores[np.arange(5), allowed].sum(axis=1).argmax()]
        assert viterbi_iob(scores, np.array([True, False, False, True, False])).tolist() == best.tolist()


@pytest.mark.parametrize(("longest", "starts"), [(30, [0, 5]), (20, [0, 5, 17])])
def test_a_sentence_that_is_too_long_is_cut_at_its_likeliest_word(longest, starts):
    logits = np.full(30, -5, "f")
    logits[[5, 17]] = 1, -1
    assert np.flatnonzero(sentence_starts(logits, np.arange(30) == 0, longest)).tolist() == starts
