"""The fused components against spaCy's own."""

import numpy as np
import pytest
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.lookups import Lookups

import nlp_pretrain
from nlp_pretrain import PretrainError
from nlp_pretrain.engines.device import use_device
from nlp_pretrain.engines.fused.cpu.inference.windows import CpuWindows
from nlp_pretrain.engines.inference import may_fuse
from nlp_pretrain.inference.pipeline import FusedPipeline, InferenceOptions

from ..tasks.pipeline import toy
from ..tasks.pipeline.trial import BAG, ensemble
from .networks import assert_same, encoder, random_pipeline, random_texts

FP32 = InferenceOptions(precision="fp32", threads=2)
PARSER = ("parser", {}, {"min_action_freq": 1})
NER = ("ner", {}, {})

encoders = st.builds(
    encoder,
    width=st.sampled_from([8, 20, 33]),
    depth=st.integers(1, 3),
    window=st.sampled_from([1, 1, 2]),
    pieces=st.integers(1, 3),
    attrs=st.lists(st.sampled_from(["NORM", "SUFFIX", "SPACY", "IS_SPACE", "IDX"]), min_size=2, max_size=3),
    vectors=st.booleans(),
    characters=st.booleans(),
)
transitions = st.fixed_dictionaries(
    {
        "hidden_width": st.sampled_from([6, 40]),
        "maxout_pieces": st.integers(1, 3),
        "extra_state_tokens": st.booleans(),
        "use_upper": st.booleans(),
    }
)


def compare(nlp, texts, fused_names=None, options=FP32):
    fused = FusedPipeline(nlp, options, (events := []).append)
    expected = fused_names or [name for name, pipe in nlp.pipeline if may_fuse(pipe)]
    assert fused.fused_names() == expected, events
    actual = list(fused.pipe(texts))
    assert_same(actual, list(map(nlp, texts)))
    return actual


@settings(max_examples=12)
@given(encoders, encoders, transitions, transitions, st.booleans(), st.integers(0, 1000))
def test_in_fp32_the_annotations_of_random_networks_are_spacys(shared, own, parser, ner, has_senter, seed):
    # A senter's boundaries bind the parser, and the parser's bind the recognizer, whose encoder reads the tags.
    own["embed"] |= {"attrs": ["NORM", "TAG"], "rows": [40, 40]} if "attrs" in own["embed"] else {}
    components = [
        *[(name, {}, {}) for name in ["tagger", "morphologizer", *["senter"] * has_senter, "spancat", "textcat"]],
        ("trainable_lemmatizer", {}, {"min_tree_freq": 1}),
        ("parser", parser, {"min_action_freq": 1}),
        ("ner", ner | {"tok2vec": own}, {}),
    ]
    nlp = random_pipeline(components, shared, seed, "floret" if seed % 2 else "default")
    compare(nlp, random_texts([30, 0, 1, 2, 55, 9], seed))


def test_a_long_text_spans_many_blocks_and_tasks():
    nlp = random_pipeline([("tagger", {}, {}), PARSER, NER], encoder())
    # It mostly shifts, so its stack has tokens whose products are no longer kept.
    nlp.get_pipe("parser").model.get_ref("upper").get_param("b")[nlp.get_pipe("parser").move_names.index("S")] += 30
    docs = compare(nlp, random_texts([3, 5200, 40, 700]))
    assert max(abs(token.head.i - token.i) for token in docs[1]) > 400


def test_earlier_annotations_are_kept_to():
    rules = [("sentencizer", {}, {}), ("entity_ruler", {}, {}), ("attribute_ruler", {}, {})]
    taggers = [("tagger", {}, {"overwrite": False}), ("morphologizer", {}, {"extend": True})]
    nlp = random_pipeline([*rules, *taggers, NER, PARSER], encoder())
    patterns = [{"label": "WHO", "pattern": [{"ORTH": "the"}, {}], "id": "x"}, {"label": "WHERE", "pattern": "Oslo"}]
    nlp.get_pipe("entity_ruler").add_patterns(patterns)
    nlp.get_pipe("attribute_ruler").add([[{"ORTH": "cats"}]], {"TAG": "PET", "MORPH": "Animacy=Anim"})
    docs = compare(nlp, random_texts([200, 50]))
    scores = [(span.id_ or span.text == "Oslo", span._.score) for span in docs[0].ents]
    assert {bool(is_rules) for is_rules, _ in scores} == {True, False}
    assert all(score is None if is_rules else 0 < score <= 1 for is_rules, score in scores)


def test_rules_and_lemmas_are_spacys():
    nlp = random_pipeline([("tagger", {}, {}), PARSER], encoder())
    ruler, lookups = nlp.add_pipe("attribute_ruler"), Lookups()
    ruler.add([[{"TAG": "NOUN"}], [{"lower": {"REGEX": "s$"}, "DEP": {"NOT_IN": ["det"]}}]], {"POS": "NOUN"})
    ruler.add([[{"TAG": "VERB"}, {}, {"IS_TITLE": True}]], {"POS": "PROPN", "MORPH": "Number=Sing"}, index=-1)
    ruler.add([[{"IS_SENT_START": True}, {"SPACY": False}]], {"TAG": "NOUN", "LEMMA": "second"}, index=1)
    ruler.add([[{"POS": "NOUN"}]], {"TAG": "never, since all rules match before any is applied"})
    lookups.add_table("lemma_rules", {"noun": [["s", ""]]})
    nlp.add_pipe("lemmatizer", config={"mode": "rule"}).initialize(lookups=lookups)
    texts = random_texts([150, 1, 2, 90] * 2)
    with pytest.warns(UserWarning, match="W108"):
        docs = compare(nlp, texts)
        assert {"second", "cat", "boat"} <= {token.lemma_ for doc in docs for token in doc}
        fused = FusedPipeline(nlp, FP32)
        fused.fused_names()
        ruler.add([[{"ORTH": "the", "OP": "+"}]], {"LEMMA": "added later"})
        assert_same(fused.pipe(texts), map(nlp, texts))
        compare(nlp, texts, ["tok2vec", "tagger", "parser", "lemmatizer"])


def test_every_stock_classifier_and_span_categorizer_is_fused():
    single = {"@layers": "Softmax.v2"}
    spans = toy.MODELS["spancat"] | {"tok2vec": toy.OWN_TOK2VEC, "scorer": single}
    components = [
        ("textcat", ensemble(is_exclusive=True, ngram_size=2) | {"tok2vec": toy.OWN_TOK2VEC}, {}),
        ("spancat_singlelabel", spans, {"allow_overlap": False}),
    ]
    compare(random_pipeline(components, encoder()), random_texts([12, 30, 5]))
    bag = ("textcat_multilabel", BAG | {"exclusive_classes": False, "ngram_size": 1}, {})
    docs = compare(random_pipeline([bag, ("spancat", {}, {})], encoder()), random_texts([12, 1, 5]))
    group = docs[0].spans["sc"]
    np.testing.assert_allclose([span._.score for span in group], group.attrs["scores"])


def test_other_components_run_through_spacy_in_their_place():
    mish = encoder() | {
        "encode": {"@architectures": "spacy.MishWindowEncoder.v2", "width": 12, "depth": 1, "window_size": 1}
    }
    components = [
        NER,
        ("merge_entities", {}, {}),
        ("trainable_lemmatizer", {}, {"top_k": 2, "min_tree_freq": 1}),
        PARSER,
    ]
    nlp = random_pipeline(components, mish)
    compare(nlp, random_texts([40]), ["ner", "parser"])
    described = FusedPipeline(nlp, FP32).describe()
    assert described.startswith("Fused, in fp32: ner, parser. Through spaCy: tok2vec (its mish encoder")
    assert described.endswith("merge_entities, trainable_lemmatizer (its top_k is over 1)")


def test_the_default_precision_costs_no_score_more_than_a_fifth_of_a_point():
    """Random weights leave far more near ties than trained ones do."""
    nlp = random_pipeline([("tagger", {}, {}), NER, PARSER, ("textcat", {}, {})], encoder(width=64, depth=4, pieces=3))
    texts = random_texts([12] * 500)
    # The references are a similar network's, as true labels are close to a good model's answers.
    draws = np.random.default_rng(0)
    nodes = [node for _, pipe in nlp.pipeline for node in pipe.model.walk() if node.has_param("W")]
    noisy = {
        (node.id, "W"): node.get_param("W") * draws.normal(1, 0.1, node.get_param("W").shape).astype("f")
        for node in nodes
    }
    with nlp.use_params(noisy):
        references = list(nlp.pipe(texts))
    for doc in references:
        doc.cats = {name: float(round(value)) for name, value in doc.cats.items()}
    ours = FusedPipeline(nlp, InferenceOptions()).pipe(texts)
    scorer = spacy.scorer.Scorer(nlp)
    expected, actual = (
        scorer.score(list(map(spacy.training.Example, docs, references))) for docs in (nlp.pipe(texts), ours)
    )
    for name in ("tag_acc", "dep_las", "sents_f", "ents_f", "cats_macro_f"):
        assert 0.2 < expected[name] < 0.98 and actual[name] >= expected[name] - 0.002, name


def test_kernels_that_are_wrong_are_not_used(trained, monkeypatch, caplog):
    call = CpuWindows.__call__
    monkeypatch.setattr(CpuWindows, "__call__", lambda self, *arguments: 1.1 * call(self, *arguments))
    nlp = nlp_pretrain.load(trained, precision="fp32")
    assert "can't run tok2vec on this machine: in fp32 its states are 10.0% off" in caplog.text
    assert_same([nlp("Ada likes the cats.")], [spacy.load(trained)("Ada likes the cats.")])
    with pytest.raises(PretrainError, match="can't run tok2vec"):
        FusedPipeline(nlp, InferenceOptions(engine="fused", precision="fp32")).fused_names()


@pytest.mark.slow
def test_a_gpu_gives_spacys_annotations(gpu, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.engines.fused.cuda.inference._BLOCK_ROWS", 100)
    with use_device(0, None):
        nlp = random_pipeline([("tagger", {}, {}), NER, ("textcat", {}, {})], encoder(vectors=True))
        compare(nlp, random_texts([20, 0, 130]))
        assert FusedPipeline(nlp, InferenceOptions()).describe() == "Fused, in fp16: tok2vec, tagger, ner, textcat"
