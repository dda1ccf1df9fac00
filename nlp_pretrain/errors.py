"""Errors that a user can act on. A message says what is wrong, where, and what to do."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class PretrainError(Exception):
    """The run failed. This is also the base of every other error that the package raises."""

    exit_status = 1
    # True if another rank has the same error and prints it, so that this rank should not.
    is_duplicate = False


class ConfigError(PretrainError):
    """The config, an override or an option is wrong."""

    exit_status = 2


class MissingExtra(ConfigError):
    """An optional dependency is not installed."""


class InputError(PretrainError):
    """The corpus, a weights file or the output folder can't be used."""

    exit_status = 2


class Interrupted(PretrainError):
    """SIGINT, SIGTERM or SIGHUP stopped the run."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or lists them if they are few. It may be empty."""
    by_folded = {option.casefold(): option for option in sorted(known)}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]}?"
    return f"Known: {', '.join(by_folded.values())}." if 0 < len(by_folded) <= 12 else ""


def install_extra(name: str) -> str:
    """A sentence on how to install an extra. It names the clone, because the package is on no index."""
    return f"In your clone of nlp-pretrain, run: pip install '.[{name}]'"


@contextmanager
def needs_transformers(subject: str, extra: str) -> Iterator[None]:
    """Around the import of a module that imports torch and transformers."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{subject} needs torch and transformers ({brief(error, 200)}).\n{install_extra(extra)}"
        ) from None


def bullets(lines: Sequence[str], shown: int = 6) -> str:
    more = [f"and {len(lines) - shown} more"] if len(lines) > shown else []
    return "".join(f"\n- {line}" for line in [*lines[:shown], *more])


def some_names(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def brief(error: BaseException, limit: int = 400) -> str:
    """An exception's message on one line, of about `limit` characters at most."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."
