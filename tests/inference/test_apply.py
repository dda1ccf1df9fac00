"""`apply`: what it keeps of the input, what it adds, and how `--train` reads that."""

import csv
import datetime
import json

import pyarrow
import pyarrow.parquet
import pytest
import spacy
import srsly
from spacy.tokens import DocBin

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError, PretrainError
from nlp_pretrain.config.schema import RunSettings
from nlp_pretrain.events import ignore
from nlp_pretrain.inference.tokenising import make_doc
from nlp_pretrain.labels import read_labels
from nlp_pretrain.labels.forms.model_labels import is_model_labelled

from ..commands import run_program
from ..tasks.pipeline import toy

GOOD, BAD = "Ada likes the cats.", "Oslo hates the maps."


@pytest.fixture
def apply(trained, tmp_path):
    def apply(content, name="in.jsonl", output="out.jsonl", model=trained, overrides=None, **options):
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        if content is not None:
            (tmp_path / name).write_text(content, encoding="utf-8")
        overrides = {"run.precision": "fp32", **(overrides or {})}
        apply.result = nlp_pretrain.apply(model, tmp_path / name, tmp_path / output, overrides=overrides, **options)
        path = tmp_path / output
        if output.endswith(".csv"):
            with path.open(encoding="utf-8-sig", newline="") as file:
                return list(csv.DictReader(file))
        return list(map(json.loads, path.read_bytes().splitlines())) if output.endswith(".jsonl") else path

    return apply


def read(path, dev=None):
    return read_labels(str(path), dev and str(dev), spacy.blank("en"), RunSettings(), ignore)


def test_a_record_keeps_its_keys_and_gains_the_answers(apply):
    (record,) = apply([{"id": 7, "text": GOOD, "meta": {"big": 2**70}}])
    assert list(record) == ["id", "text", "meta", "spans", "cats", "label", "tokens", "model_labelled"]
    assert (record["meta"], record["label"], record["model_labelled"]) == ({"big": 2**70}, "good", True)
    entity, *others = record["spans"]
    assert 0.5 < entity.pop("score") < 1 and entity == {"start": 0, "end": 3, "label": "WHO"}
    assert {"start": 14, "end": 18, "label": "PET", "score": None, "group": "ruler"} in others
    assert record["tokens"][3] == {
        **{"text": "cats", "start": 14, "end": 18, "tag": "NOUN", "pos": "NOUN", "morph": "Number=Plur"},
        **{"lemma": "cat", "head": 1, "dep": "obj", "is_sent_start": False},
    }
    assert apply.result["unfused"] == ["span_ruler"] and apply.result["words"] == 5


def test_a_sheet_with_no_texts_is_skipped_and_named(apply, tmp_path, caplog):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Read this first"])
    sheet = book.create_sheet("Texts")
    sheet.append(["id", "text"])
    sheet.append([1, GOOD])
    book.save(tmp_path / "in.xlsx")
    assert [record["text"] for record in apply(None, "in.xlsx")] == [GOOD]
    assert "[Sheet], with no column of texts" in caplog.text


def test_every_row_is_kept_in_order_whatever_the_workers(apply, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.commands.apply._BATCH_CHARACTERS", 300)
    lines = [json.dumps({"n": n, "text": text}) for n, text in enumerate([*toy.paragraphs(30), "", None, " ", 12, []])]
    content = "\n".join([*lines[:3], "{broken", *lines[3:]])
    records = apply(content, overrides={"run.threads": 2})
    assert [record.get("n") for record in records] == [0, 1, 2, None, *range(3, 35)]
    assert records[3]["skipped"] == "not valid JSON" and apply.result["skipped"] == 1
    assert [(each["label"], each["spans"]) for each in (records[3], *records[-5:-3])] == [(None, [])] * 3
    assert records[-2]["tokens"][0]["text"] == "12"
    assert apply(content, overrides={"run.threads": 1}, overwrite=True) == records
    with pytest.raises(InputError, match="line 4: not valid JSON"):
        apply(content, output="strict.jsonl", overrides={"run.strict": True})


def test_blank_lines_and_empty_cells_have_their_rows(apply):
    assert [each["label"] for each in apply(f"{GOOD}\n\n{BAD}\n", "in.txt")] == ["good", None, "bad"]
    assert [each["label"] for each in apply(f"text\n{GOOD}\n\n{BAD}\n", "in.csv", "a.csv")] == ["good", "", "bad"]


def test_a_table_keeps_its_columns_and_runs_no_formula(apply):
    content = f"Body;score;x;x;label\n{GOOD};-5;=1+1;b;\n;;;;\n{BAD};2;;;good\n"
    rows = apply(content, "in.csv", "out.csv", pipeline="textcat", overrides={"run.text_field": "body"})
    assert list(rows[0]) == [
        "Body",
        "score",
        "x",
        "x.1",
        "label",
        "predicted_label",
        "predicted_score",
        "model_labelled",
    ]
    assert [list(row.values())[:6] for row in rows] == [
        [GOOD, "-5", "'=1+1", "b", "", "good"],
        [""] * 6,
        [BAD, "2", "", "", "good", "bad"],
    ]
    assert float(rows[0]["predicted_score"]) > 0.5


def test_parquet_keeps_its_values(apply, tmp_path):
    columns = {"text": [GOOD, None], "day": [datetime.date(2020, 1, 2), None], "image": [b"\xff\xfe", b""]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "in.parquet")
    written = pyarrow.parquet.read_table(apply(None, "in.parquet", "out.parquet", pipeline="ner,textcat")).to_pydict()
    assert list(written) == [*columns, "spans", "label", "score", "model_labelled"]
    assert written | columns == written and json.loads(written["spans"][0])[0]["label"] == "WHO"
    assert apply(None, "in.parquet")[0]["day"] == "2020-01-02"
    mixed = apply([{"text": GOOD, "id": 1, "meta": {}}, {"text": BAD, "id": "b"}], output="mixed.parquet")
    assert pyarrow.parquet.read_table(mixed).to_pydict()["id"] == ["1", "b"]


@pytest.mark.parametrize(
    "output", ["a.jsonl", "a.json", "a.tsv", "a.parquet", "a.spacy", "a.conllu", "label-studio", "doccano"]
)
def test_what_it_writes_is_read_as_a_models_labels_and_stays_so(apply, tmp_path, output):
    tool, output = (None, output) if "." in output else (output, "a.json")
    apply([{"id": 1, "text": GOOD}, {"id": 2, "text": BAD}], output=output, format=tool, pipeline=["ner", "textcat"])
    nlp_pretrain.convert(tmp_path / output, tmp_path / "again.jsonl")
    for path in (tmp_path / output, tmp_path / "again.jsonl"):
        docs = read(path).train
        assert [(doc.text.strip(), doc.ents[0].label_) for doc in docs] == [(GOOD, "WHO"), (BAD, "WHERE")]
        assert output == "a.conllu" or [doc.cats["good"] for doc in docs] == [1, 0]
        assert all(map(is_model_labelled, docs))
    with pytest.raises(InputError, match="are all model-labelled"):
        read(tmp_path / "again.jsonl", dev=tmp_path / output)


def test_doccano_gets_no_gap_in_its_metadata_and_none_of_its_own_keys(apply, tmp_path, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.commands.apply._BATCH_CHARACTERS", 1)
    records = [{"text": GOOD, "year": None}, {"text": BAD, "year": 7, "data": "x", "filename": "a.txt"}]
    assert apply(records, format="doccano", pipeline="textcat") == [
        {"year": year, "text": text, "label": [label], "model_labelled": True}
        | {"original_data": data, "original_filename": name}
        for year, text, label, data, name in [("", GOOD, "good", "", ""), (7, BAD, "bad", "x", "a.txt")]
    ]


def test_a_persons_label_stands(apply, tmp_path):
    records = apply(
        [{"text": GOOD, "label": "bad"}, {"text": BAD, "label": ""}, {"text": "Bo loves"}], pipeline="textcat"
    )
    assert [(each["label"], each.get("predicted_label")) for each in records[:2]] == [("bad", "good"), ("", "bad")]
    # A second model replaces the first one's answers, and no others.
    assert apply(records, output="twice.jsonl", pipeline="textcat") == records
    with_spans = apply([{"text": GOOD, "label": "bad"}], output="spans.jsonl", pipeline="ner")
    assert apply(with_spans, output="both.jsonl", pipeline="textcat")[0]["label"] == "bad"

    accepted = {"text": "Cy fears", "label": "bad", "cats": {"good": 0.9}, "model_labelled": True, "answer": "accept"}
    srsly.write_jsonl(tmp_path / "all.jsonl", [*records, accepted, {"text": "Bo loves", "label": "bad"}])
    found = {doc.text: (doc.cats["bad"], is_model_labelled(doc)) for doc in read(tmp_path / "all.jsonl").train}
    assert found == {GOOD: (1, False), BAD: (1, True), "Cy fears": (1, False), "Bo loves": (1, False)}


def test_a_run_counts_a_models_labels_as_such_and_holds_none_out(apply, tmp_path):
    docs = list({doc.text: doc for doc in toy.sentences(60)}.values())
    records = apply([{"text": doc.text} for doc in docs[20:]], pipeline="textcat")
    records += [{"text": doc.text, "label": max(doc.cats, key=doc.cats.get)} for doc in docs[:20]]
    srsly.write_jsonl(tmp_path / "train.jsonl", records)
    project = toy.PipelineProject(tmp_path, toy.config(["textcat"]))
    project.run({"paths.train": str(tmp_path / "train.jsonl"), "paths.raw_text": None, "run.max_words": 200})
    counts = [project.origin[key] for key in ("scored_texts", "human_labelled_words", "model_labelled_words")]
    assert counts == [2, 5 * 20, 5 * len(docs[20:])]


def test_a_run_with_no_space_is_cut_and_the_text_stays_whole():
    nlp, text = spacy.blank("en"), "See " + "ab-" * 4000 + " and Oslo."
    doc = make_doc(nlp, text)
    assert doc.text == text and doc[-2].text == "Oslo"


def test_nothing_is_written_or_replaced_on_a_failure(apply, tmp_path):
    (tmp_path / "code.py").write_text(
        "from spacy import Language\n\n@Language.component('failing')\ndef fail(doc):\n    raise KeyError('oops')\n"
    )
    apply([{"text": GOOD}], code_paths=tmp_path / "code.py")
    failing = spacy.blank("en")
    failing.add_pipe("failing")
    failing.to_disk(tmp_path / "failing")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    for error, message, options in [
        (InputError, "exists. Choose another name", {"overwrite": False}),
        (PretrainError, "oops", {"model": tmp_path / "failing"}),
        (InputError, "The keys are: text", {"overrides": {"run.text_field": "body"}}),
        (ConfigError, "run.max_words is no setting of apply", {"overrides": {"run.max_words": 1}}),
        (ConfigError, "has no senter", {"pipeline": "senter"}),
        (ConfigError, "is for the language en", {"lang": "de"}),
        (ConfigError, "can't hold categories", {"pipeline": "textcat", "output": "a.conllu"}),
    ]:
        with pytest.raises(error, match=message):
            apply(None, **{"overwrite": True} | options)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_the_command_says_what_is_fused(trained, tmp_path):
    (tmp_path / "in.txt").write_text(GOOD)
    done = run_program("apply", trained, tmp_path / "in.txt", tmp_path / "out.csv", "--run.precision", "fp32")
    assert done.returncode == 0, done.stderr
    assert "Fused, in fp32: tok2vec, tagger" in done.stdout and "Through spaCy: span_ruler" in done.stdout
    assert "1 texts of 5 words" in done.stdout


@pytest.mark.slow
def test_a_gpu_gives_the_cpus_answers(apply, gpu):
    texts = [{"text": text} for text in (GOOD, "", BAD)]
    expected, fused = apply(texts), apply.result["fused"]
    for actual, record in zip(apply(texts, output="gpu.jsonl", gpu_id=0), expected, strict=True):
        assert (actual["tokens"], actual["cats"]) == (record["tokens"], pytest.approx(record["cats"], abs=1e-3))
        assert actual["spans"] == [pytest.approx(span, abs=1e-3) for span in record["spans"]]
    assert apply.result["fused"] == fused
    # Its Docs have their tensors on the GPU.
    stored = DocBin().from_disk(apply(texts, output="gpu.spacy", gpu_id=0))
    assert [doc.text for doc in stored.get_docs(spacy.blank("en").vocab)] == [GOOD, "", BAD]
