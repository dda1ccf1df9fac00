from collections import Counter

import numpy as np
import spacy
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.annotation import kind_named
from nlp_pretrain.annotation.segments import segments
from nlp_pretrain.annotation.selection import annotation_order
from nlp_pretrain.annotation.store import AnnotatedText, decode_texts, encode_texts
from nlp_pretrain.data.corpus import read_spans

from .support import Project
from .tasks.pipeline import toy

NLP = spacy.blank("en")
KINDS = ["tagger", "morphologizer", "trainable_lemmatizer", "senter", "parser", "ner"]
ATTRIBUTES = ["ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE"]


@given(st.lists(st.sampled_from(["word", "Word", ".", "!", "\n", "\n\n"]), min_size=1), st.integers(1, 9))
def test_segments_cover_every_word_once_and_are_bounded(words, length):
    doc = NLP(" ".join(words))
    ranges = list(segments(doc, [length], np.random.default_rng(0)))
    covered = [token.i for start, stop in ranges for token in doc[start:stop] if not token.is_space]
    assert covered == [token.i for token in doc if not token.is_space]
    assert all(0 < stop - start <= 2 * length for start, stop in ranges)


def test_segments_are_whole_sentences_of_about_the_wanted_length():
    doc = NLP(" ".join(toy.paragraphs(2)))
    assert list(segments(doc, [9], np.random.default_rng(0))) == [(0, 10), (10, 20), (20, 30)]


def test_annotations_survive_storing_and_splitting(tmp_path):
    sentences = toy.sentences(3)
    doc = spacy.tokens.Doc.from_docs(sentences)
    text = AnnotatedText(0, 0, 15)
    for kind in [*map(kind_named, KINDS), kind_named("spancat", spans_key="sc")]:
        kind.store(doc, text)
    # Token 8 is inside a span.
    pieces = decode_texts(encode_texts(list(text.split([5, 8, 10]))))
    with Project(tmp_path, [doc.text]).parts() as parts:
        for piece, expected in zip(pieces, sentences, strict=True):
            found = piece.example(parts.corpus).reference
            np.testing.assert_array_equal(found.to_array(ATTRIBUTES), expected.to_array(ATTRIBUTES))
            assert [(span.text, span.label_) for span in found.spans["sc"]] == [
                (span.text, span.label_) for span in expected.spans["sc"]
            ]


def test_texts_like_the_labels_are_annotated_first_and_all_in_the_end(tmp_path):
    chat = [f"well i think you know {number} is ok" for number in range(20)]
    law = [f"the party of the first part , clause {number}" for number in range(60)]
    with Project(tmp_path, law[:30] + chat + law[30:]).parts() as parts:

        def order(labelled):
            spans = annotation_order(parts.corpus, labelled)
            return [parts.corpus.lexicon.doc(*read_spans([span])).text for span in spans]

        preferred = order(Counter(["well", "you", "know", "i", "think", "it", "is"]))
        assert sorted(preferred) == sorted(order({})) == sorted(chat + law)
        assert set(preferred[:20]) == set(chat)
        assert len(set(order({})[:20]) & set(chat)) < 15
