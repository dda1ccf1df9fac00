"""The configs of a run that pretrains only the tok2vec."""

from .components import requested_kinds, stock_component
from .options import InitOptions
from .rendering import new_pipeline
from .user_config import load_user_config

_DEFAULT_PIPELINE = ("tagger", "parser", "ner")


def tok2vec_config(options: InitOptions) -> str:
    if options.source is not None:
        return load_user_config(options.source, "tok2vec").text("tok2vec", options)
    kinds = requested_kinds(_DEFAULT_PIPELINE if options.pipeline is None else options.pipeline)
    return new_pipeline("tok2vec", options.lang or "en", list(map(stock_component, kinds)), options)
