"""Tokenising in worker processes."""

import os
import re

import numpy as np
import pytest
import spacy
from spacy.attrs import NORM

from nlp_pretrain.data import from_files
from nlp_pretrain.data.tokenising import chunks
from nlp_pretrain.utils import process_pool

from ...support import json_lines, make_texts

READER = "corpora.pretrain"


@pytest.mark.slow
def test_the_cache_is_the_same_however_the_work_is_divided(project, monkeypatch):
    project.write("corpus.jsonl", json_lines(make_texts(300)))
    with project.parts({f"{READER}.limit": 250}) as parts:
        expected = parts.corpus.train[0].provenance.token_digest
    monkeypatch.setattr(from_files, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(process_pool, "ITEMS_PER_WORKER", 4)
    with project.parts({f"{READER}.limit": 250, "run.cache_dir": str(project.folder / "other")}, workers=3) as parts:
        assert parts.corpus.train[0].provenance.token_digest == expected


def set_up_tokenizer(nlp):
    nlp.tokenizer.infix_finditer = re.compile("AM", re.IGNORECASE).finditer
    nlp.tokenizer.add_special_case("piano", [{"ORTH": "pi"}, {"ORTH": "ano", "NORM": "year"}])


@pytest.mark.parametrize(
    ("change", "is_portable"),
    [
        pytest.param(lambda nlp: None, True, marks=pytest.mark.slow),
        pytest.param(set_up_tokenizer, True, marks=pytest.mark.slow),
        (lambda nlp: nlp.vocab.lookups.add_table("lexeme_norm", {"boats": "ships"}), False),
        (lambda nlp: setattr(nlp.tokenizer, "token_match", lambda text: text == "didn't"), False),
        (lambda nlp: nlp.vocab.lex_attr_getters.update({NORM: lambda text: text.lower().replace("z", "s")}), False),
    ],
)
def test_spawned_workers_give_the_same_tokens_or_are_not_used(monkeypatch, change, is_portable):
    change(nlp := spacy.blank("en"))
    items = [make_texts(20, seed) for seed in range(9)]
    done_here = []

    def task(chunk):
        done_here.append(chunk)
        return chunks.tokenise_chunk(nlp, 1, os.getpid(), chunk)

    for name, value in {"START_METHOD": "spawn", "ITEMS_BEFORE_SPAWNING": 2, "ITEMS_PER_WORKER": 3}.items():
        monkeypatch.setattr(process_pool, name, value)
    results = list(process_pool.map_in_workers(task, items, 1, lambda: chunks.PortableTokenizer.of(nlp, 1)))
    assert len(done_here) == (2 if is_portable else 9)
    np.testing.assert_equal([vars(tokens) for _, tokens in results], [vars(task(chunk)) for chunk in items])
