"""`nlp-pretrain init NEW.cfg`."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import ConfigError, InputError, install_extra
from ..reporting.printing import command_line, print_message
from .common import CodeOption, exit_on_error, import_user_code, load_spacy


def init(
    ctx: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="NEW.cfg", help="The config to write, or - for standard output.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="CONFIG", help="A training config, whose pipeline is kept as it is.")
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
            help="Its components, from tagger, parser, ner, spancat and textcat.  [default: tagger,parser,ner]",
        ),
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="SIZE", help="The network's size and the time budget: small, medium or large.")
    ] = "small",
    teacher: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Learn from this Hugging Face encoder, by name or folder.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", "--force", help="Replace NEW.cfg if it exists.")] = False,
    code_paths: CodeOption = None,
) -> None:
    """Write a config with the best recipe that we know.

    It is for a new pipeline (--lang, --pipeline), or for one that you train already (--from).
    """
    with exit_on_error():
        load_spacy(ctx, source, code_paths)
        from ..config import recipe
        from ..utils.files import write_file, writing

        if source is not None and (lang or pipeline):
            raise ConfigError("Give either --from, or --lang and --pipeline. A config names its own.")
        if os.path.isdir(path):
            raise InputError(f"{path} is a folder. Name the config to write, such as config.cfg.")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
        import_user_code(code_paths)
        if source is None:
            components = "tagger,parser,ner" if pipeline is None else pipeline
            text = recipe.for_new_pipeline(lang or "en", components.replace(",", " ").split(), preset, teacher)
        else:
            text = recipe.for_config(source, preset, teacher)
        if str(path) == "-":
            sys.stdout.buffer.write(text.encode())
            return
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, text.encode())
        print_message(f"Wrote {path}", "good")
        if source is not None and preset != "small":
            print_message("With --from, the preset sets only the budget.", "info")
        if teacher and not all(map(importlib.util.find_spec, ["torch", "transformers"])):
            print_message(f"A teacher needs an extra. {install_extra('teacher')}", "warn")
        code_options = [argument for each in code_paths or [] for argument in ("--code", str(each))]
        print_message(f"Next: {command_line('nlp-pretrain', path, 'out', *code_options)} --paths.raw_text TEXTS")
