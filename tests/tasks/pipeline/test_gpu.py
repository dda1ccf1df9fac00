"""The fused components on a GPU against those on the CPU, which test_fused.py holds to spaCy."""

import zipfile
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import spacy

from nlp_pretrain import PretrainError
from nlp_pretrain.engines.device import use_device
from nlp_pretrain.engines.fused.cuda.device import CudaDevice
from nlp_pretrain.engines.fused.cuda.ops import CudaOps
from nlp_pretrain.optim.cuda_adam import CudaAdam

from ...emulation.arrays import waits
from ...emulation.cupy import waits_in_steps
from ...support import EMBED, interrupt, json_lines, snapshot
from . import toy
from .trial import BAG, ensemble

pytestmark = pytest.mark.slow

N_BATCHES = 4


def pipeline(own=(), **variants):
    """Each variant is a component's name in `toy.MODELS`, changes to its model, and changes to its settings."""
    config = toy.config([])
    for name, (kind, model, settings) in variants.items():
        block = toy.config([kind], own=[kind] if name in own else [])["components"][kind]
        is_whole = "@architectures" in model
        config["components"][name] = block | {"model": model if is_whole else block["model"] | model} | settings
        config["nlp"]["pipeline"].append(name)
    return config


def softmaxes_and_spans():
    return pipeline(
        own=["senter"],
        tagger=("tagger", {}, {"label_smoothing": 0.1}),
        senter=("senter", {}, {}),
        spans=("spancat", {}, {"suggester": {"@misc": "spacy.ngram_suggester.v1", "sizes": [4, 1]}}),
        exclusive=(
            "spancat",
            {"scorer": {"@layers": "Softmax.v2"}},
            {"factory": "spancat_singlelabel", "negative_weight": 0.5},
        ),
    )


def transitions_with_no_upper_layer():
    model = {"extra_state_tokens": True, "use_upper": False}
    return pipeline(parser=("parser", model, {"min_action_freq": 5}), ner=("ner", model, {}))


def transitions_with_dropout():
    # The CPU pads the hidden layer to this width, and numbers its dropout's draws to match.
    return pipeline(
        parser=("parser", {"hidden_width": 32}, {}), ner=("ner", {"hidden_width": 32, "maxout_pieces": 3}, {})
    )


def classifiers_beside_an_unfused_parser():
    return pipeline(
        ensemble=("textcat", ensemble(is_exclusive=True, ngram_size=2), {}),
        bag=("textcat_multilabel", BAG | {"exclusive_classes": False, "ngram_size": 1}, {}),
        parser=("parser", {}, {"learn_tokens": True}),
    )


@pytest.mark.parametrize(
    ("config", "dropout", "unfused"),
    [
        (softmaxes_and_spans, 0.0, None),
        (transitions_with_no_upper_layer, 0.0, None),
        (transitions_with_dropout, 0.2, None),
        (classifiers_beside_an_unfused_parser, 0.0, "parser trains through spaCy, since it learns tokens"),
    ],
)
def test_the_loss_and_gradients_are_the_cpus(trial, gpu, no_hidden_dropout, config, dropout, unfused):
    on_cpu = trial(config())
    expected = list(islice(on_cpu.outcomes(on_cpu.backward("auto", dropout=dropout)), N_BATCHES))
    on_gpu = trial(config(), gpu_id=0)
    on_gpu.set_values(on_cpu.values())
    backward = on_gpu.backward("auto", dropout=dropout)
    assert (backward.engine, backward.fallback_reason) == ("fused", unfused)
    assert on_gpu.parameters.device
    on_cpu.assert_same(list(islice(on_gpu.outcomes(backward), N_BATCHES)), expected)


def test_16_bits_point_the_same_way_and_repeat_exactly(trial, gpu):
    each = trial(toy.config(["tagger", "parser", "ner", "spancat"]), gpu_id=0)
    backward = each.backward("fused", "fp16")
    # A run would lower the loss scale in this way after an overflow.
    each.parameters.device.loss_scale_level.fill(-3)
    rounded, again = (next(each.outcomes(backward)) for _ in range(2))
    np.testing.assert_equal(again, rounded)
    _, exact = next(each.outcomes(each.backward("fused")))
    assert 0 < np.linalg.norm(rounded[1] - exact) < 0.3 * np.linalg.norm(exact)


def test_kernels_that_are_wrong_are_not_trained_with(trial, emulated, monkeypatch):
    launch, cast, events = CudaDevice.launch, CudaOps.cast_weights, []
    each = trial(toy.config(["ner"]), gpu_id=0)
    values = each.values()

    def skipping(kernel):
        return lambda self, name, *arguments: name == kernel or launch(self, name, *arguments)

    for kernel, message in [("sum_losses", "in fp32 its loss is 0,"), ("backprop_states", "off the CPU's")]:
        monkeypatch.setattr(CudaDevice, "launch", skipping(kernel))
        with pytest.raises(PretrainError, match=f"can't be used on this GPU: .*{message}"):
            each.backward("fused")
    monkeypatch.setattr(CudaDevice, "launch", launch)
    monkeypatch.setattr(CudaOps, "cast_weights", lambda self: self.device.precision == "bf16" or cast(self))
    backward = each.backward("auto", "auto", emit=events.append)
    assert (backward.engine, backward.precision, each.parameters.device) == ("generic", "fp32", None)
    assert "in bf16" in events[-1].text and "spaCy's update" in events[-1].text
    np.testing.assert_equal(each.values(), values)
    assert next(each.outcomes(backward))[1].any()


def test_a_batch_that_does_not_fit_is_reported(trial, emulated, monkeypatch):
    each = trial(toy.config(["tagger"]), gpu_id=0)
    backward, first = each.backward("fused"), each.sampler.first
    monkeypatch.setattr(CudaDevice, "free_bytes", lambda self: 0)
    with pytest.raises(PretrainError, match="GPU 0 is out of memory"), use_device(0, None):
        backward(replace(first, labelled=3 * first.labelled))


def test_a_run_on_a_gpu_learns_and_resumes_exactly(tmp_path, gpu, monkeypatch):
    bag = BAG | {"exclusive_classes": True, "ngram_size": 1}
    config = pipeline(tagger=("tagger", {}, {}), ner=("ner", {}, {}), textcat=("textcat", bag, {}))
    project = toy.PipelineProject(tmp_path, config)
    settings = {"paths.raw_text": None, "run.engine": "fused", "run.max_words": 2500, "run.student.dropout": 0.1}
    steps, step = [], CudaAdam.step
    monkeypatch.setattr(CudaAdam, "step", lambda self: steps.append(self.parameters.size) or step(self))
    summary = project.run(settings, tmp_path / "whole", gpu_id=0)
    assert summary["engine"] == "fused" and steps.count(steps[-1]) >= 25
    scores = toy.evaluate(tmp_path / "whole" / "pipeline")
    assert min(scores["tag_acc"], scores["ents_f"], scores["cats_macro_f"]) > 0.9
    interrupt(project, 5, settings, gpu_id=0)
    project.run(settings, gpu_id=0)
    assert snapshot(project.pipeline) == snapshot(tmp_path / "whole" / "pipeline")


@pytest.mark.parametrize(("engine", "table"), [("fused", "default"), ("generic", "floret")])
def test_every_stage_runs_with_every_kind_of_component(tmp_path, gpu, vectors, engine, table):
    """The pipeline that it leaves has, through stock spaCy on a CPU, the scores that were measured on the GPU."""
    config = pipeline(
        **{name: (name, {}, {}) for name in ("tagger", "ner", "spancat")},
        parser=("parser", {}, {"min_action_freq": 1}),
        textcat=("textcat", ensemble(is_exclusive=True, ngram_size=2), {}),
    )
    project, dev = toy.PipelineProject(tmp_path, config, toy.sentences(10)), toy.sentences(8, seed=3)
    project.corpus.write_text(json_lines(toy.paragraphs(6)))
    settings = {"paths.vectors": vectors[table], f"{EMBED}.include_static_vectors": True, "run.engine": engine}
    settings |= {"paths.dev": project.write_labels("dev.spacy", dev), "run.student.batch_words": 40}
    settings |= {"run.max_words": 200, "run.student.pretrain_words": 100}
    interrupt(project, 2, settings, gpu_id=0)
    warnings = project.warnings
    summary = project.run(settings, gpu_id=0)
    assert "which is slower" not in warnings + project.warnings
    assert summary["engine"] == engine and {"pretraining", "first_fit", "annotation"} <= summary["stages"].keys()
    nlp = spacy.load(project.pipeline)
    scores = nlp.evaluate(toy.examples(nlp, toy.sentences(8, seed=3, vocab=nlp.vocab)))
    for metric in ("tag_acc", "dep_las", "ents_f", "spans_sc_f", "cats_macro_f"):
        assert scores[metric] == pytest.approx(summary["scores"][metric]), metric
    assert scores["tag_acc"] > 0.5 and scores["dep_las"] > 0.3


def test_a_step_makes_no_blocking_copy(tmp_path, emulated):
    """spaCy keeps the upper layer of a parser and of a recognizer on the host, but no step reads it there."""
    project = toy.PipelineProject(tmp_path, toy.config(["tagger", "parser", "ner", "spancat"]), toy.sentences(20))
    settings = {"paths.raw_text": None, "paths.dev": project.labels, "run.engine": "fused"}
    steps = waits_in_steps(project, settings | {"run.max_steps": 3, "run.student.batch_words": 20})
    # For the loss, and for the last step's norm.
    assert steps[1:] == [["synchronize", "synchronize"]] * 2


def test_a_layer_on_the_host_reads_the_present_weights_and_copies_them_once(trial, emulated):
    each = trial(toy.config(["ner"]), gpu_id=0)
    upper = each.student.nlp.get_pipe("ner").model.get_ref("upper")
    for value in (1, 2):
        waits.clear()
        each.parameters.values.fill(value)
        each.parameters.update_host_layers()
        assert not waits
        assert all(type(weights) is np.ndarray and (weights == value).all() for weights in map(upper.get_param, "WW"))
        assert waits == ["copy"]
    # Weights that are loaded into the layer are newer than the store's.
    each.parameters.update_host_layers()
    upper.set_param("b", np.full_like(upper.get_param("W")[:, 0], 3))
    each.parameters.copy_from_layers()
    assert (each.parameters.find(upper, "b").view(each.values()) == 3).all()


def test_an_adapted_tok2vec_learns_the_cloze_loss_on_the_gpu(trained, tmp_path, gpu, monkeypatch):
    """The check at start-up compares that loss and its gradients with the CPU's."""
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.training.backward.GenericEngine", None)
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), docs=[])
    project.run({"run.engine": "fused", "run.max_words": 300}, gpu_id=0)
    with zipfile.ZipFile(max((project.out / "state").glob("save-*.zip"))) as state:
        # It starts at zero.
        assert np.load(state.open("values/cloze.linear0.W.npy")).any()
    scores = toy.evaluate(project.pipeline)
    assert min(scores["tag_acc"], scores["dep_las"], scores["ents_f"]) > 0.9
