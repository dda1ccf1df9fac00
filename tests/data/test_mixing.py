"""Several corpora, and transforms."""

import os
from collections import Counter

import pytest
from spacy.util import load_config

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.config.functions import import_code
from nlp_pretrain.data import sampler as order
from nlp_pretrain.data.transforms import create_join_lines

from ..support import CUSTOM_CODE, interrupt, json_lines, outcome, texts_in

READER = "corpora.pretrain"


def transformed(*names, **arguments):
    overrides = {f"{READER}.transforms.{name.lower()}.@misc": f"nlp_pretrain.{name}.v1" for name in names}
    arguments = {f"{READER}.transforms.{key.replace('__', '.')}": value for key, value in arguments.items()}
    return {f"{READER}.@readers": "nlp_pretrain.Texts.v1", **overrides, **arguments}


@pytest.fixture
def mix(project):
    """The project's 60 texts, and ten short ones in another file, with a transform."""
    small = project.write("small.txt", "".join(f"ﬁve ﬁne ﬁsh number {index}\n" for index in range(10)))
    config = load_config(project.config)
    normalise = {"nfkc": {"@misc": "nlp_pretrain.Normalize.v1", "form": "NFKC"}}
    corpora = {
        "large": config["corpora"]["pretrain"],
        "small": {"@readers": "nlp_pretrain.Texts.v1", "path": str(small), "transforms": normalise},
    }
    config["corpora"]["pretrain"] = {"@readers": "nlp_pretrain.Mix.v1", "corpora": corpora}
    config.to_disk(project.config)
    return [f"five fine fish number {index}" for index in range(10)]


def test_without_weights_an_epoch_has_each_text_once(project, mix):
    with project.parts({"run.valid_share": 0}) as parts:
        assert sorted(texts_in(parts, parts.batches.epoch(0))) == sorted(project.texts + mix)


def test_weights_are_shares_of_the_words_and_no_text_is_neglected(project, mix):
    with project.parts({f"{READER}.weights.large": 1, f"{READER}.weights.small": 3}) as parts:
        held_out = set(texts_in(parts, parts.batches.validation()))
        batches = [batch for epoch in range(8) for batch in parts.batches.epoch(epoch)]
        seen = Counter(texts_in(parts, batches))
        for batch in batches[:2]:
            assert 5 * sum(text in mix for text in texts_in(parts, [batch])) / len(batch) == pytest.approx(
                0.75, abs=0.08
            )
    assert 5 * sum(seen[text] for text in mix) / sum(map(len, batches)) == pytest.approx(0.75, abs=0.02)
    assert sum(map(len, batches)) / 8 == pytest.approx(parts.batches.train_words, rel=0.02)
    for texts in (set(mix), set(project.texts)):
        assert len(texts & held_out) == len(texts) // 10
        counts = [seen[text] for text in texts - held_out]
        assert 1 <= min(counts) >= max(counts) - 1
    assert not held_out & set(seen)


@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_a_mix_resumes_exactly_and_hands_off_a_stock_config(project, mix, engine):
    overrides = {f"{READER}.weights.large": 1, f"{READER}.weights.small": 1, "run.engine": engine}
    assert project.run(overrides, out=project.folder / "whole")["corpus"]["texts"] == 70
    interrupt(project, 5, overrides)
    project.run(overrides)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert "nlp_pretrain." not in (project.out / "train.cfg").read_text(encoding="utf-8")
    for change, named in [
        ("weights.small", "weights was"),
        ("corpora.small.transforms.nfkc.form", "the transform: .*NFKC"),
    ]:
        with pytest.raises(InputError, match=named):
            project.run(overrides | {f"{READER}.{change}": 2 if "weights" in change else "NFC"})


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"smal": 1, "large": 1}, "Did you mean small"),
        ({"small": 0, "large": 1}, "above 0"),
        ({"small": 1}, "none for large"),
        ({"small": "3", "large": 1}, "a number|weights"),
    ],
)
def test_bad_weights(project, mix, weights, message):
    with pytest.raises(ConfigError, match=message):
        project.run({f"{READER}.weights.{name}": weight for name, weight in weights.items()})


def test_transforms_run_in_order_and_count_what_they_drop(project):
    project.write("a/1.txt", "A cafe\u0301 by\r\n  the sea.\r\n\r\nNo.\r\n \r\nThe end of one file")
    project.write("a/2.txt", "A café by the\nsea.\n\n" + "long " * 20 + "\n\nThe last.")
    steps = transformed("JoinLines", "Normalize", "FilterLength", "Deduplicate", filterlength__min_characters=5)
    steps |= {f"{READER}.transforms.filterlength.max_characters": 50, "paths.raw_text": str(project.folder / "a")}
    assert [doc.text for doc in project.docs(steps)] == ["A café by the sea.", "The end of one file", "The last."]
    assert project.run(steps)["corpus"]["skipped"] == {"filterlength": 2, "deduplicate": 1}


def test_lines_of_a_script_without_spaces_are_joined_without():
    assert list(create_join_lines()(["我们今天", "去北京。", "Then", "home"])) == ["我们今天去北京。 Then home"]


def test_a_users_transform_is_in_the_caches_key_and_bad_lines_pass_it(project):
    code = 'import spacy\nspacy.registry.misc("test.Case.v1")(lambda: lambda texts: map(str.%s, texts))'
    project.write("corpus.jsonl", json_lines(["One Text"]) + "oops\n" + json_lines(["Two"]))
    for case, expected in [("upper", ["ONE TEXT", "TWO"]), ("lower", ["one text", "two"])]:
        path = project.write("mine.py", code % case)
        os.utime(path, (1e9, 1e9))
        import_code(path)
        docs = project.docs(transformed() | {f"{READER}.transforms.case.@misc": "test.Case.v1"})
        assert [doc.text for doc in docs] == expected
        assert "line 2: not valid JSON" in project.warnings


def test_transforms_that_cannot_work_say_why(project):
    with pytest.raises(InputError, match=r"transforms \(filterlength\) leave no text"):
        project.run(transformed("FilterLength", filterlength__min_characters=999))
    with pytest.raises(ConfigError, match=r"nlp_pretrain\.Texts\.v1"):
        project.run({f"{READER}.transforms.once.@misc": "nlp_pretrain.Deduplicate.v1"})
    project.write("corpus.jsonl", '{"tokens": ["a"]}')
    with pytest.raises(InputError, match="gives tokens"):
        project.run(transformed("Deduplicate"))


def test_a_users_reader_in_a_mix(project, mix):
    summary = project.run({f"{READER}.corpora.large.@readers": "test.Lines.v1"}, code_paths=[CUSTOM_CODE])
    assert summary["corpus"]["texts"] == 70


def test_run_prefetch_changes_nothing_and_a_samplers_failure_surfaces(project, monkeypatch):
    project.run(out=project.folder / "plain")
    project.run({"run.prefetch": 2})
    assert outcome(project.out) == outcome(project.folder / "plain")
    monkeypatch.setattr(order, "mask_batch", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.run({"run.prefetch": 2}, overwrite=True)
