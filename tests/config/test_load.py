import os
import shutil

import pytest
from spacy.util import load_config

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.config.load import load_settings

from ..support import CONFIG, EMBED, ENCODE, ROOT, VECTORS_OBJECTIVE, Project, make_texts, snapshot

LSTM = {"@architectures": "spacy.TorchBiLSTMEncoder.v1", "width": 12, "depth": 0, "dropout": 0.0}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"), make_texts(60))
    project.run()
    return project


def test_the_seed_is_trainings_then_systems(project):
    assert load_settings(project.config, {"training.seed": 3, "system.seed": 4}).seed == 3
    assert load_settings(project.config, {"training.seed": None, "system.seed": 4}).seed == 4


def test_a_function_keeps_its_own_defaults(project):
    project.write("config.cfg", CONFIG + '[pretraining.optimizer]\n@optimizers = "Adam.v1"')
    assert load_settings(project.config, {}).optimizer["L2"] == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"run.thread": 1}, "Did you mean threads"),
        ({"run.max_epochs": 1}, "Did you mean pretraining.max_epochs"),
        ({"pretraining.max_epoch": 1}, "Did you mean max_epochs"),
        ({"pretrainig.max_epochs": 1}, "Did you mean pretraining"),
        ({"paths.rawtext": "a"}, "Did you mean raw_text"),
        ({"pretraining.optimizer.learning_rate": 0.1}, "Did you mean learn_rate"),
        ({"corpora.pretrain.max_len": 5}, "Did you mean max_length"),
        ({f"{ENCODE}.dept": 5}, "Did you mean depth"),
        ({"pretraining.component": "tok2vek"}, "Did you mean tok2vec"),
        ({"pretraining.layer": "nope"}, "has no layer 'nope'"),
        ({"pretraining.corpus": "corpora.pretrian"}, "Did you mean corpora.pretrain"),
        ({"pretraining.optimizer.@optimizers": "Adam.v9"}, r"(?s)Did you mean Adam\.v1.*--code-path"),
        ({f"{ENCODE}.@architectures": "mine.Encoder.v1"}, "unknown function mine.Encoder.v1"),
        ({"pretraining.dropout": 1.5}, r"pretraining\.dropout = 1\.5"),
        ({"pretraining.max_epochs": 0}, r"pretraining\.max_epochs = 0"),
        ({"pretraining.n_save_every": -1}, "n_save_every = -1"),
        ({"pretraining.optimizer.learn_rate": -0.1}, "above 0"),
        ({"pretraining.optimizer.learn_rate": "fast"}, "learn_rate"),
        ({"pretraining.optimizer.beta2": 1.0}, "below 1"),
        ({"pretraining.batcher.size": 0}, "size = 0"),
        ({"pretraining.objective.n_characters": 0}, "n_characters = 0"),
        ({f"{EMBED}.rows": [10, 0]}, "rows"),
        ({f"{EMBED}.attrs": ["NORM", "SHAPES"]}, "SHAPES"),
        ({"corpora.pretrain.limit": -1}, "limit = -1"),
        ({"run.mask_rate": 0}, "mask_rate"),
        ({"run.valid_share": 1}, "valid_share"),
        ({"run.engine": "fast"}, "'fused'"),
        ({"run.precision": "int4"}, "'fp32'"),
        ({"run.encoding": "klingon"}, "not a known encoding"),
        ({"system.seed": "x"}, "whole number"),
        ({"nlp.lang": "qq"}, "qq"),
        ({"paths.raw_text": None}, "--paths.raw_text FILE"),
        (VECTORS_OBJECTIVE, "has no word vectors"),
        ({f"{EMBED}.include_static_vectors": True}, "has no word vectors"),
        ({"paths.vectors": "no_such_pipeline"}, "no_such_pipeline"),
        ({"run.engine": "fused", ENCODE: LSTM}, "can't run this model"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_setting_is_named_and_nothing_is_written(project, overrides, message):
    with pytest.raises(ConfigError, match=message) as caught:
        project.run(overrides)
    assert len(str(caught.value).splitlines()) <= 4
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONFIG.partition("[pretraining]")[0] + "[pretraining]", r"\[pretraining\] block is missing or empty"),
        ("", r"\[pretraining\] block is missing or empty"),
        ('{"text": "the corpus, by mistake"}', "no section headers"),
        (CONFIG + "threads = 1", "already exists"),
        (CONFIG + "cache_dir = ${paths.nowhere}\nstrict = ${paths.nowhere}", "paths.nowhere"),
        (CONFIG.replace("[run]", "[Run]"), r"Did you mean \[run\]"),
        (CONFIG + "[pretrainig]", r"Did you mean \[pretraining\]"),
        (CONFIG + "[training]\nsed = 1", "Did you mean seed"),
        (CONFIG + "[nlp.tokeniser]", "Did you mean tokenizer"),
        (CONFIG + "strict = " + "[" * 100_000, "nested too deeply|strict"),
        (CONFIG + "# padding\n" * 110_000, "1 MB"),
        (CONFIG.encode() + b"# caf\xe9", "not UTF-8"),
    ],
    ids=range(12),
)
def test_a_bad_config_file(project, content, message):
    project.write("config.cfg", content)
    with pytest.raises(ConfigError, match=message):
        project.run()


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        (None, {}, "does not exist"),
        ("", {"paths.raw_text": "~nobody-at-all/a.txt"}, "does not exist"),
        ("", {"paths.raw_text": "x" * 300 + "/a.txt"}, "does not exist"),
        ("", {}, "holds no text"),
        ('\n{"text": " "}\n', {}, "holds no text"),
        ('{"text": "Yes"}', {"corpora.pretrain.min_length": 5}, "min_length"),
    ],
)
def test_a_missing_or_empty_corpus_leaves_an_earlier_run_untouched(project, finished, content, overrides, message):
    shutil.copytree(finished.out, project.out)
    before = snapshot(project.out)
    project.corpus.unlink()
    if content is not None:
        project.write("corpus.jsonl", content)
    with pytest.raises(InputError, match=message):
        project.run(overrides, overwrite=True)
    assert snapshot(project.out) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_config_saved_on_windows(project, encoding):
    expected = load_settings(project.config, {}).config
    project.write("config.cfg", CONFIG.replace("\n", "\r\n").encode(encoding))
    assert load_settings(project.config, {}).config == expected


def test_the_saved_config_runs_again_whatever_its_paths_hold(project):
    corpus = project.write("a$b %c--d é/corpus.jsonl", project.corpus.read_bytes())
    project.run({"paths.raw_text": str(corpus), "pretraining.max_epochs": 2})
    for name, path in {"config.cfg": str(corpus), "train.cfg": None}.items():
        assert load_config(project.out / name).interpolate()["corpora"]["pretrain"]["path"] == path
    assert load_settings(project.out / "config.cfg", {}).pretraining.max_epochs == 2


def test_weights_for_spacy_train_that_do_not_exist_yet_are_ignored(project):
    assert project.run({"paths.init_tok2vec": "not/yet.bin"})["stop_reason"] == "max_epochs"


@pytest.mark.parametrize(("name", "engine"), [("characters", "fused"), ("vectors", "fused"), ("custom", "generic")])
@pytest.mark.slow
def test_the_example_configs(project, vectors, name, engine):
    project.config = ROOT / f"configs/{name}.cfg"
    overrides = {"run.max_steps": 3} | ({"paths.vectors": vectors["default"]} if name == "vectors" else {})
    if name == "custom":
        project.corpus = project.write("book.txt", (os.linesep * 2).join(project.texts))
    summary = project.run(overrides, code_paths=[ROOT / "configs/custom.py"] if name == "custom" else [])
    assert (summary["engine"], summary["corpus"]["texts"], summary["steps"]) == (engine, 60, 3)
