"""Users' own functions, for --code-path."""

import itertools
import json
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import spacy
import srsly
from spacy.tokens import Doc
from thinc.api import Linear, Model, Optimizer, Shim, chain, list2array, with_array

registry = spacy.registry


@registry.readers("test.Lines.v1")
def lines_reader(path: str, endless: bool = False):
    def read(nlp):
        texts = [record["text"] for record in srsly.read_jsonl(path)]
        return nlp.pipe(itertools.cycle(texts) if endless else texts, disable=nlp.pipe_names)

    return read


@registry.batchers("test.RandomSizes.v1")
def random_sizes():
    def batch(docs):
        docs = iter(docs)
        while group := list(itertools.islice(docs, random.randint(5, 15))):
            assert all(isinstance(doc, Doc) for doc in group)
            yield group

    return batch


@registry.architectures("test.WordLength.v1")
def word_length_objective():
    def loss(ops, docs, predictions):
        assert not any(token.text == "[MASK]" for doc in docs for token in doc)
        error = predictions - ops.asarray2f([[len(token)] for doc in docs for token in doc])
        return (error**2).sum(), error / len(error)

    def build(vocab, tok2vec):
        model = chain(tok2vec, list2array(), Linear(1))
        model.attrs["loss"] = loss
        return model

    return build


@registry.optimizers("test.Sign.v1")
def sign_descent(learn_rate: float):
    class Sign(Optimizer):
        def __call__(self, key, weights, gradient, *, lr_scale=1.0):
            return super().__call__(key, weights, np.sign(gradient))

    return Sign(learn_rate, beta1=0.0, beta2=0.0, grad_clip=0.0, use_averages=False)


@registry.tokenizers("test.Split.v1")
def split_tokenizer(separator: str):
    return lambda nlp: lambda text: Doc(nlp.vocab, words=[word for word in text.split(separator) if word])


class ScaleShim(Shim):
    """Keeps its parameter to itself, as a torch layer does."""

    def __init__(self):
        super().__init__(None)
        self.scale, self.gradient = np.ones(1, "f"), np.zeros(1, "f")

    def finish_update(self, optimizer):
        self.scale, _ = optimizer((self.id, "scale"), self.scale, self.gradient)
        self.gradient = np.zeros(1, "f")

    def to_bytes(self):
        return self.scale.tobytes()

    def from_bytes(self, data):
        self.scale = np.frombuffer(data, "f").copy()
        return self


@registry.architectures("test.ShimEncoder.v1")
def shim_encoder(width: int):
    def forward(model, inputs, is_train):
        shim = model.shims[0]

        def backprop(gradient):
            shim.gradient += (gradient * inputs).sum()
            return gradient * shim.scale

        return inputs * shim.scale, backprop

    return with_array(Model("scale", forward, shims=[ScaleShim()], dims={"nO": width}))


@registry.architectures("test.Faulty.v1")
def faulty_encoder(width: int, bad_steps: list, where: str = "forward"):
    """Gives NaN at the given training steps."""
    steps = itertools.count()

    def forward(model, inputs, is_train):
        factor = np.float32("nan" if is_train and next(steps) in bad_steps else 1)
        return inputs * (factor if where == "forward" else 1), lambda gradient: gradient * factor

    return with_array(Model("faulty", forward, dims={"nO": width}))


@registry.schedules("test.Signalling.v1")
def signalling_rate():
    """A steady rate. TEST_SIGNAL="STEP NAME..." sends the process those signals during that step."""
    step, *names = os.environ.get("TEST_SIGNAL", "-1").split()
    for drawn in itertools.count():
        if drawn == int(step):
            for name in names:
                if name == "WAIT":
                    Path(os.environ["TEST_WAITING"]).touch()
                    time.sleep(100)
                os.kill(os.getpid(), getattr(signal, name))
                time.sleep(0.1)
        yield 0.001


@registry.loggers("test.File.v1")
def file_logger(path: str):
    def log(event):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    return log
