"""The configs that `init` writes: the best recipe that we know, for the user's pipeline, labels and teacher."""

import os
from dataclasses import replace
from pathlib import Path

import spacy
from thinc.api import Config

from ..config.load import parse_config
from ..config.pipeline import require_vectors
from ..config.schema import RunSettings, validate
from ..config.trained import is_trained_pipeline, load_trained_pipeline
from ..errors import ConfigError
from ..events import Emit, Notice, RunWarning, ignore
from ..labels import read_labels
from .auto_teacher import choose_teacher, sentence_encoder_for
from .components import component_of
from .options import InitOptions
from .pipeline import new_pipeline_config, user_pipeline_config
from .sourced import sourced_pipeline_config
from .sources import absolute, is_same_path, names_pipeline
from .teachers import AUTO, OfferingTeacher, SpacyTeacher, check_encoder, describe_teacher
from .tok2vec import tok2vec_config
from .transformer import model_config, names_model, user_transformer_config
from .user_config import has_transformer

__all__ = ["InitOptions", "make_config"]


def make_config(options: InitOptions, emit: Emit) -> str:
    """A validated config's text. What was chosen for the user, and what is wrong in the labels, is emitted."""
    is_source_trained = options.source is not None and names_pipeline("--from", options.source)
    is_teacher_trained = options.teacher is not None and names_pipeline("--teacher", options.teacher)
    is_source_model = options.source is not None and not is_source_trained and names_model(options.source)
    if is_source_model:
        _refuse_supervision(options)
    options = _with_absolute_paths(options)
    if options.teacher == AUTO and options.reading.get("labels") and not options.train:
        options = replace(options, teacher=sentence_encoder_for(options.lang or "en"))
        emit(Notice(f"Teacher: {options.teacher}."))
    teacher = describe_teacher(options, is_pipeline=is_teacher_trained)
    if (
        isinstance(teacher, OfferingTeacher)
        and not options.train
        and not _is_wanted(teacher, options, is_source_trained)
    ):
        teacher = None
    if not is_source_model:
        _check_options(options, is_source_trained, is_teacher_trained=teacher is not None)
    is_encoder = teacher.offer.is_encoder if isinstance(teacher, OfferingTeacher) else options.train and not teacher
    if options.vectors is None and options.teacher and is_encoder and not options.source:
        options = replace(options, vectors="teacher")
    if options.vectors == "teacher" and isinstance(teacher, OfferingTeacher) and not is_encoder:
        raise ConfigError(f"--vectors teacher: {options.teacher} has none. Name a Hugging Face model in its place.")
    _check_vectors(options, is_trained=is_source_trained or is_source_model, emit=emit)
    for name in (
        *options.train,
        options.dev,
        options.teacher,
        options.source if is_source_trained or is_source_model else None,
    ):
        # spaCy's configs have no escape for it.
        if name and "${" in name:
            raise ConfigError(f'{name} has "${{" in it, which starts a variable in a config. Rename or move it.')
    if is_source_model:
        return model_config(str(options.source), options, emit)
    if not (options.train or is_source_trained or teacher):
        # Read once, since it may be standard input.
        original = None if options.source is None else parse_config(options.source)
        if original and has_transformer(original):
            _refuse_supervision(options)
            return user_transformer_config(original, str(options.source), options, emit)
        text = tok2vec_config(options, original)
    elif options.source is None:
        text = new_pipeline_config(options, teacher, emit)
    elif is_source_trained:
        text = sourced_pipeline_config(options.source, options, teacher, emit)
    else:
        text = user_pipeline_config(options.source, options, teacher, emit)
    # Last, since it is the slowest check.
    if options.teacher == AUTO and not teacher:
        text = _with_chosen_teacher(text, options, emit)
    elif options.teacher and not isinstance(teacher, SpacyTeacher) and (not teacher or teacher.offer.is_encoder):
        check_encoder(options.teacher, emit)
    if options.source is not None and options.preset != "small":
        emit(Notice("With --from, the preset sets only the budget."))
    if options.train and "encoding" in options.reading:
        emit(RunWarning("The raw text is read with the same run.encoding as the labels."))
    if options.train and not options.teacher:
        emit(Notice("With --teacher auto, the same labels usually give a much better pipeline."))
    return text


def _is_wanted(teacher: OfferingTeacher, options: InitOptions, is_source_trained: bool) -> bool:
    """Where `--pipeline` or a config asks for other components, a Hugging Face model is an encoder."""
    if not teacher.offer.is_encoder or is_source_trained:
        return True
    factories = set(options.pipeline or ()) - {"tok2vec"}
    # Standard input can be read only once.
    if options.source == "-":
        return False
    if options.source is not None:
        blocks = parse_config(options.source).get("components", {})
        factories = {each.kind.factory for name, block in blocks.items() if (each := component_of(name, block))} or {""}
    return factories <= set(teacher.offer.factories)


def _with_chosen_teacher(text: str, options: InitOptions, emit: Emit) -> str:
    config = Config().from_str(text)
    components = (component_of(name, block) for name, block in config["components"].items())
    kinds = [each.kind for each in components if each]
    docs = []
    if options.train and options.source is None and all(kind.is_classifier for kind in kinds):
        run = validate(RunSettings, dict(options.reading), "run")
        docs = read_labels(options.train, None, spacy.blank(config["nlp"]["lang"]), run, ignore, kinds=kinds).train
        kinds = [replace(kind, categories=tuple(sorted({name for doc in docs for name in doc.cats}))) for kind in kinds]
    return text.replace(f'model = "{AUTO}"', f'model = "{choose_teacher(config["nlp"]["lang"], kinds, docs, emit)}"')


def _check_vectors(options: InitOptions, *, is_trained: bool, emit: Emit) -> None:
    if not options.has_vectors:
        return
    if is_trained:
        raise ConfigError("--vectors is for a new pipeline or a config. A trained one keeps those that it has.")
    if (name := options.teacher if options.vectors == "teacher" else options.vectors) is None:
        raise ConfigError(
            "--vectors teacher needs --teacher. Or name a model, as in --vectors FacebookAI/roberta-base."
        )
    if is_trained_pipeline(name):
        require_vectors(load_trained_pipeline(name).vocab, f"--vectors takes them from {name}")
    elif name != options.teacher:
        check_encoder(name, emit, "--vectors")


def _refuse_supervision(options: InitOptions) -> None:
    if options.train or options.dev or options.teacher:
        raise ConfigError(
            f"--from {options.source} gives a transformer, whose pretraining takes neither labels nor a teacher.\n"
            "For a fast pipeline that learns from it, leave --from out, and give the model to --teacher.\n"
            "To train the transformer itself on your labels, use python -m spacy train."
        )


def _check_options(options: InitOptions, is_source_trained: bool, *, is_teacher_trained: bool) -> None:
    if options.teacher is not None and not options.teacher.strip():
        raise ConfigError("--teacher needs a model's name or folder, such as google-bert/bert-base-cased.")
    for name, path in (*(("--train", each) for each in options.train), ("--dev", options.dev)):
        if path is not None and not path.strip():
            raise ConfigError(f"{name} needs a label file, such as labels.spacy or labels.csv.")
    if options.source is not None and not is_source_trained:
        if os.path.isdir(options.source):
            raise ConfigError(
                f"--from {options.source}: the folder is no trained spaCy pipeline, which has config.cfg and meta.json."
                "\nGive a config file, or the name or folder of a pipeline or a Hugging Face model."
            )
        if options.lang or options.pipeline:
            raise ConfigError("Give either --from, or --lang and --pipeline. A config names its own.")
    if not options.train:
        if is_source_trained and options.teacher and not is_teacher_trained:
            raise ConfigError(
                "A Hugging Face teacher needs labels to teach a trained pipeline's components.\n"
                "Add --train LABELS, or leave --teacher out."
            )
        if options.dev is not None and not (is_source_trained or is_teacher_trained):
            raise ConfigError("--dev scores a pipeline, and there is nothing to train one on. Add --train LABELS.")
    elif options.dev is not None and any(is_same_path(each, options.dev) for each in options.train):
        raise ConfigError(
            "--dev is the same as --train, so its scores would mean nothing.\n"
            "Leave --dev out, and the run keeps some of the labels aside."
        )


def _with_absolute_paths(options: InitOptions) -> InitOptions:
    def resolved(name: str | None) -> str | None:
        return str(Path(name).resolve()) if name and os.path.isdir(name) else name

    teacher = options.teacher
    return replace(
        options,
        source=resolved(options.source),
        teacher=absolute(teacher) if teacher and os.path.isfile(teacher) else resolved(teacher),  # noqa: PTH113
        vectors=options.vectors if options.vectors in ("teacher", "none") else resolved(options.vectors),
        train=[path and absolute(path) for path in options.train],
        dev=options.dev and absolute(options.dev),
    )
