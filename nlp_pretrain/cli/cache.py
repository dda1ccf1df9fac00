"""`nlp-pretrain cache`."""

from contextlib import closing
from typing import Annotated

import typer

from ..reporting.printing import say
from .common import running


def cache(
    folder: Annotated[
        str | None,
        typer.Option("--cache-dir", "--run.cache_dir", metavar="PATH", help="A cache other than the default one."),
    ] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete its entries. They are built again when needed.")
    ] = False,
) -> None:
    """Show where the cache is and how large, or clear it."""
    with running(is_resumable=False):
        from ..data.cache import DATA_KINDS, Cache, cache_root
        from ..events import ignore
        from ..teacher import CACHE_KIND
        from ..utils.files import format_size

        say(str(cache_root(folder)))
        if not cache_root(folder).is_dir():
            say("It is empty.")
            return
        kinds = [*DATA_KINDS, CACHE_KIND]
        with closing(Cache(folder, ignore)) as opened:
            size = opened.size(kinds)
            if clear:
                opened.clear(kinds)
                say(f"Cleared {format_size(size - opened.size(kinds))}.")
            else:
                say(f"{format_size(size)} in {len(opened.entries(kinds)):,} entries")
