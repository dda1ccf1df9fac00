import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from spacy.tokens import Doc
from spacy.vocab import Vocab

from nlp_pretrain import ConfigError, InputError, PretrainError
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.huggingface.hardware import has_bf16
from nlp_pretrain.optim.torch_adam import TorchAdam
from nlp_pretrain.teachers.encoder import check_encoder
from nlp_pretrain.teachers.finetuned import network
from nlp_pretrain.teachers.finetuned.heads.sentences import LONGEST_SENTENCE

from ..models import SIZES, save_tiny
from .test_decoding import is_projective_tree
from .toy import LAYERS, VOCAB, make_docs, open_teacher, save_model, train

pytestmark = pytest.mark.slow

ATTRIBUTES = ["ORTH", "SPACY", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE"]
ODD_TEXTS = [
    [],
    ["\n"],
    ["\n", " "],
    ["\n", " ", "Dr", "\n", "Wu", "\n", "saw", "piano", "\t", ".", "\n\n", "the", "cafe", "sells", "pianos", ".", "\n"],
    ["\u200b", "東京", "🙂", "[MASK]", "x" * 500],
    ["the"] * (2 * LONGEST_SENTENCE + 1),
]


class Killed(BaseException):
    pass


def annotations(doc):
    return doc.to_array(ATTRIBUTES).tolist(), sorted((span.start, span.end, span.label_) for span in doc.spans["sc"])


def bare(doc):
    return Doc(doc.vocab, [token.text for token in doc], [bool(token.whitespace_) for token in doc])


@pytest.fixture(scope="module", autouse=True)
def in_fp32():
    """bf16 compiles a kernel for each shape, which takes longer than these models' arithmetic."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "has_bf16", lambda device: False)
        yield


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    teacher = open_teacher(tiny, make_docs(40), epochs=25, learn_rate=0.01)
    # Small steps and a high rate, to be quick.
    teacher.recipe = replace(teacher.recipe, batch_words=40, head_learn_rate=0.01, mask_rate=0.0)
    teacher.load(train(teacher, tmp_path_factory.mktemp("state")).content)
    yield teacher
    teacher.close()


def kill(teacher, folder, **options):
    def progress(done):
        if done >= 0.5:
            raise Killed

    with pytest.raises(Killed):
        train(teacher, folder, progress=progress, save_every_minutes=1e-9, **options)


def test_every_layer_is_learned(trained):
    docs = make_docs(20, seed=1)
    for doc, reference in zip(trained.annotate([bare(doc) for doc in docs]), docs, strict=True):
        assert annotations(doc) == annotations(reference)
        assert {name: round(value) for name, value in doc.cats.items()} == reference.cats
        assert all(0 < value < 1 for value in doc.cats.values())
        assert doc.cats["sale"] + doc.cats["other"] == pytest.approx(1)


def test_a_paragraph_is_split_though_each_labelled_doc_is_one_sentence(trained):
    reference = Doc.from_docs(make_docs(3, seed=2))
    assert annotations(trained.annotate([bare(reference)])[0]) == annotations(reference)


def test_spacing_changes_no_annotation(trained):
    (spaced,) = make_docs(1)
    natural = Doc(VOCAB, [token.text for token in spaced], [True, True, True, False, False])
    (first,), (second,) = trained.annotate([spaced]), trained.annotate([natural])
    assert second.text == natural.text and first.cats == second.cats


def assert_well_formed(teacher):
    docs = [Doc(VOCAB, words) for words in ODD_TEXTS]
    for doc, source in zip(teacher.annotate(docs), docs, strict=True):
        assert doc.text == source.text and len(doc) == len(source) and "sc" in doc.spans and len(doc.cats) == 4
        assert all(doc.has_annotation(name, require_complete=True) for name in ("DEP", "ENT_IOB", "LEMMA"))
        for sentence in doc.sents if len(doc) else ():
            assert len(sentence) <= LONGEST_SENTENCE
            assert is_projective_tree([token.head.i - sentence.start for token in sentence])
        for token in doc:
            assert (token.dep_ == "ROOT") == (token.head == token)
            assert bool(token.tag_) == token.has_morph() == (not token.text.isspace())
            assert token.dep_ == "dep" or not token.text.isspace() or doc.text.isspace()
        for span in [*doc.ents, *doc.spans["sc"]]:
            assert not span[0].text.isspace() and not span[-1].text.isspace()
    assert teacher.annotate([]) == [] and [len(doc) for doc in teacher.annotate(docs[:2])] == [0, 1]


def test_odd_texts_get_well_formed_annotations(trained):
    assert_well_formed(trained)
    assert trained.annotate([Doc(VOCAB, ODD_TEXTS[3])])[0].ents[0].text == "Dr \n Wu"


@pytest.mark.parametrize(("kind", "precision"), [("bpe", "int8"), ("sentencepiece", "auto"), ("characters", "bf16")])
def test_other_models_and_a_long_labelled_doc(tmp_path, monkeypatch, kind, precision):
    monkeypatch.setattr(network, "has_bf16", has_bf16)
    long = Doc(VOCAB, ["Wu", "\n"] * 600, ents=["B-PER", "O"] * 600)
    long.cats = {"person": 1.0}
    teacher = open_teacher(save_tiny(tmp_path, kind), [*make_docs(4), long, Doc(VOCAB)], epochs=1, precision=precision)
    teacher.load(train(teacher, tmp_path / "state").content)
    assert_well_formed(teacher)


def test_it_annotates_in_one_memory_zone_after_another(trained):
    vocab = Vocab()
    for _ in range(2):
        with vocab.memory_zone():
            (doc,) = trained.annotate([Doc(vocab, ["Dr", "Wu", "saw", "pianos", "."])])
            labels = doc[3].tag_, doc[3].morph.to_dict(), doc[2].lemma_, doc[3].ent_type_, doc.spans["sc"][0].label_
            assert labels == ("NNS", {"Number": "Plur"}, "see", "ITEM", "NP")


def test_a_killed_training_resumes_to_the_same_bytes(tiny, tmp_path):
    before = torch.get_rng_state(), torch.get_num_threads()
    steps = []
    whole = train(open_teacher(tiny, make_docs(50)), tmp_path / "whole", progress=steps.append)
    assert whole.details["is_complete"] and steps[-1] == 1
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]
    kill(open_teacher(tiny, make_docs(50)), tmp_path)
    torch.rand(1)
    rest = []
    assert train(open_teacher(tiny, make_docs(50)), tmp_path, progress=rest.append).content == whole.content
    assert rest == steps[-len(rest) :] and len(rest) < len(steps)


def test_a_time_limit_cuts_it_short_and_it_ends_decayed(tiny, tmp_path, monkeypatch):
    rates = []
    monkeypatch.setattr("nlp_pretrain.utils.clock.now", lambda: len(rates))
    monkeypatch.setattr(TorchAdam, "step", lambda self: rates.append(self._settings.learn_rate) or 1.0)
    teacher = open_teacher(tiny, make_docs(50), LAYERS[:1], epochs=500, learn_rate=1.0)
    assert not train(teacher, tmp_path, max_minutes=1).details["is_complete"]
    assert len(rates) == 60 and max(rates) > 0.9 and rates[-1] < 0.1


def test_divergence_names_the_setting(tiny, tmp_path):
    with pytest.raises(PretrainError, match=r"run\.teacher\.learn_rate"):
        train(open_teacher(tiny, make_docs(50), LAYERS[:1], epochs=5, learn_rate=1e30), tmp_path)


def test_weights_that_do_not_fit(tiny, tmp_path):
    weights = train(open_teacher(tiny, make_docs(4), [kind_named("ner")]), tmp_path).content
    teacher = open_teacher(tiny, make_docs(4), LAYERS[:1])
    with pytest.raises(InputError, match="other labels"):
        teacher.load(weights)
    with pytest.raises(InputError, match="damaged"):
        teacher.load(weights[:-1])


def test_fingerprint_and_origin(tiny, tmp_path):
    docs = make_docs(4)
    copy = shutil.copytree(tiny, tmp_path / "copy")
    (copy / "README.md").write_text("---\nlicense: mit\n---\n# A card\n")
    first, second = open_teacher(tiny, docs), open_teacher(str(copy), docs, LAYERS[::-1], precision="int8")
    assert first.fingerprint == second.fingerprint != open_teacher(tiny, docs, epochs=3).fingerprint
    assert first.fingerprint != open_teacher(tiny, docs, LAYERS[1:]).fingerprint
    assert first.origin == second.origin | {"name": Path(tiny).name, "license": None}
    assert second.origin == {"name": "copy", "revision": None, "digest": first.origin["digest"], "license": "mit"}


def test_an_encoder_is_checked_without_its_weights(tiny, tmp_path, monkeypatch):
    check_encoder(str(shutil.copytree(tiny, tmp_path / "a", ignore=shutil.ignore_patterns("*.safetensors"))))
    with pytest.raises(ConfigError, match="has no tokenizer"):
        check_encoder(str(shutil.copytree(tiny, tmp_path / "b", ignore=shutil.ignore_patterns("tokenizer*"))))
    monkeypatch.setitem(sys.modules, "nlp_pretrain.huggingface.loading", None)
    with pytest.raises(ConfigError, match="needs torch and transformers"):
        check_encoder(tiny)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_deberta_v1_is_fine_tuned_in_bf16_and_annotates(tiny, tmp_path, monkeypatch, precision):
    folder = shutil.copytree(tiny, tmp_path / "deberta")
    options = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
    transformers.DebertaModel(transformers.DebertaConfig(vocab_size=20, **SIZES, **options)).save_pretrained(folder)
    monkeypatch.setattr(network, "has_bf16", lambda device: True)
    docs = make_docs(8)
    teacher = open_teacher(str(folder), docs, [kind_named("tagger")], epochs=30, learn_rate=0.01, precision=precision)
    teacher.recipe = replace(teacher.recipe, head_learn_rate=0.05, mask_rate=0.0)
    teacher.load(train(teacher, tmp_path).content)
    assert [token.tag_ for token in teacher.annotate([bare(docs[0])])[0]] == [token.tag_ for token in docs[0]]


def test_a_changed_config_gives_other_keys(tiny, tmp_path):
    path = shutil.copytree(tiny, tmp_path / "copy") / "config.json"
    before = open_teacher(str(path.parent), make_docs(4))
    path.write_text(path.read_text().replace('"gelu"', '"relu"'))
    after = open_teacher(str(path.parent), make_docs(4))
    # Stored runs have the fingerprint.
    assert (before.fingerprint == after.fingerprint, before.setup == after.setup) == (True, False)
