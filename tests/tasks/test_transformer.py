"""Continuing a transformer's pretraining, on tiny models with random weights."""

import json
import math
import sys
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load as load_tensors
from thinc.api import Config

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.engines.masked_lm import batching, loading
from nlp_pretrain.engines.masked_lm.engine import MaskedLMEngine
from nlp_pretrain.optim import torch_adam
from nlp_pretrain.tasks.transformer.task import TransformerTask
from nlp_pretrain.training.trainer import Trainer

from ..support import interrupt, json_lines
from ..teachers.models import SIZES, TEXT, save_tiny
from .transformer_project import TransformerProject

OWN = "run.transformer"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("model"), "wordpiece")
    transformers.AutoModelForMaskedLM.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture
def project(tmp_path, model):
    return TransformerProject(tmp_path, model)


def test_a_run_learns_and_leaves_a_model_that_transformers_loads(project, model):
    summary = project.run({"pretraining.max_epochs": 5})
    assert summary["perplexity"] == pytest.approx(math.exp(summary["best"]["valid_loss"]))
    assert summary["perplexity"] < 0.5 * summary["start_perplexity"]
    assert not project.warnings
    folder = project.out / "transformer"
    loaded, report = transformers.AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    parameters = {name: each.detach().numpy() for name, each in loaded.named_parameters()}
    np.testing.assert_equal(parameters, load_tensors(project.weights("model-best.bin")))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert (
        tokenizer("a [MASK]")["input_ids"] == transformers.AutoTokenizer.from_pretrained(model)("a [MASK]")["input_ids"]
    )
    assert not any(model in path.read_text(encoding="utf-8") for path in folder.glob("*.json"))
    config = Config().from_disk(project.out / "train.cfg")
    assert config["components"]["transformer"]["model"]["name"] == str(folder.resolve())
    assert (config["pretraining"], "run" in config, sorted(config["corpora"])) == ({}, False, ["dev", "train"])
    assert "masked language model" in nlp_pretrain.report(project.out).read_text(encoding="utf-8")
    with pytest.raises(InputError, match="spacy train"):
        nlp_pretrain.evaluate(project.out, train="a", dev="b")


@pytest.mark.parametrize("overrides", [{"run.accumulate": 2}, {"run.precision": "fp16"}, {"run.precision": "bf16"}])
def test_an_interrupted_run_gives_the_same_bytes(project, overrides):
    whole = project.run(overrides, out=project.folder / "whole")
    for step in (1, 3):
        interrupt(project, step, overrides)
    summary = project.run(overrides)
    for name in ("model-last.bin", "transformer/model.safetensors"):
        assert (project.out / name).read_bytes() == (project.folder / "whole" / name).read_bytes()
    assert summary["start_perplexity"] == whole["start_perplexity"] > summary["perplexity"]


def test_an_overflow_lowers_the_loss_scale_and_is_no_divergence(project, monkeypatch):
    monkeypatch.setattr(torch_adam, "_INITIAL_SCALE", 2.0**26)
    summary = project.run({"run.precision": "fp16", "pretraining.max_epochs": 5})
    assert (project.warnings, summary["perplexity"] < summary["start_perplexity"]) == ("", True)


def test_a_spike_rolls_back(project, monkeypatch):
    def step_and_wreck(trainer, step, train_step=Trainer.train_step):
        stats = train_step(trainer, step)
        if trainer.state.step == 5:
            for parameter in trainer.task._engine.trained.values():
                parameter.detach().normal_(std=9)
        return stats

    monkeypatch.setattr(Trainer, "train_step", step_and_wreck)
    summary = project.run({"pretraining.max_epochs": 4})
    assert "Rolled back" in project.warnings
    assert summary["perplexity"] < summary["start_perplexity"]


def test_freezing_checkpointing_and_the_size_of_a_pass(project, model):
    def weights(name, overrides):
        project.run({"run.max_steps": 2, "pretraining.dropout": 0.0} | overrides, out=project.folder / name)
        return load_tensors((project.folder / name / "model-last.bin").read_bytes())

    start = dict(transformers.AutoModelForMaskedLM.from_pretrained(model).named_parameters())
    frozen = weights("frozen", {f"{OWN}.freeze_layers": 2})
    changed = {name for name, each in frozen.items() if not np.array_equal(each, start[name].detach())}
    assert changed == {name for name in frozen if "layer.2." in name or name.startswith("cls.")}
    plain = weights("plain", {})
    for name, each in weights("lean", {f"{OWN}.gradient_checkpointing": True, f"{OWN}.batch_tokens": 40}).items():
        np.testing.assert_allclose(each, plain[name], atol=2e-4, err_msg=name)


@pytest.mark.parametrize("family", ["Bert", "ModernBert"])
def test_the_dropout_rate_reaches_attention(family):
    config = getattr(transformers, f"{family}Config")(vocab_size=50, pad_token_id=0, attention_dropout=0.5, **SIZES)
    network = transformers.AutoModelForMaskedLM.from_config(config).train()
    loading._set_dropout(network, 0.0)
    ids = torch.arange(3, 12)[None]
    assert torch.equal(network(ids).logits, network(ids).logits)


def test_biases_and_norms_do_not_decay():
    parameters = {"weight": torch.ones(2, 2, requires_grad=True), "norm": torch.ones(2, requires_grad=True)}
    for each in parameters.values():
        each.grad = torch.zeros_like(each)
    settings = torch_adam.AdamW(0.5, 1.0, L2=0.2)
    torch_adam.TorchAdam(settings, parameters, None, scales_loss=False).step()
    assert [each.mean().item() for each in parameters.values()] == pytest.approx([0.9, 1.0])


@pytest.mark.parametrize("family", ["Bert", "Roberta", "DistilBert", "Albert", "DebertaV2", "ModernBert", "Electra"])
def test_the_loss_and_gradient_are_the_models_own(family):
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32} if family == "DistilBert" else SIZES
    config = getattr(transformers, f"{family}Config")(vocab_size=50, pad_token_id=0, **sizes)
    network = transformers.AutoModelForMaskedLM.from_config(config, attn_implementation="eager")
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    random = np.random.default_rng(0)
    is_real = np.arange(9) < np.array([[9], [5]])
    group = batching.Group(random.integers(3, 50, (2, 9)) * is_real, is_real, np.array([1, 7, 11]), np.array([4, 5, 6]))
    engine = MaskedLMEngine(network, "fp32", -1)
    engine.calibrate(group)
    assert engine._logits.gathers_states
    loss = engine.backward([group], 1 / 3, seed=0)
    ours = {name: each.grad for name, each in engine.trained.items()}
    network.zero_grad()
    labels = torch.full((18,), -100).index_copy(0, torch.tensor(group.positions), torch.tensor(group.labels))
    expected = network(
        torch.tensor(group.inputs), attention_mask=torch.tensor(is_real).long(), labels=labels.view(2, 9)
    ).loss
    expected.backward()
    assert loss / 3 == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        ours, {name: each.grad for name, each in network.named_parameters() if each.grad is not None}
    )


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_whole_words_are_masked_no_text_is_lost_and_a_missing_head_is_new(tmp_path, monkeypatch, kind):
    project = TransformerProject(tmp_path, save_tiny(tmp_path / "headless", kind))
    long_word = "antidisestablishmentarian"
    project.write("corpus.jsonl", json_lines([long_word] * 200 + [" ".join([TEXT] * 5)]))
    steps = []
    monkeypatch.setattr(TransformerTask, "forward_backward", lambda task, step: steps.append((task, step)) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.run(
            {"pretraining.batcher.size": 1000, "run.valid_share": 0, "run.shuffle": False, "run.mask_rate": 1.0}
        )
    assert "no language-model head" in project.warnings
    ((task, step),) = steps
    (batch,) = step.own_batches
    tokenizer = task._loaded.tokenizer
    pieces = tokenizer([long_word, " ".join([TEXT] * 5)], add_special_tokens=False)["input_ids"]
    labels = np.concatenate([group.labels for group in task._masker.groups(batch)])
    assert sorted(labels) == sorted(200 * pieces[0] + pieces[1])
    assert tokenizer.mask_token_id not in labels
    words = type(batch)(batch.corpus, batch.spans[:200], batch.lengths[:200], 0.2, 0)
    (group,) = task._masker.groups(words)
    assert 25 < len(group.inputs) < 55
    assert group.labels.tolist() == pieces[0] * len(group.inputs)
    assert 0.6 < np.mean(group.inputs.ravel()[group.positions] == tokenizer.mask_token_id) < 0.95


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(20, 400))
def test_groups_have_the_least_padding_for_their_number(lengths, limit):
    def cost(cuts):
        sizes = [((stop - start) * lengths[start], stop - start) for start, stop in pairwise(cuts)]
        return sum(math.inf if size > limit and count > 1 else size + limit / 40 for size, count in sizes)

    lengths.sort(reverse=True)
    inner = range(1, len(lengths))
    best = min(cost([0, *cuts, len(lengths)]) for count in range(len(lengths)) for cuts in combinations(inner, count))
    assert cost(batching.split_by_length(lengths, limit)) == pytest.approx(best)


def test_init_keeps_a_users_config_and_needs_no_spacy_transformers(project, model, monkeypatch):
    project.run({"run.max_steps": 1})
    path = project.folder / "again.cfg"
    config = nlp_pretrain.init(path, source=project.out / "train.cfg")
    assert load_settings(config, {}).run.transformer.model == str((project.out / "transformer").resolve())
    assert config["training"]["accumulate_gradient"] == 3
    monkeypatch.setitem(sys.modules, "nlp_pretrain.engines.masked_lm.loading", None)
    with pytest.raises(ConfigError, match=r"\[transformer\]"):
        project.run()


def test_what_is_refused(project, model, tmp_path):
    curated = '[nlp]\nlang = "en"\npipeline = ["t"]\n[components]\n[components.t]\nfactory = "curated_transformer"\n'
    remote = json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    for options, message in [
        ({"source": save_tiny(tmp_path / "t5", "characters")}, "t5 model, which is no masked language model"),
        ({"source": project.write("curated.cfg", curated)}, "spacy-curated-transformers"),
        ({"source": project.write("remote/config.json", remote).parent}, "code of its own"),
        ({"source": model, "train": project.corpus}, r"(?s)--teacher.*spacy train"),
    ]:
        with pytest.raises(ConfigError, match=message):
            nlp_pretrain.init(tmp_path / "new.cfg", **options)
    for overrides, message in [
        ({f"{OWN}.freeze_layers": 3}, "no layer to train"),
        ({"run.precision": "int8"}, "not for a transformer"),
        ({"pretraining.optimizer.use_averages": True}, "use_averages = false"),
    ]:
        with pytest.raises(ConfigError, match=message):
            project.run(overrides)
    project.run({"run.max_steps": 1})
    with pytest.raises(InputError, match=r"run\.transformer\.model was"):
        project.run({f"{OWN}.model": save_tiny(tmp_path / "other", "wordpiece", seed=1)})
