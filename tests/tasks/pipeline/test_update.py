import numpy as np
import pytest
from spacy.tokens import Doc
from thinc.api import fix_random_seed

from nlp_pretrain.annotation.trees import PartialParse
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.config.pipeline import build_nlp
from nlp_pretrain.engines.generic import collect_gradients
from nlp_pretrain.events import ignore
from nlp_pretrain.objectives.categories import category_targets
from nlp_pretrain.tasks.pipeline.roles import Components, assign_roles
from nlp_pretrain.tasks.pipeline.student import build_student
from nlp_pretrain.tasks.pipeline.training.update import Updater

from . import toy


def make_student(names, overrides=None, own=()):
    settings = load_settings(toy.config(names, own), overrides or {})
    nlp = build_nlp(settings.config)
    roles = assign_roles(Components(nlp, settings), names, has_raw_text=False, emit=ignore)
    examples = toy.examples(nlp, toy.sentences(8, vocab=nlp.vocab))
    student = build_student(settings, roles, examples, nlp.vocab)
    # Output layers start at zero, and would pass no gradient down.
    student.parameters.values += np.random.default_rng(0).normal(0, 0.1, student.parameters.size).astype("f")
    return student, examples


def gradients(student, backward):
    fix_random_seed(0)
    backward()
    collect_gradients(student.parameters)
    found = student.parameters.gradients.copy()
    student.parameters.gradients.fill(0)
    return found


def ours(student, examples):
    updater = Updater(student, dropout=0.0, mask_rate=0.0)
    return gradients(student, lambda: updater.backward(examples, len(examples), np.random.default_rng(0)))


@pytest.mark.parametrize("annotating", [[], ["tok2vec", "senter"]])
def test_the_gradient_is_spacys_own_on_fully_annotated_examples(annotating):
    names = [name for name in toy.MODELS if name != "textcat_multilabel"]
    student, examples = make_student(names, {"training.annotating_components": annotating}, own=["ner"])
    expected = gradients(student, lambda: student.nlp.update(examples, sgd=False, annotates=annotating))
    assert all(tensor.view(expected).any() for tensor in student.parameters.tensors if tensor.key == "W")
    np.testing.assert_allclose(ours(student, examples), expected, rtol=1e-3, atol=1e-3)


def test_several_categories_are_learned_by_their_cross_entropy():
    student, examples = make_student(["textcat_multilabel"])
    found = ours(student, examples)
    values = student.parameters.values
    before, losses = values.copy(), []
    for step in (0.001, -0.001):
        values[:] = before + step * found / np.linalg.norm(found)
        docs = student.nlp.pipe(example.predicted.copy() for example in examples)
        pairs = [
            (doc.cats[name], truth)
            for doc, each in zip(docs, examples, strict=True)
            for name, truth in each.reference.cats.items()
        ]
        losses.append(-sum(np.log(score if truth else 1 - score) for score, truth in pairs))
    assert (losses[0] - losses[1]) / 0.002 == pytest.approx(np.linalg.norm(found), rel=0.02)


def test_a_doc_counts_only_for_the_components_that_it_is_annotated_for():
    student, examples = make_student(["tagger", "spancat", "textcat", "parser"])
    tagged = toy.examples(student.nlp, [Doc(student.nlp.vocab, ["Bo", "likes"], tags=["NAME", "VERB"])])
    found = ours(student, tagged)
    learning = {tensor.name.split(".")[1] for tensor in student.parameters.tensors if tensor.view(found).any()}
    # spaCy would give the tok2vec no gradient here, since its last listener has nothing to learn.
    assert {"tagger", "hashembed0"} <= learning
    assert not learning & {"spancat", "textcat", "parser"}
    np.testing.assert_allclose(ours(student, examples + tagged), ours(student, examples) + found, rtol=1e-3, atol=1e-3)


def test_a_token_with_no_head_is_not_taken_for_a_root():
    student, _ = make_student(["parser"])
    doc = Doc(
        student.nlp.vocab, ["Bo", "likes", "the", "maps"], heads=[1, 1, None, 1], deps=["nsubj", "ROOT", None, "obj"]
    )
    (example,) = toy.examples(student.nlp, [doc])
    assert PartialParse(example.predicted, doc).get_aligned_parse() == ([1, 1, None, 1], ["nsubj", "ROOT", None, "obj"])
    assert ours(student, [example]).any()
    crossed = Doc(doc.vocab, list("abcde"), heads=[2, 3, None, 3, 3], deps=["det", "obj", None, "ROOT", "punct"])
    assert PartialParse(crossed.copy(), crossed).get_aligned_parse()[0] == [None, None, None, 3, 3]


def test_unknown_categories_follow_the_models_own_scores():
    scores = np.array([[0.5, 0.2, 0.3]] * 3)
    given = np.array([[np.nan, 1, np.nan], [0, np.nan, np.nan], [0.9, 0.6, 0.0]])
    exclusive = [[0, 1, 0], [0, 0.4, 0.6], [0.6, 0.4, 0]]
    np.testing.assert_allclose(category_targets(given, scores, is_exclusive=True), exclusive)
    independent = [[0.5, 1, 0.3], [0, 0.2, 0.3], [0.9, 0.6, 0]]
    np.testing.assert_allclose(category_targets(given, scores, is_exclusive=False), independent)
