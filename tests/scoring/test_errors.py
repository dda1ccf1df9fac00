"""A pipeline's errors, one by one."""

import spacy
from spacy.tokens import Doc
from spacy.training import Example

from nlp_pretrain.annotation import kind_named
from nlp_pretrain.scoring.categories import Classifier
from nlp_pretrain.scoring.errors import find_errors

VOCAB = spacy.blank("en").vocab


def found(examples, factories=(), classifiers=()):
    errors = find_errors(examples, map(kind_named, factories), classifiers)["errors"]
    return {(each["marked"], each["expected"], each["predicted"], each["detail"]) for each in errors}


def test_entities_are_missed_invented_confused_or_cut_but_unannotated_tokens_have_no_errors():
    words = list("abcdefg")
    reference = Doc(VOCAB, words, ents=["B-X", "O", "B-X", "B-Y", "I-Y", "B-Y", ""])
    predicted = Doc(VOCAB, words, ents=["O", "B-X", "B-Y", "B-Y", "O", "B-Y", "B-X"])
    expected = {("a", "X", None, ""), ("b", None, "X", ""), ("c", "X", "Y", ""), ("d e", "Y", "Y", "as “d”")}
    assert found([Example(predicted, reference)], ["ner"]) == expected


def test_tags_and_heads():
    reference = Doc(VOCAB, list("abc."), tags=list("NVNP"), heads=[1, 1, 1, 1], deps=["s", "ROOT", "o", "punct"])
    predicted = Doc(VOCAB, list("abc."), tags=list("NVVP"), heads=[1, 1, 0, 0], deps=["s", "root", "o", "punct"])
    expected = {("c", "N", "V", ""), ("c", "o", "o", "of “a”, not of “b”")}
    assert found([Example(predicted, reference)], ["tagger", "parser"]) == expected


def test_categories_go_by_the_threshold_and_every_label_is_shown_among_many_errors():
    def example(given, scores):
        reference, predicted = Doc(VOCAB, ["a"]), Doc(VOCAB, ["a"])
        reference.cats, predicted.cats = given, scores
        return Example(predicted, reference)

    classifier = Classifier(
        labels=frozenset("AB"), foreign=frozenset(), is_exclusive=False, threshold=0.3, positive_label=None
    )
    examples = [example({"A": 1}, {"A": 0.2, "B": 0.9})] * 600 + [example({"A": 1, "B": 0}, {"A": 0.4, "B": 0.4})]
    assert found(examples, classifiers=[classifier]) == {("", "A", None, ""), ("", None, "B", "")}
    result = find_errors(examples, [], [classifier])
    assert (result["count"], len(result["errors"]), result["confusions"][0]["count"]) == (601, 500, 600)
