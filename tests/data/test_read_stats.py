"""What is skipped, and how it is reported."""

import pytest

from nlp_pretrain import InputError

from ..support import json_lines, make_texts

READER = "corpora.pretrain"


def test_limit_counts_usable_texts_and_ignores_what_follows(project):
    project.write("corpus.jsonl", json_lines(["No", " ", *project.texts[:5]]) + "bad\n" * 50 + "[" * 200)
    summary = project.run({f"{READER}.limit": 5, f"{READER}.min_length": 3})
    assert summary["corpus"]["texts"] == 5
    assert summary["corpus"]["skipped"] == {"too_short": 1, "empty": 1}


@pytest.mark.slow
def test_bad_lines_are_counted_and_named_from_the_cache_too(project):
    project.run()
    expected = project.weights()
    lines = json_lines(project.texts).splitlines()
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
