"""`nlp-pretrain apply MODEL TEXTS OUTPUT`."""

import gc
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from .common import CodeOption, GpuOption, exit_on_error, parsed_overrides
from .startup import import_spacy, pipeline_may_need_torch


def apply(
    ctx: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A trained spaCy pipeline, a Hugging Face model, a file of patterns or terms, or openai:MODEL.",
        ),
    ],
    texts: Annotated[str, typer.Argument(metavar="TEXTS", help="A file, folder, glob or zip archive of raw text.")],
    output: Annotated[
        Path,
        typer.Argument(metavar="OUTPUT", help="A .jsonl, .json, .csv, .tsv, .parquet, .spacy or .conllu to write."),
    ],
    lang: Annotated[
        str | None, typer.Option("--lang", "-l", metavar="CODE", help="The texts' language.  [default: the model's]")
    ] = None,
    pipeline: Annotated[
        str | None,
        typer.Option(
            "--pipeline", "-p", metavar="A,B", help="Run only these components, or ask for this kind of annotation."
        ),
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="A,B", help="For a model that is told its labels: their names, or a file.")
    ] = None,
    tool: Annotated[
        str | None, typer.Option("--format", metavar="TOOL", help="Write what label-studio or doccano imports.")
    ] = None,
    gpu_id: GpuOption = -1,
    code_paths: CodeOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", "--force", help="Replace OUTPUT if it exists.")] = False,
) -> None:
    """\b
    Example:
      nlp-pretrain apply out/pipeline new.csv answers.csv

    Annotate texts with a model, and write each record with its answers and their scores.

    It also takes the settings --run.text_field, --run.encoding, --run.strict, --run.threads, --run.precision,
    --run.engine, --run.cache_dir and those of --run.teacher.
    """
    with exit_on_error():
        import_spacy(None, [], may_use_torch=bool(code_paths) or gpu_id != -1 or pipeline_may_need_torch(model))
        from ..commands.apply import ApplyOptions, apply
        from ..labels.output.files import Output
        from ..reporting.console import with_console_lines
        from ..reporting.terminal import Terminal

        # The answers are millions of small objects with no cycles, which the collector would scan again and again.
        gc.set_threshold(100_000)
        options = ApplyOptions(
            model=model,
            texts=[texts],
            output=Output(output, tool),
            overwrite=overwrite,
            lang=lang,
            pipeline=pipeline,
            labels=labels,
            overrides=parsed_overrides(ctx),
            code_paths=code_paths or [],
            gpu_id=gpu_id,
        )
        with closing(Terminal()) as terminal:
            apply(options, with_console_lines(terminal.report))
