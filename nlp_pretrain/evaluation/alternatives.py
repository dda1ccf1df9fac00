"""What the user could train in place of the run's result."""

from thinc.api import Config

from ..config.components import bag_of_words_length, vector_switches
from ..config.tree import lookup
from ..errors import ConfigError

# What `spacy init config` writes for a classifier by default, but for its length.
_BAG_OF_WORDS = {"@architectures": "spacy.TextCatBOW.v3", "ngram_size": 1, "no_output_layer": False}


def bag_of_words_config(config: Config, n_classes: int) -> Config | None:
    """With each new classifier a bag of words, if there is one that is not already."""
    components = config["components"]
    names = [
        name
        for name in config["nlp"]["pipeline"]
        if components[name].get("factory") in ("textcat", "textcat_multilabel")
        and "TextCatBOW" not in str(lookup(components[name], "model.@architectures"))
    ]
    if not names:
        return None
    config = config.interpolate()
    components = config["components"]
    for name in names:
        components[name]["model"] = _BAG_OF_WORDS | {
            "exclusive_classes": components[name]["factory"] == "textcat",
            "length": bag_of_words_length(n_classes),
        }
    if "Listener" not in str(components) and not any("source" in block for block in components.values()):
        # It would only add to the size and the time.
        unused = [name for name, block in components.items() if block.get("factory") == "tok2vec"]
        config["components"] = {name: block for name, block in components.items() if name not in unused}
        config["nlp"]["pipeline"] = [name for name in config["nlp"]["pipeline"] if name not in unused]
        config["pretraining"] = {}
    return config


def without_vectors(config: Config) -> Config:
    config = config.interpolate()
    for block, key in vector_switches(config):
        block[key] = False
    config["initialize"]["vectors"] = None
    return config


def static_vectors_config(config: Config, vectors: str | None) -> Config | None:
    """With these vectors, or else the config's own, as a feature of each tok2vec. None if they are one already."""
    config = config.interpolate()
    own = config["initialize"]["vectors"]
    if not (name := vectors or own):
        return None
    switches = vector_switches(config)
    if vectors and not switches:
        raise ConfigError("--vectors: no layer in the config has a setting for static vectors.")
    if all(block[key] for block, key in switches) and (name == own or not switches):
        return None
    for block, key in switches:
        block[key] = True
    config["initialize"]["vectors"] = name
    return config
