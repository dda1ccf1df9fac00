"""`nlp-pretrain prepare CONFIG`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..reporting.printing import print_message
from .common import CodeOption, ConfigArgument, exit_on_error, load_spacy, parsed_overrides

if TYPE_CHECKING:
    from ..data.statistics import Statistics


def prepare(
    ctx: typer.Context,
    config: ConfigArgument,
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="Show N texts as the model will see them.")] = 0,
    code_paths: CodeOption = None,
) -> None:
    """\b
    Example:
      nlp-pretrain prepare config.cfg --paths.raw_text texts.csv --sample 3

    Tokenise the corpus into the cache, and describe it. Give it the overrides that training will have.
    """
    with exit_on_error():
        load_spacy(ctx, config, code_paths)
        from .. import run
        from ..config.options import RunOptions
        from ..data.cache import cache_root
        from ..reporting.terminal import Terminal

        options = RunOptions(
            config=config, output_dir=Path(), overrides=parsed_overrides(ctx), code_paths=code_paths or []
        )
        with closing(Terminal()) as terminal:
            statistics, settings = run.prepare(options, sample, terminal.report)
        print_message(f"Cache              {cache_root(settings.run.cache_dir)}")
        for line in _format_statistics(statistics):
            print_message(line)


def _format_statistics(statistics: "Statistics") -> Iterator[str]:
    shortest, median, longest = statistics.lengths
    yield f"Words in an epoch  {statistics.epoch_words:,}, and {statistics.valid_words:,} for validation"
    yield f"Distinct words     {statistics.distinct_words:,}, of which {statistics.seen_once:,} occur once"
    yield f"Text lengths       {shortest:,} to {longest:,} tokens, median {median:,}"
    yield f"Commonest words    {_format_words(statistics.commonest)}"
    if coverage := statistics.coverage:
        yield f"Vector coverage    {coverage.tokens:.1%} of tokens, {coverage.words:.1%} of distinct words"
        if coverage.commonest_missing:
            yield f"With no vector     {_format_words(coverage.commonest_missing)}"
    else:
        yield "Vector coverage    the pipeline has no vectors"
    for number, sample in enumerate(statistics.samples, start=1):
        yield f"\n{number}. {sample}"


def _format_words(words: list[str]) -> str:
    """Words that hold whitespace are quoted."""
    return " ".join(word if word.split() == [word] else repr(word) for word in words)
