import pytest

from nlp_pretrain.cli.startup import may_need_torch

from ..support import CONFIG


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("vectors = null\ninclude_static_vectors = false\n# No teacher.", False),
        ("vectors = ${paths.vectors}", False),
        ('vectors = {"@vectors":"spacy.Vectors.v1"}', False),
        ('@architectures = "spacy.TorchBiLSTMEncoder.v1"', True),
        ('gpu_allocator = "pytorch"', True),
        ('source = "a_pipeline"', True),
        ('tok2vec = {"source": "a_pipeline"}', True),
        ('vectors = "a_pipeline"', True),
        ("vectors = ${paths.other}", True),
        ('@callbacks = "spacy.copy_from_base_model.v1"', True),
        ("workers = 2", True),
    ],
)
def test_a_config_that_may_need_torch_is_told_by_its_settings(project, setting, expected):
    assert may_need_torch(project.write("new.cfg", f"{CONFIG}\n{setting}"), []) == expected


def test_torch_is_kept_in_any_doubt(project, monkeypatch):
    assert may_need_torch("-", [])
    assert may_need_torch(project.write("legacy.cfg", CONFIG.encode() + b"# caf\xe9"), [])
    assert may_need_torch(project.write("wide.cfg", CONFIG.encode("utf-16")), [])
    assert may_need_torch(project.config, ["--paths.vectors", "a_pipeline"])
    with monkeypatch.context() as patch:
        patch.setenv("SPACY_CONFIG_OVERRIDES", "--components.tok2vec.source a_pipeline")
        assert may_need_torch(project.config, [])
    project.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    project.write("site/plugin-1.dist-info/entry_points.txt", "[spacy_factories]\nmine = plugin:make\n")
    monkeypatch.syspath_prepend(project.folder / "site")
    assert may_need_torch(project.config, [])
