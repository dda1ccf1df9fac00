import os

import pytest

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.config.functions import import_code
from nlp_pretrain.data.transforms import create_join_lines

from ..support import json_lines

READER = "corpora.pretrain"


def transformed(*names, **arguments):
    overrides = {f"{READER}.transforms.{name.lower()}.@misc": f"nlp_pretrain.{name}.v1" for name in names}
    arguments = {f"{READER}.transforms.{key.replace('__', '.')}": value for key, value in arguments.items()}
    return {f"{READER}.@readers": "nlp_pretrain.Texts.v1", **overrides, **arguments}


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
