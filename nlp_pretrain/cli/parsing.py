"""Where our command line differs from Typer's: the default command, overrides, and plainer help."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup

# The key in a context's `meta` for the arguments that are overrides.
OVERRIDES = "overrides"
# Typer's notes on types, ranges and what is required, as in "<list[Path]>" and "x>=1".
_TYPE_NOTES = re.compile(r" <.*>$|; x>=\d+|  \[required]")


class DefaultCommandGroup(TyperGroup):
    """`nlp-pretrain CONFIG OUT` means `nlp-pretrain train CONFIG OUT`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "--version", "--help") and not self._is_misspelt(args[0]):
            args = ["train", *args]
        return super().parse_args(ctx, args)

    def _is_misspelt(self, word: str) -> bool:
        """Whether it is close to a command's name, and no file. Typer then suggests that command."""
        return word.isalpha() and not os.path.exists(word) and bool(get_close_matches(word, self.commands, 1, 0.7))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """The program's help is mostly that of training, with the other commands after it."""
        default = self.commands["train"]
        default.format_help(type(ctx)(default, info_name=ctx.info_name), formatter)
        self.format_commands(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text("COMMAND --help describes a command, and --version prints the version.")


class Command(TyperCommand):
    """Its usage line has the arguments and required options first, and its help has no notes on types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        required = [each for each in self.params if each.required and each.param_type_name == "option"]
        options, *arguments = (re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx))
        return [*arguments, *(f"{each.opts[0]} {each.metavar}" for each in required), options]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, kind in (("Arguments", "argument"), ("Options", "option")):
            records = (each.get_help_record(ctx) for each in self.get_params(ctx) if each.param_type_name == kind)
            if rows := [tuple(_TYPE_NOTES.sub("", cell) for cell in record) for record in records if record]:
                with formatter.section(title):
                    formatter.write_dl(rows)


class CommandWithOverrides(Command):
    """Sets `--section.key VALUE` aside before the options are parsed, so that it may stand anywhere."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[--section.key VALUE]..."]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        others: list[str] = []
        overrides: list[str] = []
        awaits_value = False
        for word in args:
            name = word.partition("=")[0]
            is_override = word.startswith("--") and "." in name
            is_value = awaits_value and not word.startswith("--") and word not in self._option_names()
            (overrides if is_override or is_value else others).append(word)
            awaits_value = is_override and name == word
        ctx.meta[OVERRIDES] = overrides
        for name, value, following in zip(args, args[1:], args[2:], strict=False):
            # A stray argument with the same suffix as a path is most likely from a glob that the shell has expanded.
            is_path = name.startswith("--paths.") and "=" not in name
            if is_path and following in others and Path(following).suffix == Path(value).suffix != "":
                ctx.fail(f"{name} takes one value. Put a glob in quotation marks, so that the shell leaves it.")
        return super().parse_args(ctx, others)

    def _option_names(self) -> list[str]:
        return [name for parameter in self.params for name in parameter.opts if name.startswith("-")]
