import random

import pytest
import spacy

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
