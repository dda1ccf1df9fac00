import json
import random

import numpy as np
import pytest
import spacy
from spacy.tokens import Doc, Span
from spacy.training import Example

from nlp_pretrain.scoring import Estimate, label_changes
from nlp_pretrain.tasks.pipeline.scoring import open_scorer

from ..tasks.pipeline import toy


def pipeline(*names, labels=(), **config):
    nlp = spacy.blank("en")
    for name in names:
        pipe = nlp.add_pipe(name, config=config)
        for label in labels if name.startswith("textcat") else ():
            pipe.add_label(label)
    return nlp


def score(nlp, examples, train=()):
    return open_scorer(nlp, train, examples).score(examples)


def classified(nlp, predicted, true):
    example = Example(nlp.make_doc("text"), nlp.make_doc("text"))
    example.predicted.cats, example.reference.cats = predicted, true
    return example


def one_hot(name):
    return {each: float(each == name) for each in "abc"}


def tagged(nlp, predicted, true):
    """Each has a letter for each token: an entity of that type, "." for none, or "?" for no annotation."""
    tags = [[{".": "O", "?": None}.get(each, f"B-{each}") for each in letters] for letters in (predicted, true)]
    return Example(*(Doc(nlp.vocab, ["word"] * len(true), ents=each) for each in tags))


def flat(scores, prefix=""):
    nested = [flat(value, f"{prefix}{key}.") for key, value in scores.items() if isinstance(value, dict)]
    numbers = {prefix + key: value for key, value in scores.items() if isinstance(value, float)}
    return numbers | {key: value for each in nested for key, value in each.items()}


def noisy_examples(nlp, count):
    """Predictions with mistakes of every kind, in the tokens too."""
    generator = random.Random(0)
    examples = []
    for reference in toy.sentences(count, vocab=nlp.vocab):
        doc = reference.copy()
        token, other = generator.sample(list(doc), 2)
        token.tag, token.pos, token.lemma = other.tag, other.pos, other.lemma
        token.set_morph(other.morph)
        doc[2].dep_, doc[2].head = generator.choice(["det", "obj"]), doc[generator.choice([1, 3])]
        doc.ents = [Span(doc, 0, generator.choice([1, 1, 2]), generator.choice(["WHO", "WHERE"]))]
        doc.spans["sc"] = [Span(doc, generator.choice([2, 3]), 4, label) for label in ("THING", "HEAD")]
        good = generator.randrange(1, 10, 2) / 11
        doc.cats = {"good": good, "bad": 1 - good}
        if generator.random() < 0.2:
            doc.spans["sc"] = []
            with doc.retokenize() as retokenizer:
                retokenizer.merge(doc[3:5])
        examples.append(Example(doc, reference))
    return examples


@pytest.mark.parametrize("name", list(toy.MODELS))
def test_where_every_label_occurs_the_scores_are_spacys_and_the_errors_are_the_jackknifes(name):
    nlp = pipeline(name, labels=["good", "bad"])
    examples = noisy_examples(nlp, 30)
    spacys = nlp.get_pipe(name).score
    estimate = Estimate.from_json(json.loads(json.dumps(score(nlp, examples).to_json())))
    expected, found = flat(spacys(examples)), flat(estimate.scores)
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    left_out = [flat(spacys(examples[:i] + examples[i + 1 :])) for i in range(30)]
    errors = estimate.errors() | {
        f"{table}.{label}.f": error for table, each in estimate.label_errors.items() for label, error in each.items()
    }
    for key in errors.keys() & expected.keys():
        assert errors[key] == pytest.approx(np.sqrt(29 * np.var([each[key] for each in left_out])), abs=1e-9), key


@pytest.mark.parametrize("version", [1, 2])
def test_a_macro_f_is_over_the_classes_that_occur_or_are_predicted(version):
    nlp = pipeline("textcat", labels="abc", scorer={"@scorers": f"spacy.textcat_scorer.v{version}"})
    examples = [classified(nlp, one_hot(name), one_hot(name)) for name in "aabb"]
    assert score(nlp, examples).scores["cats_score"] == 1
    # The Fs of a, b and c are 4/5, 1 and 0.
    examples.append(classified(nlp, one_hot("c"), {"a": 1.0}))
    assert score(nlp, examples).scores["cats_score"] == pytest.approx(0.6)


def test_a_macro_auc_is_over_the_classes_with_both_outcomes():
    nlp = pipeline("textcat_multilabel", labels="abc")
    rows = [(0.9, 1.0), (0.4, 1.0), (0.6, 0.0), (0.1, 0.0)]
    examples = [classified(nlp, {"a": p, "b": 0.2, "c": 0.7}, {"a": true, "b": 0.0, "c": 1.0}) for p, true in rows]
    scores = score(nlp, examples).scores
    assert (scores["cats_score"], scores["cats_auc_per_type"]) == (0.75, {"a": 0.75, "b": None, "c": None})


def test_what_is_not_annotated_is_neither_right_nor_wrong():
    nlp = pipeline("ner", "textcat", labels="abc")
    examples = [tagged(nlp, "A.A", "A.?"), tagged(nlp, "AAA", "???")]
    for example in examples:
        example.predicted.cats = one_hot("a")
    examples += [classified(nlp, one_hot("b"), one_hot("b"))]
    scores = score(nlp, examples).scores
    assert (scores["ents_f"], scores["cats_score"]) == (1, 1)


def test_a_users_own_scorer_is_honoured_and_has_an_error():
    def accuracy(examples, **_):
        return {"cats_score": np.mean([each.predicted.cats == each.reference.cats for each in examples])}

    nlp = pipeline("textcat", labels="abc")
    nlp.get_pipe("textcat").scorer = accuracy
    estimate = score(nlp, [classified(nlp, one_hot("a"), one_hot(name)) for name in "aaab"])
    assert (estimate.scores, estimate.errors()) == ({"cats_score": 0.75}, {"cats_score": pytest.approx(0.25)})


@pytest.mark.parametrize(("n_in_train", "precision"), [(0, 1), (1, 0.5), (20, 1)])
def test_a_type_that_the_scored_texts_lack_counts_only_if_that_may_be_chance(n_in_train, precision):
    nlp = pipeline("ner")
    train = [tagged(nlp, "..", "AB" if index < n_in_train else "A.") for index in range(20)]
    assert score(nlp, [tagged(nlp, "AB", "A.") for _ in range(10)], train).scores["ents_p"] == precision


def test_the_change_in_unscored_types():
    nlp = pipeline("ner")
    source = tagged(nlp, "BBBC.", ".A...")
    later = Example(tagged(nlp, "BA.CC", ".A...").predicted, source.reference)
    coverage = open_scorer(nlp, [], [source]).coverage
    assert label_changes(coverage.unscored([source]), coverage.unscored([later])) == {
        "ents": {
            "B": {"source": 3, "kept": 1, "replaced": 1, "lost": 1, "added": 0, "is_worse": True},
            "C": {"source": 1, "kept": 1, "replaced": 0, "lost": 0, "added": 1, "is_worse": False},
        }
    }
