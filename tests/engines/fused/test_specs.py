"""Matching Thinc models to layer specs."""

import pytest
from thinc.api import Model

from nlp_pretrain.engines.fused import specs
from nlp_pretrain.engines.fused.cpu import layers as cpu_layers
from nlp_pretrain.engines.fused.cuda import layers as cuda_layers
from nlp_pretrain.engines.fused.matching import UnsupportedModel
from nlp_pretrain.engines.fused.specs import match_network


def test_a_layer_that_only_has_a_stock_name_is_not_fused(project):
    with project.parts() as parts:
        tok2vec, head = parts.model.pipeline.tok2vec, parts.model.head
        assert len(match_network(tok2vec, {"head": head}).layers) == 2
        norm = next(node for node in tok2vec.walk() if node.name == "layernorm")
        tok2vec.replace_node(norm, Model("layernorm", lambda model, rows, is_train: (rows, lambda d: d)))
        with pytest.raises(UnsupportedModel, match="layernorm"):
            match_network(tok2vec, {"head": head})


def test_shared_layers_and_other_padding_are_not_fused(project):
    with project.parts() as parts:
        tok2vec, head = parts.model.pipeline.tok2vec, parts.model.head
        encoder = tok2vec.get_ref("encode")
        encoder.attrs["pad"] = 0
        with pytest.raises(UnsupportedModel, match="padding"):
            match_network(tok2vec, {"head": head})
        encoder.layers[0].layers[1] = encoder.layers[0].layers[0]
        with pytest.raises(UnsupportedModel, match="share"):
            match_network(tok2vec, {"head": head})


@pytest.mark.parametrize("layers", [cpu_layers, cuda_layers])
def test_every_spec_has_an_op_on_each_device(layers):
    assert list(layers.EMBED_OPS) == specs.EMBED_SPECS
    assert list(layers.LAYER_OPS) == specs.LAYER_SPECS
    assert list(layers.HEAD_OPS) == specs.HEAD_SPECS


def test_heads_that_share_weights_are_not_fused(project):
    with project.parts() as parts, pytest.raises(UnsupportedModel, match="share"):
        match_network(parts.model.pipeline.tok2vec, {"one": parts.model.head, "other": parts.model.head})
