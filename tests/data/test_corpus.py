"""Tokenising, the cache, and what is left out."""

import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.attrs import NORM
from spacy.tokens import Doc, DocBin

from nlp_pretrain import InputError
from nlp_pretrain.config.functions import import_code
from nlp_pretrain.data import chunks, from_files, tokenise
from nlp_pretrain.events import TokenizerProgress
from nlp_pretrain.utils import process_pool as workers

from ..support import CUSTOM_CODE, json_lines, make_texts, outcome

READER = "corpora.pretrain"


def described(docs):
    return [(token.text, token.norm_, token.whitespace_) for doc in docs for token in doc]


def was_tokenised(project):
    return any(isinstance(event, TokenizerProgress) for event in project.events)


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
    assert described(project.docs({"nlp.lang": language})) == described(spacy.blank(language).pipe(texts))
    assert project.run({"nlp.lang": language})["words"] == 3 * len(described(spacy.blank(language).pipe(texts)))


def test_the_cache_is_the_same_however_the_work_is_divided(project, monkeypatch):
    project.write("corpus.jsonl", json_lines(make_texts(300)))
    with project.parts({f"{READER}.limit": 250}) as parts:
        expected = parts.corpus.train[0].provenance.tokens
    monkeypatch.setattr(from_files, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(workers, "TASKS_PER_WORKER", 4)
    with project.parts({f"{READER}.limit": 250, "run.cache_dir": str(project.folder / "other")}, workers=3) as parts:
        assert parts.corpus.train[0].provenance.tokens == expected


def set_up_tokenizer(nlp):
    nlp.tokenizer.infix_finditer = re.compile("AM", re.IGNORECASE).finditer
    nlp.tokenizer.add_special_case("piano", [{"ORTH": "pi"}, {"ORTH": "ano", "NORM": "year"}])


@pytest.mark.parametrize(
    ("change", "is_portable"),
    [
        (lambda nlp: None, True),
        (set_up_tokenizer, True),
        (lambda nlp: nlp.vocab.lookups.add_table("lexeme_norm", {"boats": "ships"}), False),
        (lambda nlp: setattr(nlp.tokenizer, "token_match", lambda text: text == "didn't"), False),
        (lambda nlp: nlp.vocab.lex_attr_getters.update({NORM: lambda text: text.lower().replace("z", "s")}), False),
    ],
)
def test_spawned_workers_give_the_same_tokens_or_are_not_used(monkeypatch, change, is_portable):
    change(nlp := spacy.blank("en"))
    items, done_here = [make_texts(20, seed) for seed in range(9)], []

    def task(chunk):
        done_here.append(chunk)
        return chunks.tokenise_chunk(nlp, 1, chunk)

    for name, value in {"START_METHOD": "spawn", "ITEMS_BEFORE_SPAWNING": 2, "TASKS_PER_WORKER": 3}.items():
        monkeypatch.setattr(workers, name, value)
    results = list(workers.map_in_workers(task, items, 2, lambda: chunks.PortableTokenizer.of(nlp, 1)))
    assert len(done_here) == (2 if is_portable else 9)
    np.testing.assert_equal([vars(tokens) for _, tokens in results], [vars(task(chunk)) for chunk in items])


def test_a_script_with_no_main_guard_can_spawn_tokenizers(project):
    project.write("corpus.jsonl", json_lines(make_texts(300)))
    overrides = project.overrides({"run.cache_dir": str(project.folder / "other"), "run.max_steps": 2})
    script = f"""
import nlp_pretrain
from nlp_pretrain.data import from_files
from nlp_pretrain.utils import process_pool as workers
from_files.CHUNK_CHARACTERS, workers.START_METHOD = 500, "spawn"
print(nlp_pretrain.pretrain({str(project.config)!r}, "spawned", overrides={overrides!r})["steps"])
"""
    assert subprocess.check_output([sys.executable, project.write("run.py", script)], cwd=project.folder).split() == [
        b"2"
    ]
    project.run({"run.max_steps": 2})
    assert outcome(project.folder / "spawned") == outcome(project.out)


def test_the_key_covers_content_tokenizer_and_settings_but_not_the_name(project):
    import_code(CUSTOM_CODE)
    split = {"nlp.tokenizer.@tokenizers": "test.Split.v1", "nlp.tokenizer.separator": " "}
    for overrides in [
        {},
        {f"{READER}.max_length": 5},
        {"nlp.lang": "de"},
        split,
        split | {"nlp.tokenizer.separator": "a"},
    ]:
        for expected in (True, False):
            project.docs(overrides)
            assert was_tokenised(project) == expected
    project.docs({"paths.raw_text": str(project.write("copy.jsonl", project.corpus.read_bytes()))})
    assert not was_tokenised(project)
    project.write("corpus.jsonl", project.corpus.read_bytes().replace(b"day", b"way"))
    assert "way" in project.docs()[0].text


def test_the_key_covers_the_users_code(project):
    code = """
import spacy
@spacy.registry.callbacks("test.Special.v1")
def create():
    def customise(nlp):
        nlp.tokenizer.add_special_case("day", [{"ORTH": "day", "NORM": "%s"}])
    return customise
"""
    for norm in ("first", "second"):
        import_code(project.write(f"{norm}.py", code % norm))
        assert project.docs({"initialize.before_init.@callbacks": "test.Special.v1"})[0][-3].norm_ == norm


@pytest.mark.parametrize("name", ["corpus-*/tokens", "corpus-*/strings", "corpus-*/manifest.json", "features-*/rows"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_a_damaged_cache_is_rebuilt(project, name, damage):
    project.run()
    expected, path = project.weights(), next(project.cache.glob(name))
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.unlink()
    if damage != "delete":
        path.write_bytes(content if damage == "flip" else content[:16])
    project.run(overwrite=True)
    assert "is damaged" in project.warnings
    assert project.weights() == expected


def test_two_runs_share_a_cache(project):
    outs = [project.folder / name for name in "ab"]
    processes = [subprocess.Popen(project.command(out=out), stdout=subprocess.DEVNULL) for out in outs]
    assert [process.wait() for process in processes] == [0, 0]
    assert outcome(outs[0]) == outcome(outs[1])
    assert len(list(project.cache.glob("corpus-*/tokens"))) == 1


def test_what_a_killed_run_left_in_the_cache_is_removed(project):
    left = project.write("cache/nlp-pretrain-scratch-abc/files/tokens", "half")
    project.docs()
    assert not left.parent.parent.exists()


@pytest.mark.parametrize(("max_length", "longest"), [(50, 50), (0, 2000)])
def test_long_texts_are_split_and_lose_nothing(project, max_length, longest):
    book = " ".join(make_texts(1000))
    project.write("corpus.jsonl", json_lines([book]))
    docs = project.docs({f"{READER}.max_length": max_length})
    assert described(docs) == described([spacy.blank("en")(book)])
    assert longest * 0.8 < min(map(len, docs)) <= max(map(len, docs)) <= longest


def test_a_text_beyond_spacys_own_limit_and_one_with_no_space(project):
    noise = "".join(random.Random(0).choices('!?,)("a', k=30_000))
    texts = ["word " * 250_000, f"before {noise} after", "x" * 1_000_000]
    project.write("corpus.jsonl", json_lines(texts))
    assert "".join(doc.text for doc in project.docs()) == "".join(texts)


@given(st.lists(st.sampled_from(["a", "bb.", " ", "  ", "\n", "。", "c" * 15])).map("".join), st.booleans())
def test_cutting_a_text_keeps_it_whole_in_short_parts(monkeypatch, text, has_rules):
    monkeypatch.setattr(tokenise, "MAX_PART", 12)
    parts = list(tokenise.cut(text, has_rules))
    assert "".join(parts) == text
    assert max(map(len, parts)) <= 12


def test_limit_counts_usable_texts_and_ignores_what_follows(project):
    project.write("corpus.jsonl", json_lines(["No", " ", *project.texts[:5]]) + "bad\n" * 50 + "[" * 200)
    summary = project.run({f"{READER}.limit": 5, f"{READER}.min_length": 3})
    assert summary["corpus"]["texts"] == 5
    assert summary["corpus"]["skipped"] == {"too_short": 1, "empty": 1}


def test_given_tokens_are_used_as_they_are(project):
    project.write("corpus.jsonl", json.dumps({"tokens": ["New York", "can't", "sleep."]}))
    assert [token.text for token in project.docs()[0]] == ["New York", "can't", "sleep."]


def test_bad_lines_are_counted_and_named_from_the_cache_too(project):
    project.run()
    expected, lines = project.weights(), json_lines(project.texts).splitlines()
    for number, line in [(3, "{oops"), (9, '{"text": null}'), (20, "nope")]:
        lines.insert(number - 1, line)
    path = project.write("bad.jsonl", "\n".join(lines))
    for _ in range(2):
        summary = project.run({"paths.raw_text": str(path)}, overwrite=True)
        assert summary["corpus"]["skipped"] == {"invalid_json": 2, "not_text": 1}
        assert "bad.jsonl, lines 3, 20: not valid JSON" in project.warnings
        assert "bad.jsonl, line 9" in project.warnings
        assert project.weights() == expected
    with pytest.raises(InputError, match=r"bad\.jsonl, line 3"):
        project.run({"paths.raw_text": str(path), "run.strict": True})


@pytest.mark.parametrize(("good", "bad", "is_refused"), [(5, 10, False), (99, 11, False), (98, 11, True)])
def test_more_than_ten_bad_lines_and_more_than_a_tenth_are_refused(project, good, bad, is_refused):
    project.write("corpus.jsonl", json_lines(make_texts(good)) + "oops\n" * bad)
    if is_refused:
        with pytest.raises(InputError, match="11 of the 109 lines"):
            project.docs()
    else:
        assert len(project.docs()) == good


def test_another_key_is_named(project):
    project.write("corpus.jsonl", json_lines(project.texts[:2], key="body"))
    with pytest.raises(InputError, match=r"body.*--run\.text_field"):
        project.run()
    assert len(project.docs({"run.text_field": "body"})) == 2


@pytest.mark.parametrize("gold_preproc", [False, True])
def test_spacys_docbin_reader(project, gold_preproc):
    doc = Doc(spacy.blank("en").vocab, words=["don't", "stop"] * 4, spaces=[True] * 8)
    path = project.write("a.spacy", DocBin(docs=[doc]).to_bytes())
    reader = {f"{READER}.@readers": "spacy.Corpus.v1", f"{READER}.gold_preproc": gold_preproc}
    docs = project.docs(reader | {f"{READER}.max_length": 4, "paths.raw_text": str(path)})
    assert [len(doc) for doc in docs] == [4] * (2 if gold_preproc else 3)
