"""A fingerprint of a pipeline's tokenizer and vocabulary, for the token cache's key."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import spacy
from spacy.attrs import LOWER, NORM, ORTH, PREFIX, SHAPE, SUFFIX
from spacy.language import Language

from ...config.functions import called_functions, is_stock
from ...config.tree import Section, leaves
from ...utils.files import digest, file_digest

# Its tokens reveal changes that nothing else does, as in a module that the user's tokenizer imports.
_PROBE = "Don't re-run Dr. O'Neil's 2 tests (e.g. https://a.org/b?c=1), U.S.-made; l'été, 東京に行く, $3.50! :)"
RULES = ("prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match")


class TokenizerDescription(NamedTuple):
    """What can be read off a built pipeline, without its config."""

    rules: Any
    # The serialised `lexeme_norm` table.
    norms: bytes
    # The attributes of the tokens of `_PROBE`.
    probe: bytes
    source_digests: set[str]


def tokenizer_settings(config: Section) -> dict[str, Any]:
    """The config's settings that affect tokenisation, by dotted name."""
    return {name: value for where, section in _sections(config).items() for name, value in leaves(section, where)}


def tokenizer_fingerprint(nlp: Language, config: Section) -> str:
    settings = tokenizer_settings(config)
    rules, norms, probe, sources = describe_tokenizer(nlp)
    calls = (call for where, section in _sections(config).items() for call in called_functions(section, where))
    sources |= {source_digest(function) for _, _, function in calls}
    named_files = [_file_stats(value) for value in settings.values() if isinstance(value, str)]
    return digest(spacy.__version__, settings, rules, norms, probe, named_files, sorted(sources))


def describe_tokenizer(nlp: Language) -> TokenizerDescription:
    code = [
        type(nlp),
        type(nlp.tokenizer),
        *(getattr(nlp.tokenizer, name, None) for name in RULES),
        *nlp.vocab.lex_attr_getters.values(),  # type: ignore[attr-defined]
    ]
    lookups = nlp.vocab.lookups
    norms = lookups.get_table("lexeme_norm").to_bytes() if lookups.has_table("lexeme_norm") else b""
    probe = nlp.tokenizer(_PROBE).to_array([ORTH, NORM, LOWER, SHAPE, PREFIX, SUFFIX]).tobytes()
    return TokenizerDescription(_rules(nlp.tokenizer), norms, probe, set(map(source_digest, code)))


def _sections(config: Section) -> dict[str, Section]:
    nlp_keys = ("lang", "tokenizer", "before_creation", "after_creation", "after_pipeline_creation")
    initialize_keys = ("tokenizer", "lookups", "vocab_data", "before_init", "after_init")
    return {
        "nlp": {key: config["nlp"].get(key) for key in nlp_keys},
        "initialize": {key: config["initialize"].get(key) for key in initialize_keys},
    }


def _rules(tokenizer: Any) -> Any:
    if hasattr(tokenizer, "rules"):
        patterns = [getattr(getattr(tokenizer, name, None), "__self__", None) for name in RULES]
        return [[getattr(pattern, "pattern", None) for pattern in patterns], repr(tokenizer.rules)]
    # A user's tokenizer need not be serialisable.
    with suppress(Exception):
        return tokenizer.to_bytes()
    return None


def source_digest(code: Any) -> str:
    """The digest of the file that defines a function or class. Empty for spaCy's own, or if there is no file."""
    if code is None or is_stock(code):
        return ""
    with suppress(TypeError, OSError):
        return file_digest(Path(inspect.getfile(getattr(code, "func", code))))
    return ""


def _file_stats(value: str) -> list[tuple[int, int]]:
    """The sizes and modification times of the files that a setting names, such as a dictionary's."""
    with suppress(OSError, ValueError):
        path = Path(value)
        if path.is_file() or len(path.parts) > 1:
            files = sorted(path.rglob("*")) if path.is_dir() else [path]
            return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return []
