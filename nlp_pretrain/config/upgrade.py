"""Upgrading configs from spaCy's 3.0 pre-releases, and mapping spaCy's function names to our implementations."""

from ..errors import ConfigError
from .tree import Section, function_calls, function_of, lookup

OUR_OBJECTIVES = {
    "spacy.PretrainCharacters.v1": "nlp_pretrain.Characters.v1",
    "spacy.PretrainVectors.v1": "nlp_pretrain.Vectors.v1",
}
OUR_READER = "nlp_pretrain.Texts.v1"
OUR_MIX = "nlp_pretrain.Mix.v1"
_FILE_READERS = ("spacy.JsonlCorpus.v1", "spacy.PlainTextCorpus.v1", "spacy.Corpus.v1")
_PRERELEASE_OBJECTIVES: dict[str, Section] = {
    "characters": {"@architectures": "spacy.PretrainCharacters.v1", "n_characters": 4},
    "vectors": {"@architectures": "spacy.PretrainVectors.v1", "loss": "cosine"},
}


def translate_objective(block: Section) -> Section:
    """The block with spaCy's objectives replaced by ours, also inside a mix."""
    name = block.get("@architectures", "")
    if name == OUR_MIX and isinstance(members := block.get("objectives"), dict):
        translated = {
            key: translate_objective(each) if isinstance(each, dict) else each for key, each in members.items()
        }
        return {**block, "objectives": translated}
    return {**block, "@architectures": OUR_OBJECTIVES[name]} if name in OUR_OBJECTIVES else block


def translate_reader(block: Section) -> Section:
    """The block with spaCy's file readers replaced by ours, also inside a mix."""
    if block.get("@readers") == OUR_MIX and isinstance(corpora := block.get("corpora"), dict):
        translated = {
            name: translate_reader(each) if isinstance(each, dict) else each for name, each in corpora.items()
        }
        return {**block, "corpora": translated}
    if block.get("@readers") not in _FILE_READERS:
        return block
    if block.get("gold_preproc") or block.get("augmenter"):
        # Only spaCy's reader can do these. Its max_length would drop the texts that we split.
        return {**block, "max_length": 0}
    kept: Section = {key: block[key] for key in ("path", "min_length", "max_length", "limit") if key in block}
    return {"@readers": OUR_READER, **kept}


def upgrade(config: Section) -> None:
    """Rewrite a pre-release config in place. A current config is unchanged."""
    _upgrade_objective(config)
    _upgrade_initialization(config)
    _upgrade_allocator(config)
    for _, block in function_calls(config.get("corpora"), "corpora"):
        if block.get("@readers") == "spacy.JsonlReader.v1":
            block["@readers"] = "spacy.JsonlCorpus.v1"
            _accept_both_path_names(config, block)


def _upgrade_objective(config: Section) -> None:
    objective = lookup(config, "pretraining.objective")
    if not isinstance(objective, dict) or function_of(objective) or "type" not in objective:
        return
    kind = objective.pop("type")
    if not isinstance(kind, str) or kind not in _PRERELEASE_OBJECTIVES:
        raise ConfigError(f'pretraining.objective.type = {kind!r}: it must be "characters" or "vectors".')
    defaults = {**_PRERELEASE_OBJECTIVES[kind], "maxout_pieces": 3, "hidden_size": 300}
    objective.pop("loss" if kind == "characters" else "n_characters", None)
    config["pretraining"]["objective"] = defaults | objective


def _upgrade_initialization(config: Section) -> None:
    training = config.get("training", {})
    training.pop("raw_text", None)
    config.get("nlp", {}).pop("load_vocab_data", None)
    for key in ("init_tok2vec", "vectors"):
        if (value := training.pop(key, None)) is not None:
            config.setdefault("initialize", {}).setdefault(key, value)


def _upgrade_allocator(config: Section) -> None:
    system = config.get("system", {})
    if system.pop("use_pytorch_for_gpu_memory", False):
        system.setdefault("gpu_allocator", "pytorch")


def _accept_both_path_names(config: Section, reader: Section) -> None:
    paths = config.get("paths", {})
    if reader.get("path") in ("${paths.raw}", "${paths:raw}") and not paths.get("raw"):
        paths.setdefault("raw_text", None)
        paths["raw"] = "${paths.raw_text}"
