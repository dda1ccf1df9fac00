import random

import pytest
import spacy

from nlp_pretrain.data.tokenising import tokenise
from nlp_pretrain.data.tokenising.punctuation import tokenizer_for
from nlp_pretrain.data.tokenising.tokenise import token_attributes


@pytest.mark.parametrize("lang", ["en", "de"])
def test_runs_of_punctuation_give_spacys_tokens(lang):
    tokenizer = spacy.blank(lang).tokenizer
    draw = random.Random(0)
    pieces = [*"!?*#=-_.,;:()[]\"'<>…—°%$", ":)", ":-(", "'s", "n't", "5km", "U.S.", "word", " ", "😀"]
    for _ in range(200):
        runs = (draw.choice(pieces) * draw.choice([1, 1, 2, 5, 12]) for _ in range(draw.randrange(12)))
        text = "don't" + "!?" * 12 + "".join(runs)
        fast = tokenizer_for(text, tokenizer)
        assert fast is not tokenizer
        assert token_attributes(fast(text)).tolist() == token_attributes(tokenizer(text)).tolist(), text
    assert tokenizer_for("Plain prose, with a stop.", tokenizer) is tokenizer


def test_word_ids_do_not_depend_on_the_blocks(monkeypatch):
    monkeypatch.setattr(tokenise, "_BLOCK_TOKENS", 2)
    monkeypatch.setattr(tokenise, "MAX_PART", 4)
    tokens = tokenise.tokenise(spacy.blank("en"), ["b a c a d b", "x", "d e"], min_length=2)
    assert (tokens.lengths, tokens.texts) == ([6, 1, 2], list("bacde"))
    assert tokens.words.tolist() == [0, 1, 2, 1, 3, 0, 3, 4]
