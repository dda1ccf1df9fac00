"""What a packaged pipeline's card says of the models that it learned from."""

import pytest

from nlp_pretrain.tasks.pipeline.packaging import credit_sources


@pytest.mark.parametrize(
    ("own", "adapted", "teacher", "expected"),
    [
        ("", "MIT", "mit", "MIT"),
        ("", "MIT", "cc-by-nc-4.0", "MIT AND cc-by-nc-4.0"),
        ("", "MIT", None, "MIT"),
        ("", None, None, ""),
        ("Proprietary", "MIT", "mit", "Proprietary"),
    ],
)
def test_the_licence_is_that_of_every_source_unless_the_user_has_set_one(own, adapted, teacher, expected):
    meta = {"license": own}
    credit_sources(meta, [{"name": "old", "license": adapted}], {"name": "big", "license": teacher}, None)
    assert meta["license"] == expected
    assert meta["sources"] == [{"name": "old", "license": adapted}, {"name": "big", "license": teacher}]
    assert f"big (teacher): {teacher or 'not stated'}." in meta["notes"]


def test_the_source_of_the_vectors_is_credited_once():
    teacher, other, alone, both = {"name": "big", "license": "mit"}, {"name": "words", "license": "cc-by-4.0"}, {}, {}
    credit_sources(alone, [], teacher, teacher)
    assert alone["sources"] == [teacher] and "big (teacher, word vectors): mit." in alone["notes"]
    credit_sources(both, [], teacher, other)
    assert both["sources"] == [teacher, other] and both["license"] == "mit AND cc-by-4.0"
