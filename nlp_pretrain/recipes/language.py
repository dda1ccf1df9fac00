"""The config for a `Language` that is given from Python."""

import tempfile
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.util import load_model_from_config
from thinc.api import Config, Model

from ..checkpoint.folder import SOURCE_PREFIX
from ..config.functions import config_errors
from ..config.load import load_training_settings
from ..utils.files import digest, writing
from .options import InitOptions
from .user_config import load_user_config


def language_config(nlp: Language, output_dir: Path) -> Config:
    """Its config, with our recipe if it has no `[pretraining]`. `nlp` itself is not changed.

    What a config can't rebuild is saved in `output_dir`, and sourced from there: weights, patterns, vectors and
    changes to the tokenizer.
    """
    config = nlp.config.copy()
    with config_errors("The pipeline"):
        kept = [name for name, pipe in nlp.components if _has_state(pipe)]
        base = config.interpolate()
        base["nlp"] |= {"pipeline": kept, "disabled": [name for name in nlp.disabled if name in kept]}
        base["components"] = {name: base["components"][name] for name in kept}
        copy = load_model_from_config(base, auto_fill=True)
        tokenizer = _own_bytes(nlp.tokenizer)
        is_rebuilt = _own_bytes(copy.tokenizer) == tokenizer
    if not config.get("pretraining"):
        config = Config().from_str(
            load_user_config(config, "tok2vec").text("tok2vec", InitOptions()), interpolate=False
        )
    if not kept and is_rebuilt and not nlp.vocab.vectors.size and not len(nlp.vocab.lookups):
        return config
    load_training_settings(config, {})
    # Named by its content, so that the same call continues its run, and another call overwrites nothing of it.
    parts = [_own_bytes(nlp.get_pipe(name)) for name in kept]
    key = digest(tokenizer, nlp.vocab.vectors.to_bytes(exclude=["strings"]), nlp.vocab.lookups.to_bytes(), kept, *parts)
    folder = (output_dir / f"{SOURCE_PREFIX}{key[:12]}").resolve()
    if not folder.exists():
        copy.from_bytes(nlp.to_bytes(exclude=["config.cfg", "meta.json"]))
        with writing(folder):
            output_dir.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=output_dir) as scratch:
                copy.to_disk(Path(scratch, "pipeline"))
                Path(scratch, "pipeline").rename(folder)
    config["paths"]["source"] = str(folder)
    source = "${paths.source}"
    config["components"] |= {name: {"source": source} for name in kept}
    # The rest of it names files on the machine that trained the pipeline.
    initialize = config["initialize"]
    initialize |= {"vectors": None, "init_tok2vec": None, "vocab_data": None, "lookups": None}
    initialize["components"] = {name: block for name, block in initialize["components"].items() if name not in kept}
    initialize["before_init"] = {"@callbacks": "spacy.copy_from_base_model.v1", "tokenizer": source, "vocab": source}
    return config


def _own_bytes(part: Any) -> bytes:
    return bytes(part.to_bytes(exclude=["vocab"])) if hasattr(part, "to_bytes") else b""


def _has_state(pipe: object) -> bool:
    if isinstance(model := getattr(pipe, "model", None), Model):
        return any(node.has_param(name) for node in model.walk() for name in node.param_names)
    return hasattr(pipe, "to_bytes")
