"""report.html, in a real browser."""

import os
import shutil

import pytest
import srsly
from playwright.sync_api import sync_playwright

from nlp_pretrain import InputError
from nlp_pretrain.reporting.page import write_report

from ..commands import run_program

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
