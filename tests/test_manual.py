"""The manual's links, its tutorials, and the examples in `--help`."""

import gc
import re
import runpy
import shlex
import shutil
import sysconfig
from pathlib import Path

import pytest
import spacy
import spacy.cli
import srsly
from typer.testing import CliRunner

from nlp_pretrain.cli import app

from .support import ROOT
from .teachers.models import REAL, save_tiny

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
COMMANDS = [command.callback.__name__ for command in app.registered_commands]
# For each kind of command, the options that make it tiny. They come last, and so win.
TINY_RUN = "--run.max_words 100 --run.engine generic --run.threads 1 --pretraining.max_epochs 1"
TINY = {
    "apply": "--run.engine generic --run.threads 1",
    "evaluate": "--seeds 1 --steps 1 --run.threads 1",
    "spacy train": "--training.max_steps 1",
    "spacy package": "--build none",
}


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page.resolve(), anchor


def test_every_link_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for _, target, _ in links(index)} | {index.resolve()}
    assert listed == {page.resolve() for page in (ROOT / "docs").rglob("*.md")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """What `scripts/demo_data.py` writes, but from a few modules."""
    script = runpy.run_path(str(ROOT / "scripts/demo_data.py"))
    script["write_data"].__globals__.update(N_LABELLED=20, N_DEV=10, N_NEW=3)
    library, folder = tmp_path_factory.mktemp("library"), tmp_path_factory.mktemp("data")
    for name in ("gzip.py", "bz2.py", "random.py"):
        shutil.copy(Path(sysconfig.get_path("stdlib"), name), library)
    script["write_data"](folder, script["read_paragraphs"](library))
    return folder


@pytest.fixture
def shell(data, tmp_path, monkeypatch):
    """Runs one line of the manual, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nlp_pretrain.data.cache.user_cache_path", lambda *_, **__: tmp_path / "cache")
    # The command line tunes OpenMP and the collector for a process of its own.
    monkeypatch.setattr("nlp_pretrain.cli.startup.prefer_passive_waiting", lambda: None)
    for name in ("freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_: None)

    def run(line):
        match shlex.split(line, comments=True):
            case ["python", "scripts/demo_data.py", folder]:
                shutil.copytree(data, folder)
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["mkdir", folder]:
                Path(folder).mkdir()
            case ["python", "-m", "spacy", *words]:
                invoke(spacy.cli.app, [*words, *TINY[f"spacy {words[0]}"].split()])
            case ["nlp-pretrain", *words]:
                words = [save_tiny(tmp_path / "teacher", "wordpiece") if word == REAL else word for word in words]
                invoke(app, [*words, *(TINY.get(words[0], "") if words[0] in COMMANDS else TINY_RUN).split()])
            case _:
                pytest.fail(f"The test can't run: {line}")

    return run


def invoke(program, words):
    result = CliRunner().invoke(program, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def follow(tutorial, shell):
    """Blocks marked `sh` and `python` are run. The others show output."""
    for language, code in CODE_BLOCK.findall((ROOT / "docs/tutorials" / tutorial).read_text(encoding="utf-8")):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                shell(line)
        elif language == "python":
            exec(code, {})


@pytest.mark.slow
def test_the_classifier_tutorial(shell):
    follow("classifier.md", shell)
    assert set(spacy.load("out/pipeline")("Open a file.").cats) == {"files", "maths"}
    assert Path("answers.csv").read_text(encoding="utf-8-sig").startswith("id,text,label,score,model_labelled\n")
    assert Path("next.csv").read_text(encoding="utf-8-sig").startswith("text,label,score\n")


@pytest.mark.slow
def test_the_entities_tutorial(shell):
    follow("entities.md", shell)
    assert [record["model_labelled"] for record in srsly.read_jsonl("answers.jsonl")] == [True] * 3
    assert "`PARAMETER`" in Path("packages/en_parameters-0.1.0/README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_pretraining_tutorial(shell):
    follow("pretraining.md", shell)
    assert spacy.load("trained/model-last").config["paths"]["init_tok2vec"].endswith("model-best.bin")


def example(*command):
    """The lines of the example, which must come straight after the usage."""
    _, first, *_ = invoke(app, [*command, "--help"]).split("\n\n")
    title, *lines = (line.strip() for line in first.splitlines())
    assert title == "Example:"
    return lines


def test_each_commands_help_starts_with_an_example_of_it():
    assert example() == example("train")
    for command in set(COMMANDS) - {"train"}:
        assert example(command)[0].split()[:2] == ["nlp-pretrain", command]


@pytest.mark.slow
def test_the_examples_in_the_help_work(shell, data):
    shutil.copytree(data / "topics", ".", dirs_exist_ok=True)
    shutil.copy("dev.csv", "test.csv")
    for line in dict.fromkeys(line for command in COMMANDS for line in example(command)):
        shell(line)
    assert spacy.load("out/pipeline").has_pipe("textcat")
