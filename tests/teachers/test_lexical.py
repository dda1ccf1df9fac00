import pytest
import spacy

from nlp_pretrain.teachers.lexical.classifier import LexicalClassifier


def test_a_blend_moves_probabilities_towards_the_labels_of_similar_texts():
    nlp = spacy.blank("xx")

    def doc(text, fruit):
        made = nlp(text)
        made.cats = {"fruit": fruit, "tool": 1 - fruit}
        return made

    labelled = [doc(f"a ripe apple {n}", 1.0) for n in range(4)] + [doc(f"a steel hammer {n}", 0.0) for n in range(4)]
    raw = [doc("apples", 0.5), doc("hammers", 0.5), doc("ripe apples", 0.2)]
    classifier = LexicalClassifier(labelled, ["fruit", "tool"], raw)
    classifier.blend(raw[:2], 0.5)
    classifier.blend(raw[2:], 0.0)
    assert raw[0].cats["fruit"] > 0.55 > 0.45 > raw[1].cats["fruit"]
    assert raw[2].cats["fruit"] == pytest.approx(0.2, abs=1e-3)
    assert [sum(each.cats.values()) for each in raw] == pytest.approx([1, 1, 1])
