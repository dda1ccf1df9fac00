"""A toy language in which every kind follows from the words, and a teacher for it."""

import random

import transformers
from spacy.tokens import Doc, Span
from spacy.vocab import Vocab
from thinc.api import Config

from nlp_pretrain.annotation import kind_named
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.config.schema import TeacherSettings
from nlp_pretrain.distributed.communicator import Communicator
from nlp_pretrain.events import StageProgress
from nlp_pretrain.stages import Stage, StageRunner
from nlp_pretrain.teachers.finetuned.finetuner import FineTuner
from nlp_pretrain.training.task import Runtime
from nlp_pretrain.utils import clock

from ...support import CONFIG
from ..models import SIZES

VOCAB = Vocab()
LAYERS = [
    *map(kind_named, ["tagger", "morphologizer", "trainable_lemmatizer", "senter", "parser", "ner"]),
    kind_named("spancat", spans_key="sc"),
    kind_named("textcat", categories=("sale", "other")),
    kind_named("textcat_multilabel", categories=("person", "plural")),
]


def make_doc(verb, is_person, is_plural, vocab=VOCAB):
    """Such as "Dr Wu sells pianos ." or "the cafe saw piano ."."""
    lemma = {"sells": "sell", "saw": "see"}[verb]
    doc = Doc(
        vocab,
        words=[*(["Dr", "Wu"] if is_person else ["the", "cafe"]), verb, "pianos" if is_plural else "piano", "."],
        lemmas=[*(["Dr", "Wu"] if is_person else ["the", "cafe"]), lemma, "piano", "."],
        tags=[*(["NNP", "NNP"] if is_person else ["DT", "NN"]), "VB", "NNS" if is_plural else "NN", "."],
        pos=[*(["PROPN", "PROPN"] if is_person else ["DET", "NOUN"]), "VERB", "NOUN", "PUNCT"],
        morphs=["", "Number=Sing", "", "Number=Plur" if is_plural else "Number=Sing", ""],
        heads=[1, 2, 2, 2, 2],
        deps=["compound" if is_person else "det", "nsubj", "ROOT", "obj", "punct"],
        ents=[*(["B-PER", "I-PER"] if is_person else ["O", "O"]), "O", "B-ITEM", "O"],
    )
    doc.spans["sc"] = [Span(doc, 0, 2, "NP"), Span(doc, 0, 2, "SUBJECT"), Span(doc, 1, 2, "HEAD")]
    is_sale = verb == "sells"
    doc.cats = {"sale": float(is_sale), "other": 1.0 - is_sale, "person": float(is_person), "plural": float(is_plural)}
    return doc


def make_docs(count, seed=0):
    choose = random.Random(seed).choice
    return [make_doc(choose(["sells", "saw"]), choose([True, False]), choose([True, False])) for _ in range(count)]


def save_model(folder):
    """Random weights, with a fixed vocabulary: training a tokenizer is not repeatable."""
    transformers.set_seed(0)
    subwords = "[PAD] [UNK] [CLS] [SEP] [MASK] dr wu the cafe sells saw pia ##no ##nos ."
    tokenizer = transformers.BertTokenizer(vocab={subword: index for index, subword in enumerate(subwords.split())})
    config = transformers.BertConfig(vocab_size=len(tokenizer), **SIZES | {"hidden_size": 32})
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def open_teacher(model, docs, kinds=LAYERS, **settings):
    settings = TeacherSettings(**{"model": model, "layers": 1, "epochs": 2, "precision": "fp32"} | settings)
    return FineTuner(settings, kinds, docs, gpu_id=-1, threads=1)


def train(teacher, folder, progress=lambda done: None, plan=None, **run):
    def emit(event):
        if isinstance(event, StageProgress):
            progress(event.done)

    settings = load_settings(Config().from_str(CONFIG, interpolate=False), {}).with_run(report_every=1, **run)
    runtime = Runtime(comm=Communicator(), gpu_id=-1, started_at=clock.now(), emit=emit)
    stage = Stage("fine_tuning", None, 1.0, lambda context: teacher.train(context, folder / "state", plan))
    return StageRunner(settings, runtime, None, {}).run(stage)
