import json
import random

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc, DocBin

from nlp_pretrain.data.tokenising import tokenise

from ...support import json_lines, make_texts

READER = "corpora.pretrain"


def described(docs):
    return [(token.text, token.norm_, token.whitespace_) for doc in docs for token in doc]


@pytest.mark.parametrize(
    ("language", "texts"),
    [
        ("en", ["I can't go, and she's gonna  wait.\n\nA can is a [MASK]. ", "ca ca"]),
        ("ru", ["Мы идём домой, т.е. спать."]),
        ("ar", ["ذهب الولد إلى المدرسة."]),
        ("zh", ["我们今天去北京。好吗？"]),
    ],
)
def test_the_cache_gives_back_what_the_tokenizer_gave(project, language, texts):
    project.write("corpus.jsonl", json_lines(texts))
    expected = described(spacy.blank(language).pipe(texts))
    assert described(project.docs({"nlp.lang": language})) == expected
    assert project.run({"nlp.lang": language})["words"] == 3 * len(expected)


@pytest.mark.parametrize(("max_length", "longest"), [(50, 50), (0, 2000)])
def test_long_texts_are_split_and_lose_nothing(project, max_length, longest):
    book = " ".join(make_texts(1000))
    project.write("corpus.jsonl", json_lines([book]))
    docs = project.docs({f"{READER}.max_length": max_length})
    assert described(docs) == described([spacy.blank("en")(book)])
    assert longest * 0.8 < min(map(len, docs)) <= max(map(len, docs)) <= longest


@pytest.mark.slow
def test_a_text_beyond_spacys_own_limit_and_one_with_no_space(project):
    noise = "".join(random.Random(0).choices('!?,)("a', k=30_000))
    texts = ["word " * 250_000, f"before {noise} after", "x" * 1_000_000]
    project.write("corpus.jsonl", json_lines(texts))
    assert "".join(doc.text for doc in project.docs()) == "".join(texts)


@given(st.lists(st.sampled_from(["a", "bb.", " ", "  ", "\n", "。", "c" * 15])).map("".join), st.booleans())
def test_cutting_a_text_keeps_it_whole_in_short_parts(monkeypatch, text, has_rules):
    monkeypatch.setattr(tokenise, "MAX_PART", 12)
    parts = list(tokenise.split_text(text, has_rules))
    assert "".join(parts) == text
    assert max(map(len, parts)) <= 12


def test_given_tokens_are_used_as_they_are(project):
    project.write("corpus.jsonl", json.dumps({"tokens": ["New York", "can't", "sleep."]}))
    assert [token.text for token in project.docs()[0]] == ["New York", "can't", "sleep."]


@pytest.mark.parametrize("gold_preproc", [False, True])
def test_spacys_docbin_reader(project, gold_preproc):
    doc = Doc(spacy.blank("en").vocab, words=["don't", "stop"] * 4, spaces=[True] * 8)
    path = project.write("a.spacy", DocBin(docs=[doc]).to_bytes())
    reader = {f"{READER}.@readers": "spacy.Corpus.v1", f"{READER}.gold_preproc": gold_preproc}
    docs = project.docs(reader | {f"{READER}.max_length": 4, "paths.raw_text": str(path)})
    assert [len(doc) for doc in docs] == [4] * (2 if gold_preproc else 3)
