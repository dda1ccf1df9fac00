"""report.html, in a real browser."""

import os
import shutil

import pytest
import spacy
import srsly
from playwright.sync_api import sync_playwright
from spacy.tokens import Doc, Span
from spacy.training import Example

import nlp_pretrain
from nlp_pretrain import InputError
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.evaluation.curve import summarise_curve
from nlp_pretrain.reporting.page import write_report
from nlp_pretrain.scoring.errors import find_errors

from ..commands import run_program
from ..support import objective
from ..tasks.pipeline import toy

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;{{7*7}}"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def page():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET)
        yield browser.new_page()
        browser.close()


@pytest.mark.slow
def test_runs_are_overlaid_offline_and_users_text_stays_text(project, page):
    second = project.folder / MARKUP
    first_summary = project.run({"run.report_every": 1, "pretraining.max_epochs": 5})
    summary = project.run({"pretraining.optimizer.learn_rate": 0.01}, out=second)
    summary["corpus"]["skipped"] = {MARKUP: 3}
    srsly.write_json(second / "summary.json", summary)
    assert run_program("report", project.out, second).returncode == 0

    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto((project.out / "report.html").as_uri())
    assert (len(requests), errors, page.locator("img, script").count()) == (1, [], 0)
    assert page.locator("#runs tbody th").all_inner_texts() == ["out", MARKUP]
    assert f"{first_summary['best']['valid_loss']:.4f}" in page.locator("#runs tbody tr").first.inner_text()
    assert f"3 {MARKUP}" in page.locator("#corpora").inner_text()
    assert page.locator("figure").count() == 4
    for figure in page.locator("figure").all():
        frame = figure.locator("svg").bounding_box()
        lines = figure.locator("polyline").all()
        assert len({line.evaluate("line => getComputedStyle(line).stroke") for line in lines}) == 2
        for box in (line.bounding_box() for line in lines):
            assert box["width"] > frame["width"] / 4
            assert frame["y"] <= box["y"] <= box["y"] + box["height"] <= frame["y"] + frame["height"]
    for ring in page.locator("circle.best").all():
        lowest = ring.evaluate(
            "ring => Math.max(...[...ring.parentNode.querySelector('polyline').points].map(p => p.y))"
        )
        assert float(ring.get_attribute("cy")) == pytest.approx(lowest, abs=0.01)
    assert page.locator("circle.best").count() == 2
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_run_with_only_a_log_and_a_folder_with_none(project):
    with pytest.raises(InputError, match="no run to report on"):
        write_report([project.folder])
    project.write(
        "out/log.jsonl", '{"nr_word": 9, "loss": 5.0, "epoch_loss": 5.0, "epoch": 0}\n{"nr_word": NaN}\n{"cut'
    )
    html = write_report([project.out]).read_text(encoding="utf-8")
    assert (html.count("<polyline"), html.count("Not recorded")) == (1, 3)


def test_losses_of_different_objectives_have_axes_of_their_own(project):
    project.run({"run.max_steps": 2, "run.max_minutes": 5})
    project.run({"run.max_steps": 2, **objective("Words")}, out=project.folder / "words")
    html = write_report([project.out, project.folder / "words"]).read_text(encoding="utf-8")
    assert html.count("<figure") == 6
    for text in (
        "Training loss: Characters",
        "Training loss: Words",
        "5 minutes or 2 steps or 3 epochs",
        ">corpus.jsonl<",
    ):
        assert text in html


@pytest.mark.slow
def test_an_evaluated_pipeline_run_is_drawn_and_its_labels_stay_text(tmp_path, page):
    docs = toy.sentences(24)
    for index, doc in enumerate(docs):
        words = [MARKUP, *(token.text for token in doc[1:])]
        deps = [MARKUP, "ROOT", "det", "obj", "punct"]
        docs[index] = doc = Doc(doc.vocab, words, tags=[MARKUP] * 5, heads=[1, 1, 3, 1, 1], deps=deps)
        doc.ents = doc.spans["sc"] = [Span(doc, 2, 4, MARKUP)]
        doc.cats = {MARKUP: float(index % 2), "other": 1.0 - index % 2}
    config = toy.config(["tagger", "parser", "ner", "spancat", "textcat"])
    project = toy.PipelineProject(tmp_path, config, docs[:12])
    dev = project.write_labels("dev.spacy", docs[12:])
    project.run({"run.max_words": 60})
    result = nlp_pretrain.evaluate(project.out, train=project.labels, dev=dev, seeds=1, steps=1)
    scores = result["results"]["none"]["scores"]["score"]
    points = [{"examples": size, "labels_alone": scores, "with_run": scores} for size in (6, 12)]
    srsly.write_json(project.out / "evaluation.json", result | {"curve": summarise_curve(points, 0, "runs")})
    page.goto(nlp_pretrain.report(project.out).as_uri())
    assert (page.locator("img, script").count(), page.locator(".drawing").count()) == (0, 9)
    assert page.locator(".verdict").inner_text() == result["verdict"]["text"]
    assert "bag of words" in page.locator("table.evaluation").inner_text()
    assert "pretraining the tok2vec" in page.locator("table.stages").inner_text()
    assert page.locator("table.curve tbody tr").count() == 2
    reference = page.locator(".drawing").first
    for part in (".displacy-word", ".displacy-tag", ".displacy-label", "mark", ".spans", "b"):
        assert MARKUP in "".join(reference.locator(part).all_text_contents()), part
    for width in (380, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".errors li").count() == len(result["errors"]["errors"]) > 0


@pytest.mark.slow
def test_errors_are_marked_and_filtered_by_label(project, page):
    project.write("out/log.jsonl", '{"nr_word": 9, "epoch_loss": 5.0}')
    nlp = spacy.blank("en")
    words = [MARKUP, "met", "Bo", "Lee", "in", "Oslo"]
    reference = Doc(nlp.vocab, words, ents=[f"B-{MARKUP}", "O", "B-WHO", "I-WHO", "O", "B-WHERE"])
    predicted = Doc(nlp.vocab, words, ents=["O", "O", "B-WHO", "O", "O", "B-WHO"])
    srsly.write_json(project.out / "errors.json", find_errors([Example(predicted, reference)], [kind_named("ner")], []))
    page.goto(nlp_pretrain.report(project.out).as_uri())
    assert page.locator("img, script").count() == 0
    assert "WHO, with other bounds" in page.locator("table.confusions").inner_text()
    for label, marked in {
        "WHO: 2": ["Bo Lee", "Oslo"],
        f"{MARKUP}: 1": [MARKUP],
        "every label": [MARKUP, "Bo Lee", "Oslo"],
    }.items():
        page.locator(".errors select").select_option(label=label)
        assert page.locator(".errors li:visible mark").all_inner_texts() == marked


def test_an_earlier_releases_evaluation_is_shown(project):
    project.write("out/log.jsonl", '{"nr_word": 9, "epoch_loss": 5.0}')
    row = {"digest": None, "scores": dict.fromkeys(["tag_acc", "score"], {"mean": 81.5, "deviation": 0.25})}  # noqa: RUF024
    srsly.write_json(project.out / "evaluation.json", {"steps": 600, "seeds": 3, "best": "a", "results": {"none": row}})
    assert "81.50 (deviation 0.25)" in write_report([project.out]).read_text(encoding="utf-8")
