"""`nlp-pretrain init NEW.cfg`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..events import Event, Notice, RunWarning
from ..reporting.printing import command_line, print_message
from .common import (
    CodeOption,
    EncodingOption,
    LabelFieldOption,
    LabelsOption,
    TextFieldOption,
    exit_on_error,
    load_spacy,
)


def init(
    ctx: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="NEW.cfg", help="The config to write, or - for standard output.")],
    train: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABELS",
            help="Labels to train on, such as a table or an annotation tool's export. It may be repeated, "
            "and for the same text the later file's answer stands.",
        ),
    ] = None,
    dev: Annotated[str | None, typer.Option(metavar="LABELS", help="Labels to choose by, never to train on.")] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="X", help="A training config, or a trained pipeline or Hugging Face model to adapt."
        ),
    ] = None,
    lang: Annotated[
        str | None, typer.Option("--lang", "-l", metavar="CODE", help="A new pipeline's language.  [default: en]")
    ] = None,
    pipeline: Annotated[
        str | None,
        typer.Option(
            "--pipeline",
            "-p",
            metavar="A,B",
            help="Its components, from tagger, morphologizer, trainable_lemmatizer, senter, parser, ner, spancat, "
            "textcat and textcat_multilabel.  [default: what is annotated, or else tagger,parser,ner]",
        ),
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="SIZE", help="The network's size and the time budget: small, medium or large.")
    ] = "small",
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Learn from a Hugging Face model or spaCy pipeline, a file of patterns or terms, or openai:MODEL. "
            "auto chooses a Hugging Face model.",
        ),
    ] = None,
    vectors: Annotated[
        str | None,
        typer.Option(
            metavar="X",
            help="Static word vectors from teacher, none, a Hugging Face model or a spaCy pipeline.  "
            "[default: a Hugging Face teacher's, for a new pipeline]",
        ),
    ] = None,
    labels: LabelsOption = None,
    text_field: TextFieldOption = None,
    label_field: LabelFieldOption = None,
    encoding: EncodingOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", "--force", help="Replace NEW.cfg if it exists.")] = False,
    code_paths: CodeOption = None,
) -> None:
    """\b
    Example:
      nlp-pretrain init config.cfg --train labels.csv

    Write a config with the best recipe that we know. What you give decides what its run will make:

    \b
      labels (--train), a teacher that annotates (--teacher),
      or a trained pipeline (--from)                           a finished pipeline
      a transformer's config or name (--from)                  that model, adapted
      --lang and --pipeline, or your own config (--from)       tok2vec weights
    """
    is_piped = str(path) == "-"

    def show(event: Event) -> None:
        if isinstance(event, Notice | RunWarning):
            print_message(event.text, "info" if isinstance(event, Notice) else "warn", sys.stderr if is_piped else None)

    with exit_on_error():
        load_spacy(ctx, teacher or source, code_paths)
        from ..commands.init import init

        text = init(
            None if is_piped else path,
            show,
            overwrite=overwrite,
            code_paths=code_paths or [],
            source=source,
            lang=lang,
            pipeline=pipeline,
            train=train,
            dev=dev,
            teacher=teacher,
            vectors=vectors,
            preset=preset,
            encoding=encoding,
            text_field=text_field,
            label_field=label_field,
            labels=labels,
        )
        if is_piped:
            sys.stdout.buffer.write(text.encode())
            return
        print_message(f"Wrote {path}", "good")
        code_options = [argument for each in code_paths or [] for argument in ("--code", str(each))]
        print_message(f"Next: {command_line('nlp-pretrain', path, 'out', *code_options)} --paths.raw_text TEXTS")
