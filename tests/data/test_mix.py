"""Training on several corpora."""

from collections import Counter

import pytest
from spacy.util import load_config

from nlp_pretrain import ConfigError, InputError

from ..support import CUSTOM_CODE, interrupt, outcome, texts_in

READER = "corpora.pretrain"


@pytest.fixture
def mix(project):
    """The project's 60 texts, and ten short ones in another file, with a transform."""
    small = project.write("small.txt", "".join(f"ﬁve ﬁne ﬁsh number {index}\n" for index in range(10)))
    config = load_config(project.config)
    normalise = {"nfkc": {"@misc": "nlp_pretrain.Normalize.v1", "form": "NFKC"}}
    corpora = {
        "large": config["corpora"]["pretrain"],
        "small": {"@readers": "nlp_pretrain.Texts.v1", "path": str(small), "transforms": normalise},
    }
    config["corpora"]["pretrain"] = {"@readers": "nlp_pretrain.Mix.v1", "corpora": corpora}
    config.to_disk(project.config)
    return [f"five fine fish number {index}" for index in range(10)]


def test_without_weights_an_epoch_has_each_text_once(project, mix):
    with project.parts({"run.valid_share": 0}) as parts:
        assert sorted(texts_in(parts, parts.batches.epoch(0))) == sorted(project.texts + mix)


def test_weights_are_shares_of_the_words_and_no_text_is_neglected(project, mix):
    with project.parts({f"{READER}.weights.large": 1, f"{READER}.weights.small": 3}) as parts:
        held_out = set(texts_in(parts, parts.batches.validation()))
        batches = [batch for epoch in range(8) for batch in parts.batches.epoch(epoch)]
        seen = Counter(texts_in(parts, batches))
        for batch in batches[:2]:
            assert 5 * sum(text in mix for text in texts_in(parts, [batch])) / len(batch) == pytest.approx(
                0.75, abs=0.08
            )
    assert 5 * sum(seen[text] for text in mix) / sum(map(len, batches)) == pytest.approx(0.75, abs=0.02)
    assert sum(map(len, batches)) / 8 == pytest.approx(parts.batches.train_words, rel=0.02)
    for texts in (set(mix), set(project.texts)):
        assert len(texts & held_out) == len(texts) // 10
        counts = [seen[text] for text in texts - held_out]
        assert 1 <= min(counts) >= max(counts) - 1
    assert not held_out & set(seen)


@pytest.mark.parametrize("engine", ["fused", "generic"])
@pytest.mark.slow
def test_a_mix_resumes_exactly_and_hands_off_a_stock_config(project, mix, engine):
    overrides = {f"{READER}.weights.large": 1, f"{READER}.weights.small": 1, "run.engine": engine}
    assert project.run(overrides, out=project.folder / "whole")["corpus"]["texts"] == 70
    interrupt(project, 5, overrides)
    project.run(overrides)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert "nlp_pretrain." not in (project.out / "train.cfg").read_text(encoding="utf-8")
    for change, named in [
        ("weights.small", "weights was"),
        ("corpora.small.transforms.nfkc.form", "the transform: .*NFKC"),
    ]:
        with pytest.raises(InputError, match=named):
            project.run(overrides | {f"{READER}.{change}": 2 if "weights" in change else "NFC"})


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"smal": 1, "large": 1}, "Did you mean small"),
        ({"small": 0, "large": 1}, "above 0"),
        ({"small": 1}, "none for large"),
        ({"small": "3", "large": 1}, "a number|weights"),
    ],
)
def test_bad_weights(project, mix, weights, message):
    with pytest.raises(ConfigError, match=message):
        project.run({f"{READER}.weights.{name}": weight for name, weight in weights.items()})


def test_a_users_reader_in_a_mix(project, mix):
    summary = project.run({f"{READER}.corpora.large.@readers": "test.Lines.v1"}, code_paths=[CUSTOM_CODE])
    assert summary["corpus"]["texts"] == 70
