import pytest
import torch
from torch import nn

from nlp_pretrain.huggingface.cpu_layers import cpu_layers
from nlp_pretrain.teachers.finetuned.task import seeded


@pytest.fixture(autouse=True)
def seed():
    with seeded(0, torch.device("cpu")):
        yield


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 0.05)])
def test_gradients_are_torchs_also_for_a_shared_layer(dtype, tolerance):
    shared = nn.Linear(4, 4)
    model = nn.Sequential(shared, nn.Tanh(), shared, nn.Linear(4, 4, bias=False))
    inputs = torch.randn(2, 3, 4)

    def gradients():
        model.zero_grad()
        model(inputs).float().square().sum().backward()
        return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}

    with cpu_layers(model, dtype):
        gradients()
        shared.weight.data += 0.1
        ours = gradients()
    assert model[0] is model[2] is shared
    torch.testing.assert_close(ours, gradients(), atol=tolerance, rtol=tolerance)


def test_dropout_has_its_rate_and_keeps_the_mean():
    model = nn.Sequential(nn.Dropout(0.2))
    with cpu_layers(model, torch.float32):
        outputs = model(torch.ones(101, 999))
    assert [(outputs == 0).float().mean().item(), outputs.mean().item()] == pytest.approx([0.2, 1], abs=0.01)
