"""A user's own reader, batcher, objective, optimizer and architecture."""

import numpy as np
import pytest
import srsly

from nlp_pretrain import InputError

from ..support import CUSTOM_CODE, ENCODE, json_lines, make_texts, outcome

OWN = {
    "reader": {"corpora.pretrain.@readers": "test.Lines.v1"},
    "batcher": {"pretraining.batcher.@batchers": "test.RandomSizes.v1"},
    "objective": {"pretraining.objective.@architectures": "test.WordLength.v1"},
    "optimizer": {"pretraining.optimizer.@optimizers": "test.Sign.v1"},
}


def run(project, overrides, **options):
    return project.run(overrides, code_paths=[CUSTOM_CODE], **options)


@pytest.mark.parametrize("part", OWN)
@pytest.mark.slow
def test_each_learns_and_resumes_exactly(project, part):
    summary = run(project, OWN[part], out=project.folder / "whole")
    assert summary["engine"] == ("generic" if part == "objective" else "fused")
    run(project, OWN[part] | {"run.max_steps": summary["steps"] // 2 + 1})
    run(project, OWN[part])
    assert project.weights() == (project.folder / "whole/model-last.bin").read_bytes()
    assert project.log[-1]["valid_loss"] < project.log[0]["valid_loss"]


def test_an_objectives_loss_is_counted_per_token(project):
    run(project, OWN["objective"])
    first = project.log[0]
    assert first["epoch_loss"] == pytest.approx(first["loss"] / first["nr_word"])


def test_a_reader_gives_the_weights_that_its_texts_give_and_is_keyed_by_them(project):
    project.run(out=project.folder / "stock")
    run(project, OWN["reader"])
    assert outcome(project.out) == outcome(project.folder / "stock")
    project.write("corpus.jsonl", json_lines(make_texts(61)))
    with pytest.raises(InputError, match="the corpus"):
        run(project, OWN["reader"])
    assert run(project, OWN["reader"], overwrite=True)["corpus"]["texts"] == 61


def test_an_endless_reader_stops_at_max_words_and_its_run_can_be_extended(project):
    endless = OWN["reader"] | {"corpora.pretrain.endless": True}
    first = run(project, endless | {"run.max_words": 2000})
    assert (first["stop_reason"], first["epochs"]) == ("max_words", 0)
    second = run(project, endless | {"run.max_words": 4000})
    assert second["corpus"] == first["corpus"]
    assert second["words"] >= 4000


def test_parameters_in_a_shim_are_trained_saved_and_resumed(project):
    def scale():
        (content,) = [shim for shims in srsly.msgpack_loads(project.weights())["shims"] for shim in shims]
        return np.frombuffer(content, "f")[0]

    shim = {f"{ENCODE}.@architectures": "test.ShimEncoder.v1", "pretraining.optimizer.learn_rate": 0.01}
    steps = run(project, shim)["steps"]
    trained = scale()
    run(project, shim | {"pretraining.max_epochs": 4, "run.max_steps": steps + 1})
    assert 0 < abs(scale() - trained) < 0.011 < abs(trained - 1)
