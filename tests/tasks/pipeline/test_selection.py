"""Which raw texts a slow teacher annotates, when it can't do them all."""

import random
import shutil

import numpy as np
import pytest
import spacy
import srsly
from spacy.tokens import Doc

from nlp_pretrain.annotation import kind_named, segments
from nlp_pretrain.annotation.doubt import DoubtedWords, doubted_words, most_informative
from nlp_pretrain.annotation.scores import set_score
from nlp_pretrain.commands.stored_run import open_run
from nlp_pretrain.tasks.pipeline.stages import selection
from nlp_pretrain.teachers.spacy_pipeline import PipelineTeacher

from . import toy


def test_doubt_is_highest_where_the_models_are_split():
    vocab = spacy.blank("en").vocab

    def version(tag, score):
        first = Doc(vocab, ["New", "York", "is", "new"], tags=["A", "A", "B", tag], ents=["B-X", "I-X", "O", "O"])
        set_score(first, 0, 8, "X", score)
        return [first, Doc(vocab, ["is"], tags=["B"])]

    first, second = doubted_words([version("A", 0.9), version("B", 0.7)], [kind_named("ner"), kind_named("tagger")])
    found = {vocab.strings[word]: doubt for word, doubt in zip(first.words.tolist(), first.doubts, strict=True)}
    assert found == pytest.approx({"new": 1.0, "york": 4 * 0.8 * 0.2 / 2**0.5})
    assert not len(second.words)


def test_texts_come_by_doubt_for_their_cost_and_a_word_counts_less_each_time():
    rows = [([], []), ([1], [1.0]), ([1], [1.0]), ([2], [0.8]), ([3], [1.0])]
    texts = [DoubtedWords(np.array(words, np.uint64), np.array(doubts)) for words, doubts in rows]
    assert list(most_informative(texts, [1, 1, 1, 1, 10], 0.5)) == [1, 3, 2, 4, 0]
    assert next(most_informative(texts, [1, 1, 1, 1, 10], 0.5, known=[1])) == 3


def test_the_teacher_reads_what_the_labels_leave_in_doubt(tmp_path, trained, monkeypatch):
    monkeypatch.setattr(PipelineTeacher, "is_slow", True)
    monkeypatch.setattr(segments, "CHUNK_WORDS", 100)
    monkeypatch.setattr(selection, "_FIT_WORDS", 3000)
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    # The same words in an order that no label has, so that only a model can tell these texts from the rest.
    shuffle = random.Random(0).sample
    odd = [" ".join(shuffle([token.text for token in doc], 5)) for doc in toy.sentences(40, seed=2)]
    usual = [doc.text for doc in toy.sentences(200, seed=3)]
    srsly.write_jsonl(project.corpus, ({"text": text} for text in shuffle(odd + usual, 240)))
    settings = {"run.teacher.model": str(trained), "run.teacher.max_words": 300, "run.max_words": 300}
    settings |= {"run.engine": "auto", "run.student.held_out_share": 0.0, "pretraining.max_epochs": 50}

    def annotated_texts():
        with open_run(project.out).annotations() as annotated:
            chunks = map(annotated.read_chunk, range(len(annotated.lengths)))
            return [[text.doc(annotated.corpus).text.strip() for text in chunk] for chunk in chunks]

    assert project.run(settings)["stages"]["selection"]["words"] == 1200
    chunks = annotated_texts()
    assert sum(text in usual for text in chunks[0]) > 12
    assert set(chunks[1][:8]) <= set(odd)
    shutil.rmtree(project.cache)
    project.run(settings | {"run.max_words": 600})
    assert annotated_texts() == chunks
    other = project.run(settings | {"training.seed": 5, "run.student.dropout": 0.3}, overwrite=True)
    assert other["stages"]["annotation"]["cached_words"] == 300
    assert "selection" not in project.run(settings | {"run.teacher.max_words": 1200}, overwrite=True)["stages"]
