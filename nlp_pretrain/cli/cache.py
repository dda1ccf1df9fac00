"""`nlp-pretrain cache`."""

from contextlib import closing
from typing import Annotated

import typer

from ..reporting.printing import print_message
from .common import exit_on_error


def cache(
    folder: Annotated[
        str | None,
        typer.Option("--cache-dir", "--run.cache_dir", metavar="PATH", help="A cache other than the default one."),
    ] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete its entries. They are built again when needed.")
    ] = False,
) -> None:
    """\b
    Example:
      nlp-pretrain cache

    Show where the cache is and how large, or clear it.
    """
    with exit_on_error():
        from ..config.cache_kinds import STAGE_KINDS
        from ..data.cache import DATA_KINDS, Cache, cache_root
        from ..events import ignore
        from ..utils.files import format_size

        print_message(str(cache_root(folder)))
        if not cache_root(folder).is_dir():
            print_message("It is empty.")
            return
        kinds = [*DATA_KINDS, *STAGE_KINDS]
        with closing(Cache(folder, ignore)) as store:
            size = store.size(kinds)
            if clear:
                store.clear(kinds)
                print_message(f"Cleared {format_size(size - store.size(kinds))}.")
            else:
                print_message(f"{format_size(size)} in {len(store.entries(kinds)):,} entries")
