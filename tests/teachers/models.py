"""A small real model from the hub, and tiny ones for the other kinds of tokenizer."""

import transformers

from ..support import make_texts

REAL = "sentence-transformers/all-MiniLM-L6-v2"


TEXT = "Dr. Wu's naïve café  didn't sell\n12,000 antidisestablishmentarian [MASK] <s> 🙂 pianos in 東京."


CHUNK = 128


SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}


def save_tiny(folder, kind, seed=0):
    """Random weights, and a tokenizer of the family's own kind, trained on the test texts."""
    transformers.set_seed(seed)
    if kind == "characters":
        tokenizer = transformers.ByT5Tokenizer()
    else:
        family = {"wordpiece": "Bert", "bpe": "Roberta", "sentencepiece": "XLMRoberta"}[kind]
        tokenizer = getattr(transformers, f"{family}Tokenizer")().train_new_from_iterator([*make_texts(50), TEXT], 330)
    if kind == "characters":
        config = transformers.T5Config(
            vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=32, num_layers=3, num_heads=2
        )
    else:
        config = getattr(transformers, f"{family}Config")(
            vocab_size=len(tokenizer), max_position_embeddings=66, **SIZES
        )
    build = transformers.T5EncoderModel if kind == "characters" else transformers.AutoModel.from_config
    build(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
