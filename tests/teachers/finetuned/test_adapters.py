import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from nlp_pretrain.teachers.finetuned import recipe
from nlp_pretrain.teachers.finetuned.adapters import is_adapter, low_rank_adapters
from nlp_pretrain.teachers.finetuned.recipe import Plan, Recipe, plan_training

from .toy import make_docs, open_teacher, save_model, train


def test_adapters_have_the_outputs_and_gradients_of_the_weights_that_they_leave():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 32))
    inputs = torch.randn(2, 20, 64, requires_grad=True)
    with low_rank_adapters(model, lambda each: each(inputs.detach())):
        for layer in (model[0], model[2]):
            nn.init.normal_(layer.lora_up, std=0.1)
        (outputs := model(inputs)).square().sum().backward()
        first, d_inputs = model[0], inputs.grad.clone()
        assert all(is_adapter(name) for name, each in model.named_parameters() if each.requires_grad)
    inputs.grad = None
    (expected := model(inputs)).square().sum().backward()
    d_weight = 2 * model[0].weight.grad
    pairs = [(outputs, expected), (d_inputs, inputs.grad)]
    pairs += [(first.lora_up.grad, d_weight @ first.lora_down.T), (first.lora_down.grad, first.lora_up.T @ d_weight)]
    for found, exact in pairs:
        assert (found - exact).norm() < 0.04 * exact.norm()


@pytest.mark.parametrize(
    ("seconds", "expected"), [(math.inf, (False, 10)), (500, (True, 10)), (100, (True, 4)), (5, (True, None))]
)
def test_the_plan_fits_the_time(monkeypatch, seconds, expected):
    monkeypatch.setattr(recipe, "cpu_has", lambda *features: False)
    monkeypatch.setattr(recipe, "has_int8", lambda: True)
    given = Recipe(epochs=10, batch_words=160, learn_rate=1e-4, mask_rate=0.1)
    plan = plan_training(given, flops=5.8e12, n_words=11_000, seconds=seconds, threads=2, on_gpu=False)
    assert (plan.has_adapters, plan.epochs) == expected


@pytest.mark.slow
def test_a_teacher_learns_through_adapters(tmp_path):
    docs = make_docs(20)
    teacher = open_teacher(save_model(tmp_path / "model"), docs, epochs=30, learn_rate=0.002)
    teacher.recipe = replace(teacher.recipe, batch_words=40, head_learn_rate=0.01, mask_rate=0.0)
    output = train(teacher, tmp_path, plan=Plan(has_adapters=True, epochs=20))
    assert output.details["is_complete"] and not output.is_unlimited
    teacher.load(output.content)
    pairs = [
        pair for doc, given in zip(teacher.annotate(docs), docs, strict=True) for pair in zip(doc, given, strict=True)
    ]
    assert sum(token.tag_ == given.tag_ for token, given in pairs) > 0.9 * len(pairs)
