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
        from ..data.cache import Cache, cache_root
        from ..files import format_size
        from ..notices import ignore

        say(str(cache_root(folder)))
        if not cache_root(folder).is_dir():
            say("It is empty.")
            return
        with closing(Cache(folder, ignore)) as opened:
            size = opened.size()
            if clear:
                opened.clear()
                say(f"Cleared {format_size(size - opened.size())}.")
            else:
                say(f"{format_size(size)} in {len(opened.entries()):,} entries")
