import numpy as np
import pytest
import torch
from spacy.tokens import Doc, Span

from nlp_pretrain import InputError
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.teachers.finetuned.heads import build_head, select_kinds
from nlp_pretrain.teachers.finetuned.heads.lemmas import Rule
from nlp_pretrain.teachers.finetuned.heads.sentences import read_starts
from nlp_pretrain.teachers.finetuned.subwords import words_of

from .toy import VOCAB, make_docs

WORDS = ["the", "cafe", "saw", "piano", "."]


def gradients(kind, doc):
    """Of the loss on `doc`, for its states and for the head, which has random weights."""
    head = build_head(kind, [*make_docs(8), doc], 4).eval()
    generator = torch.Generator().manual_seed(0)
    for parameter in head.parameters():
        parameter.data.normal_(std=0.1, generator=generator)
    states = torch.randn(len(doc), 4, generator=generator, requires_grad=True)
    head.loss(states, torch.tensor(head.targets(doc, words_of(doc))), [len(doc)]).backward()
    return states.grad, head


@pytest.mark.parametrize(
    ("kind", "annotation", "trained"),
    [
        ("tagger", {"tags": ["", "NN", "", "", "."]}, [1, 4]),
        ("morphologizer", {"pos": ["", "NOUN", "", "", ""]}, [1]),
        ("trainable_lemmatizer", {"lemmas": ["", "", "see", "", ""]}, [2]),
        ("ner", {"ents": [None, None, "O", "B-ITEM", None]}, [2, 3]),
        ("senter", {"sent_starts": [True, None, None, False, None]}, [2, 3]),
    ],
)
def test_only_annotated_tokens_count(kind, annotation, trained):
    states, _ = gradients(kind_named(kind), Doc(VOCAB, WORDS, **annotation))
    assert np.flatnonzero(states.abs().sum(dim=1) > 1e-7).tolist() == trained


def test_a_part_of_speech_alone_is_not_a_word_without_features():
    _, head = gradients(kind_named("morphologizer"), Doc(VOCAB, WORDS, pos=["", "NOUN", "", "", ""]))
    # It raises both the singular and the plural noun, and has no class of its own.
    assert len(head.output.bias) == 7 and (head.output.bias.grad < 0).sum() == 2


def test_a_missing_head_is_no_root_and_shows_no_boundary():
    doc = Doc(VOCAB, WORDS, heads=[None, 2, 2, None, 3], deps=[None, "nsubj", "ROOT", None, "punct"])
    assert build_head(kind_named("parser"), [doc], 4).targets(doc, list(doc))[:, 0].tolist() == [-1, 1, 1, -1, 1]
    assert read_starts(doc, list(doc)).tolist() == [1, -1, 0, -1, -1]


def test_an_absent_category_counts_for_nothing():
    doc = Doc(VOCAB, WORDS)
    doc.cats = {"person": 0.0, "sale": 0.0}
    _, head = gradients(kind_named("textcat_multilabel", categories=("person", "plural")), doc)
    assert head.output.bias.grad.sign().tolist() == [1, 0]
    _, head = gradients(kind_named("textcat", categories=("sale", "other")), doc)
    assert head.output.bias.grad.sign().tolist() == [1, -1]


def test_what_starts_on_white_space_starts_on_the_next_word():
    doc = Doc(
        VOCAB, ["Wu", "\n", "Dr", " ", "Wu"], ents=["B-P", "B-P", "I-P", "I-P", "I-P"], sent_starts=[1, 1, -1, -1, -1]
    )
    assert build_head(kind_named("ner"), [doc], 4).targets(doc, words_of(doc))[:, 0].tolist() == [1, 1, 2]
    assert read_starts(doc, words_of(doc)).tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("form", "lemma", "other", "expected"),
    [
        ("Tries", "try", "flies", "fly"),
        ("gemaakt", "maak", "gewerkt", "werk"),
        ("Wus", "Wu", "Lis", "Li"),
        ("dogs", "dog", "cat", None),
        ("dogs", "dog", "s", None),
        ("is", "be", "this", None),
    ],
)
def test_a_lemmas_rule_carries_over_to_like_words(form, lemma, other, expected):
    rule = Rule.between(form, lemma)
    assert (rule.apply(form), rule.apply(other)) == (lemma, expected)


def test_labels_that_cannot_teach_a_layer():
    doc = Doc(VOCAB, WORDS)
    with pytest.raises(InputError, match="can't learn the senter"):
        select_kinds([kind_named("senter")], [doc, Doc(VOCAB, ["Hi"])])
    doc.spans["sc"] = []
    with pytest.raises(InputError, match="no text has a labelled span"):
        build_head(kind_named("spancat", spans_key="sc"), [doc], 4)
    long = Doc(VOCAB, WORDS * 40)
    long.spans["sc"] = [Span(long, 0, 200, "ALL")]
    with pytest.raises(InputError, match="has one of 200"):
        build_head(kind_named("spancat", spans_key="sc"), [long], 4)
    doc.cats = {"sale": 2.0}
    with pytest.raises(InputError, match="two categories or more"):
        build_head(kind_named("textcat"), [doc], 4)
    with pytest.raises(InputError, match="from 0 to 1"):
        build_head(kind_named("textcat_multilabel"), [doc], 4).targets(doc, list(doc))
