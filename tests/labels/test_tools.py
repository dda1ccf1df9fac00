"""Annotation tools' exports."""

import csv
import io
import json
import zipfile

import pytest

from nlp_pretrain import InputError
from nlp_pretrain.annotation import kind_named

TEXTS = ["🙂 Ada left New York", "Nobody came", "Ada is in New York"]
SPANS = [[(2, 5, "PER"), (11, 19, "GPE")], [], [(0, 3, "PER"), (10, 18, "GPE")]]
CLASSES = ["trip", "none", "trip"]


def table(rows):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows)
    return stream.getvalue()


def archive(**files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as file:
        for name, rows in files.items():
            file.writestr(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return stream.getvalue()


def values(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [label]} for a, b, label in spans]


def annotation(*results, **fields):
    return {"result": [{"from_name": name, "to_name": "text", "value": value} for name, value in results], **fields}


def each(form):
    return [form(text, spans) for text, spans in zip(TEXTS, SPANS, strict=True)]


def shifted(text, spans, width):
    return [[sum(map(width, text[:a])), sum(map(width, text[:b])), label] for a, b, label in spans]


def webanno():
    lines, origin = ["#FORMAT=WebAnno TSV 3.3", "#T_SP=de.x.NamedEntity|identifier|value", ""], 0
    for number, (text, spans) in enumerate(zip(TEXTS, SPANS, strict=True), start=1):
        lines += ["", f"#Text={text}"]
        for index, word in enumerate(text.split(), start=1):
            start = text.index(word)
            label = next((f"{label}[{number}{a}]" for a, b, label in spans if a <= start < b), "_")
            a, b = (origin + len(text[:at].encode("utf-16-le")) // 2 for at in (start, start + len(word)))
            lines.append(f"{number}-{index}\t{a}-{b}\t{word}\t_\t{label}\t")
        origin += 50
    return "\r\n".join(lines)


def brat():
    text = "\r\n".join(TEXTS)
    spans = [(text.index(line) + a, text.index(line) + b, label) for line, a, b, label in LINES_AND_SPANS]
    lines = [f"T{n}\t{label} {a} {b}\t{text[a:b]}\n" for n, (a, b, label) in enumerate(spans)]
    return {"a.txt": text, "a.ann": "".join(lines), "annotation.conf": "[entities]"}


LINES_AND_SPANS = [(text, *span) for text, spans in zip(TEXTS, SPANS, strict=True) for span in spans]
FLAT = each(
    lambda text, spans: (
        {"text": text, "annotator": 1, "annotation_id": 1} | ({"ner": values(text, spans)} if spans else {})
    )
)
OFFSETS = each(lambda text, spans: [{"start_offset": a, "end_offset": b, "label": label} for a, b, label in spans])
SPAN_FORMS = {
    "doccano.jsonl": each(lambda text, spans: {"id": 1, "text": text, "label": spans, "Comments": []}),
    "doccano-1.0.jsonl": [{"id": 1, "text": t, "annotations": s} for t, s in zip(TEXTS, OFFSETS, strict=True)],
    "relations.jsonl": [
        {"id": 1, "text": t, "entities": s, "relations": []} for t, s in zip(TEXTS, OFFSETS, strict=True)
    ],
    "doccano.zip": archive(
        admin=each(lambda text, spans: {"id": 1, "data": text, "label": spans}),
        idle=each(lambda text, spans: {"id": 1, "data": text, "label": []}),
    ),
    "studio.json": json.dumps(
        each(
            lambda text, spans: {
                "data": {"body": text},
                "annotations": [annotation(*(("ner", value) for value in values(text, spans)))],
                "predictions": [annotation(("ner", values(text, [(0, 1, "ODD")])[0]))],
            }
        )
    ),
    "studio-min.json": json.dumps(FLAT),
    "studio.csv": table(FLAT),
    "prodigy.jsonl": each(lambda text, spans: {"text": text, "answer": "accept"} | ({"spans": spans} if spans else {})),
    "argilla.json": json.dumps(
        each(lambda text, spans: {"fields": {"text": text}, "responses": {"q": [{"value": values(text, spans)}]}})
    ),
    "argilla-1.jsonl": each(
        lambda text, spans: {"text": text, "prediction": [], "annotation": [[c, a, b] for a, b, c in spans]}
    ),
    "pairs.json": json.dumps(each(lambda text, spans: [text, {"entities": spans}])),
    "annotator.json": json.dumps(
        {"classes": ["PER"], "annotations": each(lambda text, spans: [text, {"entities": spans}])}
    ),
    "python.csv": "text,entities\n" + "".join(each(lambda text, spans: f'{text},"{spans}"\n')),
    "utf-16.jsonl": each(lambda text, spans: {"text": text, "spans": shifted(text, spans, lambda c: 1 + (c == "🙂"))}),
    "bytes.jsonl": each(lambda text, spans: {"text": text, "spans": shifted(text, spans, lambda c: len(c.encode()))}),
    "inclusive.jsonl": each(lambda text, spans: {"text": text, "spans": [[a, b - 1, c] for a, b, c in spans]}),
    "inception.tsv": webanno(),
    "brat": brat(),
}


@pytest.mark.parametrize("name", SPAN_FORMS)
def test_every_export_of_spans_gives_the_same_docs(read, name):
    result = read(SPAN_FORMS[name], name, strict=True)
    assert (result.texts, result.iob, result.cats) == (TEXTS, ["O B O B I", "O O", "B O O B I"], [{}] * 3)
    assert result.ents == [("Ada", "PER"), ("New York", "GPE")] * 2


def classified(form):
    return [form(text, label) for text, label in zip(TEXTS, CLASSES, strict=True)]


FLAT_CHOICES = classified(
    lambda text, label: {"id": 1, "text": text, "topic": label, "annotator": 1, "annotation_id": 1}
)
UNSEEN = "Nobody has looked at this"
CATEGORY_FORMS = {
    "doccano.jsonl": [
        *classified(lambda text, label: {"id": 1, "text": text, "label": [label]}),
        {"id": 2, "text": UNSEEN, "label": []},
    ],
    "doccano.csv": table(classified(lambda text, label: {"id": 1, "data": text, "label": label})),
    "studio.json": json.dumps(
        [
            *classified(
                lambda text, label: {"data": {"text": text}, "completions": [annotation(("q", {"choices": [label]}))]}
            ),
            {"data": {"text": UNSEEN}, "predictions": [annotation(("q", {"choices": ["odd"]}))]},
            {"data": {"text": UNSEEN}, "annotations": [annotation(("q", {"choices": ["odd"]}), was_cancelled=True)]},
        ]
    ),
    "studio.csv": table([*FLAT_CHOICES, {"text": UNSEEN}]),
    "argilla.jsonl": [
        *classified(lambda text, label: {"text": text, "q.responses": [label], "q.suggestion": "odd"}),
        {"text": UNSEEN, "q.responses": None, "q.suggestion": "odd"},
    ],
    "fasttext.txt": "".join(classified(lambda text, label: f"__label__{label} {text}\r\n")) + UNSEEN,
    "named.jsonl": classified(lambda text, label: {"text": text, "label": len(label) % 3, "label_text": label}),
    "columns.csv": table(
        classified(lambda text, label: {"text": text, "trip": "x" * (label == "trip"), "none": "x" * (label == "none")})
    ),
    "written.jsonl": classified(lambda text, label: {"text": text, "label": label, "cats": {"trip": 0.4, "none": 0.6}}),
    "soft.jsonl": classified(lambda text, label: {"text": text, "cats": {"trip": 0.1, "none": 0.1} | {label: 0.9}}),
    "split.json": json.dumps({"columns": ["text", "label"], "data": classified(lambda *row: row)}),
    "folders": {f"{label}/{n}.txt": text + "\n" for n, (text, label) in enumerate(zip(TEXTS, CLASSES, strict=True))},
}


@pytest.mark.parametrize("name", CATEGORY_FORMS)
def test_every_export_of_categories_gives_the_same_docs(read, name):
    result = read(CATEGORY_FORMS[name], name)
    expected = classified(lambda text, label: (text, {"none": 0.0, "trip": 0.0, label: 1.0}))
    assert dict(zip(result.texts, result.cats, strict=True)) == dict(expected) and result.iob[0].startswith("?")


def test_only_an_answered_task_has_no_entity_for_lacking_spans(read):
    assert read([{"text": "Ada left", "spans": [[0, 3, "PER"]]}, {"text": "Bo left"}]).texts == ["Ada left"]
    assert (
        read(json.dumps([*FLAT, {"text": UNSEEN, "annotator": None, "annotation_id": None}]), "a.json").texts == TEXTS
    )


def test_an_annotators_later_answer_stands_and_the_majority_decides(read):
    def answer(text, label, time, who):
        return {"text": text, "accept": [label], "answer": "accept", "_timestamp": time, "_annotator_id": who}

    rows = [("a", "X", 9, 1), ("a", "Y", 5, 1), ("b", "X", 1, 1), ("b", "Y", 2, 2), ("b", "Y", 3, 3)]
    result = read([answer(*row) for row in [*rows, ("c", "X", 1, 1), ("c", "Y", 2, 2)]])
    assert (result.texts, result.chosen) == (["a", "b"], [["X"], ["Y"]])
    assert "changed later" in result.said and "evenly split" in result.said


def test_a_span_on_which_annotators_differ_is_not_annotated(read):
    marks = [annotation(*(("q", v) for v in values(TEXTS[2], SPANS[2][:n])), completed_by=n) for n in (1, 2)]
    assert read([{"data": {"text": TEXTS[2]}, "annotations": marks}]).iob == ["B O O ? ?"]


def test_two_questions_are_ambiguous(read):
    marks = annotation(("mood", {"choices": ["glad"]}), ("topic", {"choices": ["trip"]}))
    with pytest.raises(InputError, match=r"'mood', 'topic'.\n.*--run\.label_field"):
        read([{"data": {"text": "Off we go"}, "annotations": [marks]}])
    assert read(None, label_field="topic").chosen == [["trip"]]


def test_spacy_2s_json(read):
    tokens = [{"orth": "Ada", "ner": "U-PER", "tag": "NNP", "head": 1, "dep": "nsubj"}]
    tokens += [{"orth": "left", "ner": "O", "tag": "VBD", "head": 0, "dep": "root"}]
    content = [{"id": 0, "paragraphs": [{"raw": "Ada  left", "sentences": [{"tokens": tokens}]}]}]
    (doc,) = read(json.dumps(content), "a.json").docs
    assert [(t.text, t.ent_iob_, t.tag_, t.head.i) for t in doc] == [
        ("Ada", "B", "NNP", 2),
        (" ", "O", "", 1),
        ("left", "O", "VBD", 2),
    ]


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ([{"text": f"Alabama {n}", "spans": [[2, 5, "X"]]} for n in range(4)], "ner", "lose 4 of 4 spans"),
        ([{"text": f"a {n}", "spans": [[0, 1 + 90 * (n % 2), "X"]]} for n in range(8)], "ner", "lose 4 of 8 records"),
        ([{"text": f"a {n}", "label": ["X", "Y"][: 1 + n % 2]} for n in range(8)], "textcat", "textcat_multilabel"),
    ],
)
def test_losing_much_is_an_error(read, content, kind, message):
    with pytest.raises(InputError, match=message):
        read(content, kinds=[kind_named(kind)])


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [("!" * 200_000, "X", "no space"), ("ab " * 400_000, "X", "limit of 1,000,000"), ("a", "X" * 300, "limit of 200")],
    ids=["run", "text", "label"],
)
def test_limits_of_size(read, text, label, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        read([{"text": text, "label": label}])
