"""`nlp-pretrain convert LABELS [OUTPUT]`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..events import Event, Notice, RunWarning
from ..reporting.printing import print_message
from .common import EncodingOption, LabelFieldOption, LabelsOption, TextFieldOption, exit_on_error
from .startup import import_spacy

if TYPE_CHECKING:
    from ..commands.convert import Conversion

_SHOWN_CHARACTERS = 200
_SHOWN_ITEMS = 12


def convert(
    source: Annotated[str, typer.Argument(metavar="LABELS", help="A label file, folder, glob or zip archive.")],
    output: Annotated[
        Path | None,
        typer.Argument(metavar="[OUTPUT]", help="A .jsonl, .json, .csv, .tsv, .parquet, .spacy or .conllu to write."),
    ] = None,
    lang: Annotated[
        str | None, typer.Option("--lang", "-l", metavar="CODE", help="The tokenizer's language.  [default: en]")
    ] = None,
    pipeline: Annotated[
        str | None,
        typer.Option(
            "--pipeline", "-p", metavar="A,B", help="Read them for these components.  [default: what is annotated]"
        ),
    ] = None,
    labels: LabelsOption = None,
    tool: Annotated[
        str | None, typer.Option("--format", metavar="TOOL", help="Write what label-studio or doccano imports.")
    ] = None,
    text_field: TextFieldOption = None,
    label_field: LabelFieldOption = None,
    encoding: EncodingOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", "--force", help="Replace OUTPUT if it exists.")] = False,
) -> None:
    """\b
    Example:
      nlp-pretrain convert labels.csv train.spacy

    Show how labels are read. With OUTPUT, also write them in the format that its suffix names.
    """

    def show(event: Event) -> None:
        if isinstance(event, Notice | RunWarning):
            print_message(event.text, "info" if isinstance(event, Notice) else "warn")

    with exit_on_error():
        import_spacy(None, [], may_use_torch=False)
        from ..commands.convert import convert
        from ..recipes import InitOptions

        options = InitOptions.of(
            train=[source],
            lang=lang,
            pipeline=pipeline,
            encoding=encoding,
            text_field=text_field,
            label_field=label_field,
            labels=labels,
        )
        print_message("\n".join(_describe(convert(options, output, tool, show, overwrite=overwrite))))
        if output is not None:
            print_message(f"Wrote {output}", "good")


def _describe(found: "Conversion") -> Iterator[str]:
    forms = (name if count == 1 else f"{name} ({count:,} files)" for name, count in found["forms"].items())
    yield f"Form: {'; '.join(forms)}"
    yield f"{found['texts']:,} texts of {found['words']:,} words"
    for kind, counts in found["counts"].items():
        yield f"\n{kind.capitalize()}:"
        yield from (f"{count:>9,}  {label}" for label, count in counts.items())
    yield "\nExamples:"
    for number, example in enumerate(found["examples"], start=1):
        text = " ".join(example["text"].split())
        yield f"{number}. {text[:_SHOWN_CHARACTERS]}{'...' * (len(text) > _SHOWN_CHARACTERS)}"
        yield from (f"   {line}" for line in _annotations(example))


def _annotations(example: dict[str, Any]) -> Iterator[str]:
    def listed(items: list[str]) -> str:
        return (", ".join(items[:_SHOWN_ITEMS]) or "none") + ", ..." * (len(items) > _SHOWN_ITEMS)

    if "label" in example:
        yield f"category: {listed(label if isinstance(label := example['label'], list) else [label])}"
    elif "cats" in example:
        yield f"category: {listed([name if value else f'not {name}' for name, value in example['cats'].items()])}"
    if "spans" in example:
        quoted = [f"{example['text'][span['start'] : span['end']][:60]!r} {span['label']}" for span in example["spans"]]
        yield f"spans: {listed(quoted)}"
    tokens = [
        [each["text"], *(each[key] for key in ("tag", "pos", "dep") if key in each)]
        for each in example.get("tokens", ())
    ]
    if any(len(each) > 1 for each in tokens):
        yield f"tokens: {listed(list(map('/'.join, tokens)))}"
