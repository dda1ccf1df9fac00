"""Spans, from JSON and `.spacy` files."""

import pytest
from spacy.tokens import DocBin

from nlp_pretrain import InputError
from nlp_pretrain.annotation import kind_named

TEXT = "New York loves Ada"


def answer(*spans, text=TEXT, **fields):
    return {"text": text, "spans": [{"start": a, "end": b, "label": label} for a, b, label in spans], **fields}


@pytest.mark.parametrize(
    "record",
    [
        answer((0, 8, "GPE")),
        answer((0, 9, " GPE ")),
        answer((0, 8, "GPE"), tokens=[{"text": word} for word in TEXT.split()], answer="accept"),
        {"tokens": TEXT.split(), "spans": [{"token_start": 0, "token_end": 1, "label": "GPE"}]},
        {"text": TEXT, "label": [[0, 8, "GPE"]]},
    ],
)
def test_forms_of_a_span(read, record):
    result = read([record])
    assert (result.ents, result.iob, result.cats) == ([("New York", "GPE")], ["B I O O"], [{}])


def test_given_tokens_are_used(read):
    assert read([answer((0, 3, "X"), text="NewYork", tokens=[{"text": "New"}, {"text": "York"}])]).iob == ["B O"]


def test_what_is_not_annotated_stays_missing(read):
    result = read(
        [
            answer((0, 6, "GPE"), (15, 18, "PER")),
            answer((0, 3, "PER"), text="Ada left", _view_id="ner", answer="accept"),
            answer((0, 3, "PER"), text="Not this", answer="reject"),
            answer(text="No names"),
            {"text": "None marked", "_view_id": "ner_manual", "answer": "accept"},
            {"text": "Only classified", "label": "news"},
        ]
    )
    assert result.iob == ["? ? O B", "B ?", "O O", "O O", "? ?"]
    assert "1 span misaligned with the tokens: left unannotated. It is /labels.jsonl, line 1: 'New Yo'" in result.said
    with pytest.raises(InputError, match="misaligned"):
        read(None, strict=True)


def test_answers_on_one_text_merge(read):
    result = read([answer((15, 18, "PER")), answer((0, 8, "GPE"), (15, 18, "PER"))])
    assert result.ents == [("New York", "GPE"), ("Ada", "PER")] and "overlap" not in result.said


def test_the_layers_say_where_overlapping_spans_go(read):
    content = [answer((0, 8, "GPE"), (4, 14, "ODD"))]
    undecided = read(content)
    assert (len(undecided.docs[0].spans["sc"]), undecided.iob) == (2, ["? ? ? ?"])
    ner = read(content, kinds=[kind_named("ner")])
    assert ner.iob == ["B I ? O"] and not ner.docs[0].spans and "1 span overlapping another" in ner.said
    both = read(content, kinds=[kind_named("ner"), kind_named("spancat", "mine")])
    assert (len(both.docs[0].spans["mine"]), both.iob) == (2, ner.iob)
    rare = read(content + [answer((0, 3, "PER"), text=f"Ada {n}") for n in range(10)])
    assert not rare.docs[0].spans and "1 span overlapping another" in rare.said


@pytest.mark.parametrize(
    "spans", [[{"start": 4, "end": 99, "label": "X"}], [{"start": 0, "end": 3}], [7], "x", [{"label": "X"}]]
)
def test_a_record_with_a_bad_span_is_skipped_and_named(read, spans):
    result = read([answer((0, 8, "GPE")), {"text": "Other text", "spans": spans}])
    assert len(result.docs) == 1 and "can't be read: skipped. It is /labels.jsonl, line 2" in result.said


def test_a_docbin_is_taken_as_it_is(read, nlp):
    docs = [nlp(TEXT), nlp(TEXT), nlp("Not labelled")]
    docs[0].ents, docs[1].spans["mine"] = [docs[0].char_span(0, 8, "GPE")], [docs[1].char_span(0, 3, "X")]
    result = read(DocBin(docs=docs).to_bytes(), "a.spacy")
    assert result.iob == ["B I O O", "? ? ? ?"] and list(result.docs[1].spans) == ["mine"]
    assert "1 text with no label: skipped. It is /a.spacy, Doc 3" in result.said


def test_a_count_over_several_files_names_each(read, tmp_path):
    good, bad = answer((0, 8, "GPE")), answer((0, 2, "GPE"), (15, 18, "PER"), text="Old York loves Ada")
    assert "By file" not in read([good, bad], "dev.jsonl").said
    many = [answer((0, 3, "PER"), text=f"Ada {n}") for n in range(9)]
    said = read([*many, answer((0, 2, "GPE"), (4, 6, "GPE"), text="Big York")], dev="dev.jsonl").said
    assert "3 spans misaligned" in said and "By file: 2 in /labels.jsonl, 1 in /dev.jsonl." in said
