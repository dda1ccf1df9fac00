from copy import deepcopy

import pytest
import torch
import transformers

from nlp_pretrain.huggingface import hardware, int8, precision

DTYPES = [torch.float32, *([torch.bfloat16] if hardware.has_bf16(torch.device("cpu")) else [])]


def layer_and_inputs(shape=(3, 7, 50), n_outputs=33, bias=True):
    """One channel is an outlier, and the rows' sizes differ by orders of magnitude."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(shape[-1], n_outputs, bias)).requires_grad_(False)
        inputs = torch.randn(shape) * 10 ** torch.randn(*shape[:-1], 1)
    inputs[..., 0] *= 30
    return model, inputs


def quantized(model, inputs, dtype=torch.float32):
    return int8.quantize_linears(deepcopy(model), lambda each: each(inputs), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("has_vnni", [False, True])
@pytest.mark.parametrize(("shape", "bias"), [((3, 7, 50), True), ((16, 64), False), ((1, 129), True)])
def test_each_row_is_close_to_fp32(monkeypatch, shape, bias, has_vnni, dtype):
    if not has_vnni:
        monkeypatch.setattr(int8, "cpu_has", lambda *features: False)
    model, inputs = layer_and_inputs(shape, bias=bias)
    outputs = quantized(model, inputs, dtype)(inputs.to(dtype))
    expected = model(inputs)
    assert (outputs.dtype, outputs.shape) == (dtype, expected.shape)
    assert ((outputs - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 0.04


def test_without_onednn_the_result_is_the_same(monkeypatch):
    model, inputs = layer_and_inputs()
    expected = quantized(model, inputs)(inputs)
    monkeypatch.setattr(int8, "has_int8", lambda: False)
    torch.testing.assert_close(quantized(model, inputs)(inputs), expected)


def test_a_row_does_not_depend_on_its_batch():
    model, inputs = layer_and_inputs()
    converted = quantized(model, inputs)
    assert torch.equal(converted(inputs[1, 2:4]), converted(inputs)[1, 2:4])


@pytest.mark.parametrize("dtype", DTYPES)
def test_zeros_give_the_bias_and_what_is_not_finite_stays_so(dtype):
    model, inputs = layer_and_inputs((4, 50))
    converted = quantized(model, inputs, dtype)
    inputs[0] = 0
    inputs[1, 5] = torch.nan
    inputs[2, 5] = -torch.inf
    outputs = converted(inputs.to(dtype))
    torch.testing.assert_close(outputs[0], model[0].bias.to(dtype))
    assert not outputs[1:3].isfinite().any() and outputs[3].isfinite().all()


@pytest.mark.parametrize("kind", ["albert", "deberta-v2", "distilbert", "modernbert", "mpnet", "t5"])
def test_other_architectures_keep_their_states(kind):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, pad_token_id=0, **sizes)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.AutoModelForTextEncoding if kind == "t5" else transformers.AutoModel
        model = model.from_config(config).eval().requires_grad_(False)
        ids = torch.randint(2, 50, (3, 20))

    def probe(each):
        return each(input_ids=ids, attention_mask=torch.ones_like(ids))[0].flatten(0, 1).float()

    converted, _ = precision.select_precision(model, "int8", probe)
    assert any(isinstance(layer, int8.Int8Linear) for layer in converted.modules())
    assert precision.agreement(probe(converted), probe(model)) > 0.99
