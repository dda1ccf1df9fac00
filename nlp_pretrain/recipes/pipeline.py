"""The configs of a pipeline run, for a new pipeline or for the user's own config."""

import os
from dataclasses import replace
from typing import Any

import spacy
from spacy.language import Language
from spacy.util import load_model_from_config

from ..config.functions import config_errors
from ..config.tree import lookup
from ..errors import ConfigError
from ..events import Emit, Notice, RunWarning
from ..labels.tokenizer import word_segmenter
from .components import Component, component_of, requested_factories, with_unique_names
from .labels import DEFAULT_MIN_ACTION_FREQ, LabelFiles
from .options import InitOptions
from .rendering import literal, new_pipeline
from .sources import absolute, is_same_path, trained_config
from .supervision import Supervision
from .teachers import KnownTeacher, choose_language
from .user_config import UserConfig, load_user_config

_STOCK_READER = "spacy.Corpus.v1"


def new_pipeline_config(options: InitOptions, teacher: KnownTeacher | None, emit: Emit) -> str:
    factories = None if options.pipeline is None else requested_factories(options.pipeline)
    lang = choose_language(options, None, teacher, emit)
    with config_errors(f"A pipeline for --lang {lang}"):
        nlp = spacy.blank(lang)
    supervision = Supervision(LabelFiles(options, nlp), teacher)
    components = with_unique_names(supervision.components() if factories is None else supervision.requested(factories))
    if not components and teacher:
        raise ConfigError(
            f"The teacher {teacher.name} has no trainable component of a kind that init writes.\n"
            "Name those that are to learn its annotations, as in --pipeline ner."
        )
    supervision.labels.read_for(components)
    if not components:
        raise ConfigError(f"{options.train_names} has no tag, dependency, entity, span or category to learn.")
    segmenter = None if supervision.labels.fit_tokenizer() else word_segmenter(lang)
    if segmenter:
        emit(
            Notice(f"The labels' tokens are words, so the pipeline finds words with {segmenter}, and needs it to run.")
        )
        nlp = spacy.blank(lang, config={"nlp": {"tokenizer": {"segmenter": segmenter}}})
        supervision = Supervision(LabelFiles(options, nlp), teacher)
        supervision.labels.read_for(components)
    supervision.require(components, "leave it out of --pipeline")
    predicts = teacher and teacher.components(supervision.labels.components())
    why = "" if factories else f", from what {'the teacher predicts' if predicts else 'the labels annotate'}"
    why += " and the labels annotate" if why and predicts and options.train else ""
    emit(Notice(f"Components: {', '.join(each.name for each in components)}{why}."))
    if teacher and (others := teacher.other_names()):
        emit(Notice(f"Not carried over from the teacher, being rule-based or of another kind: {', '.join(others)}."))
    supervision.report(components, emit)
    fitted = [supervision.fit(each, emit) for each in components]
    return new_pipeline("pipeline", lang, fitted, options, segmenter)


def user_pipeline_config(source: str, options: InitOptions, teacher: KnownTeacher | None, emit: Emit) -> str:
    user = load_user_config(source, "pipeline")
    choose_language(options, (source, user.interpolated["nlp"]["lang"]), teacher, emit)
    is_dev_given = options.dev is not None
    options = replace(options, dev=options.dev or _own_dev(user, options, emit))
    if not options.train and (unused := _corpus_path(user, "train")):
        emit(Notice(f"The config's training corpus, {unused}, is not used. To learn from it too, give it to --train."))
    # Only its own reader knows what is in a corpus's files.
    train = options.train if _has_stock_reader(user, "train") else ()
    dev = options.dev if _has_stock_reader(user, "dev") else None
    if dev and not is_dev_given and not os.path.exists(dev):
        emit(RunWarning(f"The config's development corpus, {dev}, does not exist. Name another with --dev."))
        dev = None
    supervision = Supervision(LabelFiles(replace(options, train=train, dev=dev), _tokenizer_only(user)), teacher)
    if options.train and not train:
        if len(options.train) > 1:
            raise ConfigError("The config has its own reader for the labels, so --train can be given only once.")
        emit(Notice("The config has its own reader for the labels, so they are not checked until the run starts."))
    else:
        _check_components(user, supervision, emit)
    for name, path in (("train", options.train_setting), ("dev", options.dev)):
        user.written["paths"][name] = literal(path)
        if "path" in (reader := lookup(user.written, user.interpolated["training"][f"{name}_corpus"]) or {}):
            reader["path"] = f"${{paths.{name}}}"
    return user.text("pipeline", options)


def _check_components(user: UserConfig, supervision: Supervision, emit: Emit) -> None:
    """Check the config against the labels, and fit its parser to their number."""
    config = user.interpolated
    blocks = {name: lookup(config, "components").get(name) or {} for name in config["nlp"]["pipeline"]}
    found = (component_of(name, _defining_block(name, block)) for name, block in blocks.items())
    idle = [*config["training"]["frozen_components"], *config["nlp"]["disabled"]]
    components: list[Component] = [each for each in found if each and each.name not in idle]
    new = [each for each in components if "source" not in blocks[each.name]]
    supervision.labels.read_for(components)
    supervision.require(new, "take it out of the config")
    uses_gold_tokens = lookup(config, f"{config['training']['train_corpus']}.gold_preproc")
    supervision.report(components, emit, checks_tokens=not uses_gold_tokens)
    for parser in (each.name for each in new if each.kind.factory == "parser"):
        current = blocks[parser].get("min_action_freq", DEFAULT_MIN_ACTION_FREQ)
        if isinstance(current, int) and (lowered := supervision.labels.min_action_freq(current, emit)):
            user.written["components"][parser]["min_action_freq"] = lowered


def _defining_block(name: str, block: dict[str, Any]) -> dict[str, Any]:
    """The section that has a component's factory, which for a sourced one is in its source's config."""
    if "source" not in block:
        return block
    return trained_config(str(block["source"])).get("components", {}).get(block.get("component", name), {})


def _tokenizer_only(user: UserConfig) -> Language:
    section = user.interpolated["nlp"] | {"pipeline": [], "disabled": [], "after_pipeline_creation": None}
    with config_errors("The config's [nlp]"):
        return load_model_from_config({"nlp": section}, auto_fill=True)


def _has_stock_reader(user: UserConfig, name: str) -> bool:
    return lookup(user.interpolated, f"{user.interpolated['training'][f'{name}_corpus']}.@readers") == _STOCK_READER


def _corpus_path(user: UserConfig, name: str) -> str | None:
    path = lookup(user.interpolated, f"{user.interpolated['training'][f'{name}_corpus']}.path")
    path = path or user.interpolated["paths"].get(name)
    return path if isinstance(path, str) and path else None


def _own_dev(user: UserConfig, options: InitOptions, emit: Emit) -> str | None:
    if (dev := _corpus_path(user, "dev")) is None:
        return None
    if any(is_same_path(dev, each) for each in options.train):
        emit(RunWarning(f"The config's development corpus, {dev}, is the same as --train, so it is left out."))
        return None
    return absolute(dev)
