import json

from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.config.load import load_settings
from nlp_pretrain.config.overrides import parse_overrides

from ..support import CONFIG, ENCODE

names = st.lists(st.text("abc_@", min_size=1, max_size=4), min_size=2, max_size=4).map(".".join)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.dictionaries(names, scalars | st.lists(scalars, max_size=3)), st.booleans())
def test_json_values_survive_both_override_forms(overrides, joined):
    pairs = [(f"--{name}", json.dumps(value)) for name, value in overrides.items()]
    words = ["=".join(pair) for pair in pairs] if joined else [word for pair in pairs for word in pair]
    assert parse_overrides(words) == overrides


@given(names, st.text("xy-=./$ é").map(lambda text: f"x{text}"))
def test_bare_words_are_kept_as_typed(name, text):
    assert parse_overrides([f"--{name}={text}"]) == parse_overrides([f"--{name}", text]) == {name: text}


def test_flags_negative_numbers_and_numeric_paths():
    words = ["--a.flag", "--a.n", "-3", "--paths.raw_text", "2024", "--paths.vectors", "null", "--a.last"]
    assert parse_overrides(words) == {
        "a.flag": True,
        "a.n": -3,
        "paths.raw_text": "2024",
        "paths.vectors": None,
        "a.last": True,
    }


def test_overrides_come_before_interpolation_and_beat_the_environment(project, monkeypatch):
    monkeypatch.setenv("SPACY_CONFIG_OVERRIDES", f"--{ENCODE}.width 20 --system.seed=9")
    settings = load_settings(project.config, {f"{ENCODE}.width": 24})
    assert settings.config["components"]["tok2vec"]["model"]["embed"]["width"] == 24
    assert settings.seed == 9


def test_run_overrides_need_no_run_section_and_replace_its_budgets(project):
    project.write("config.cfg", CONFIG.partition("[run]")[0])
    assert load_settings(project.config, {"run.max_words": 1e3}).run.max_words == 1000
    project.write("config.cfg", CONFIG + "max_words = 5")
    assert load_settings(project.config, {"run.threads": 1}).run.max_words == 5
    for budget in ("run.max_steps", "pretraining.max_epochs"):
        assert load_settings(project.config, {budget: 2}).run.max_words is None
