"""Our fix for spaCy's `StaticVectors`, and the private attribute by which layers are recognized."""

import numpy as np
import spacy
from spacy.ml.staticvectors import StaticVectors
from thinc.api import Model, Ragged

from nlp_pretrain.engines.corrections import correct_gradients
from nlp_pretrain.engines.forward import forward_function


def gradient_for_an_unknown_word(vectors, correct):
    docs = [spacy.load(vectors["default"]).make_doc("zzz")]
    layer = StaticVectors(4).initialize(X=docs)
    if correct:
        correct_gradients(layer)
    output, backprop = layer.begin_update(docs)
    assert not output.data.any()
    backprop(Ragged(np.ones((1, 4), "f"), output.lengths))
    return layer.get_grad("W")


def test_spacys_gradient_is_still_wrong(vectors):
    """Once this fails, engines/corrections.py can go."""
    assert gradient_for_an_unknown_word(vectors, correct=False).any()


def test_the_corrected_gradient_is_zero_for_a_word_with_no_vector(vectors):
    assert not gradient_for_an_unknown_word(vectors, correct=True).any()


def test_the_corrected_layer_saves_the_same_bytes_and_can_still_be_initialized():
    layer = StaticVectors(4, 6).initialize()
    before = layer.to_bytes()
    correct_gradients(layer)
    assert layer.to_bytes() == before
    assert layer.initialize().to_bytes() != before


def test_thinc_still_runs_the_forward_function_that_we_read():
    def forward(model, inputs, is_train):
        return "ours", None

    layer = Model("any", print)
    layer.replace_callbacks(forward)
    assert forward_function(layer) is forward
    assert layer.predict(None) == "ours"
    # Once Thinc has a public way to read it, engines/forward.py should use that.
    assert not [name for name in dir(layer) if not name.startswith("_") and getattr(layer, name) is forward]
