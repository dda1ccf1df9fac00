"""A toy language with every kind of annotation, and tiny pipelines for it."""

import json
import random

import spacy
from spacy.tokens import Doc, DocBin, Span
from spacy.training import Example
from thinc.api import Config

from nlp_pretrain.config.tree import config_text

from ...support import CONFIG, Project

NAMES = {"Ada": "WHO", "Bo": "WHO", "Cy": "WHO", "Oslo": "WHERE", "Lima": "WHERE"}
VERBS = {"likes": "good", "loves": "good", "hates": "bad", "fears": "bad"}
NOUNS = ["boats", "lamps", "maps", "cats", "pianos", "teas"]
LISTENER = {"@architectures": "spacy.Tok2VecListener.v1", "width": 12}
OWN_TOK2VEC = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    **{"width": 12, "depth": 1, "embed_size": 100, "window_size": 1, "maxout_pieces": 2},
    **{"subword_features": False, "pretrained_vectors": None},
}
SOFTMAX = {"@architectures": "spacy.Tagger.v2"}
TRANSITIONS = {
    "@architectures": "spacy.TransitionBasedParser.v2",
    **{"extra_state_tokens": False, "hidden_width": 12, "maxout_pieces": 2, "use_upper": True},
}
POOLED = {
    "@architectures": "spacy.TextCatReduce.v1",
    **{"use_reduce_first": False, "use_reduce_last": False, "use_reduce_max": True, "use_reduce_mean": True},
}
MODELS = {
    **dict.fromkeys(["tagger", "morphologizer", "trainable_lemmatizer", "senter"], SOFTMAX),
    "parser": TRANSITIONS | {"state_type": "parser"},
    "ner": TRANSITIONS | {"state_type": "ner"},
    "spancat": {
        "@architectures": "spacy.SpanCategorizer.v1",
        "reducer": {"@layers": "spacy.mean_max_reducer.v1", "hidden_size": 12},
        "scorer": {"@layers": "spacy.LinearLogistic.v1"},
    },
    "textcat": POOLED | {"exclusive_classes": True},
    "textcat_multilabel": POOLED | {"exclusive_classes": False},
}
# Quick settings. Our kernels are tested elsewhere.
RUN = {"task": "pipeline", "threads": 1, "engine": "generic", "max_words": 3000}
STUDENT = {"learn_rate": 0.02, "batch_words": 100, "pretrain_words": 200}


def sentence(vocab, choose):
    name, verb, noun = choose(list(NAMES)), choose(list(VERBS)), choose(NOUNS)
    doc = Doc(
        vocab,
        words=[name, verb, "the", noun, "."],
        spaces=[True, True, True, False, False],
        tags=["NAME", "VERB", "DET", "NOUN", "STOP"],
        pos=["PROPN", "VERB", "DET", "NOUN", "PUNCT"],
        morphs=["Number=Sing", "Person=3", "Definite=Def", "Number=Plur", ""],
        lemmas=[name, verb[:-1], "the", noun[:-1], "."],
        heads=[1, 1, 3, 1, 1],
        deps=["nsubj", "ROOT", "det", "obj", "punct"],
        ents=[f"B-{NAMES[name]}", "O", "O", "O", "O"],
    )
    doc.spans["sc"] = [Span(doc, 2, 4, "THING"), Span(doc, 3, 4, "HEAD")]
    doc.cats = {mood: float(VERBS[verb] == mood) for mood in ("good", "bad")}
    return doc


def sentences(count, seed=0, vocab=None):
    choose = random.Random(seed).choice
    vocab = vocab or spacy.blank("en").vocab
    return [sentence(vocab, choose) for _ in range(count)]


def unseen(count, seed=0, vocab=None):
    """Sentences that a project's own labels lack."""
    trained = {doc.text for doc in sentences(60)}
    return [doc for doc in sentences(4 * count, seed, vocab) if doc.text not in trained][:count]


def paragraphs(count, seed=1):
    texts = [doc.text for doc in sentences(3 * count, seed)]
    return [" ".join(texts[index : index + 3]) for index in range(0, len(texts), 3)]


def examples(nlp, docs):
    return [Example(Doc(nlp.vocab, [t.text for t in doc], [bool(t.whitespace_) for t in doc]), doc) for doc in docs]


def evaluate(folder, draw=sentences):
    nlp = spacy.load(folder)
    return nlp.evaluate(examples(nlp, draw(30, seed=9, vocab=nlp.vocab)))


def config(names, own=()):
    """These components listen to a shared tok2vec, but for those that have their `own`."""
    result = Config().from_str(CONFIG, interpolate=False)
    result["paths"] |= {"train": None, "dev": None}
    result["nlp"]["pipeline"] = ["tok2vec", *names]
    result["components"] = {"tok2vec": result["components"]["tok2vec"]}
    for name in names:
        model = MODELS[name] | {"tok2vec": OWN_TOK2VEC if name in own else LISTENER}
        result["components"][name] = {"factory": name, "model": model}
    if "parser" in names:
        result["components"]["parser"]["min_action_freq"] = 1
    result["pretraining"]["max_epochs"] = 100
    result["run"] = RUN | {"student": dict(STUDENT)}
    return result


def sourced_config(folder):
    """Every component of a trained pipeline, as `init --from` writes it."""
    result = config([])
    names = json.loads((folder / "meta.json").read_text(encoding="utf-8"))["components"]
    result["nlp"]["pipeline"] = names
    result["components"] = {name: {"source": str(folder)} for name in names}
    copy = {"@callbacks": "spacy.copy_from_base_model.v1", "tokenizer": str(folder), "vocab": str(folder)}
    result["initialize"] = {"before_init": copy}
    result["run"]["student"] |= {"learn_rate": 0.005}
    return result


class PipelineProject(Project):
    def __init__(self, folder, pipeline_config, docs=None):
        super().__init__(folder, paragraphs(60))
        self.configure(pipeline_config)
        self.labels = self.write_labels("train.spacy", sentences(60) if docs is None else docs)
        self.pipeline = self.out / "pipeline"

    def configure(self, pipeline_config):
        self.write("config.cfg", config_text(Config(pipeline_config, is_interpolated=False)))

    def write_labels(self, name, docs):
        return str(self.write(name, DocBin(docs=docs).to_bytes())) if docs else None

    def overrides(self, more=None):
        return super().overrides({"paths.train": self.labels, **(more or {})})

    def texts_of(self, kind):
        return [getattr(event, "text", None) or event.title for event in self.events if isinstance(event, kind)]

    @property
    def origin(self):
        return json.loads((self.pipeline / "meta.json").read_text(encoding="utf-8"))["nlp_pretrain"]
