from nlp_pretrain.data.readers.records import BadLine

from .forms import (
    read,
)


def test_conllu_surface_tokens_and_text_comments():
    def row(number, form):
        return "\t".join([number, form, *"_" * 8]) + "\n"

    first = row("1-2", "del") + row("1", "de") + row("2", "el") + row("2.1", "x") + row("3", "mar")
    assert read("a.conllu", f"{first}\n# text = As written\n{row('1', 'As')}\nnot a row") == [
        "del mar",
        "As written",
        BadLine("malformed_row", 10),
    ]
