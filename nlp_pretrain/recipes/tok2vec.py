"""The configs of a run that pretrains only the tok2vec."""

from ..config.load import ConfigSource
from .components import requested_factories, stock_component
from .options import InitOptions
from .rendering import new_pipeline
from .user_config import load_user_config

DEFAULT_PIPELINE = ("tagger", "parser", "ner")


def tok2vec_config(options: InitOptions, parsed: ConfigSource | None = None) -> str:
    """`parsed` is the config of `--from`, if it has been read already."""
    if (source := options.source if parsed is None else parsed) is not None:
        return load_user_config(source, "tok2vec").text("tok2vec", options)
    kinds = requested_factories(DEFAULT_PIPELINE if options.pipeline is None else options.pipeline)
    return new_pipeline("tok2vec", options.lang or "en", list(map(stock_component, kinds)), options)
