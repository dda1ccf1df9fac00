"""From a config file and overrides to validated settings."""

import configparser
import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from spacy.language import DEFAULT_CONFIG_PRETRAIN_PATH
from spacy.util import CONFIG_SECTION_ORDER, get_lang_class, load_config
from thinc.api import Config

from ..errors import ConfigError, brief, suggest
from ..utils.encoding import detect_encoding
from .components import tok2vec_place
from .functions import called_functions, check_calls, config_errors, fill, is_stock
from .migration import migrate_config
from .overrides import apply_overrides, environment_overrides
from .schema import PretrainingSettings, RunSettings, check_ranges, validate
from .tree import Section, function_of, lookup
from .upgrade import translate_objective, translate_reader, upgrade

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True)
class Settings:
    """A valid config. The function blocks are translated to our names, with their defaults filled in."""

    # With defaults and overrides, before and after its variables are interpolated.
    written: Config
    config: Config
    pretraining: PretrainingSettings
    run: RunSettings
    seed: int
    reader: Section
    objective: Section
    batcher: Section
    optimizer: Section

    def with_vectors(self, folder: str | os.PathLike[str]) -> "Settings":
        """For `run.vectors`. The config as it is written stays without them, since their place is not the user's."""
        config = self.config.copy()
        config["initialize"]["vectors"] = os.fspath(folder)
        return replace(self, config=config)

    @property
    def has_own_vectors(self) -> bool:
        return self.run.vectors not in (None, "none")

    def with_run(self, **changes: Any) -> "Settings":
        return replace(self, run=self.run.model_copy(update=changes))


def load_settings(source: ConfigSource, overrides: Mapping[str, Any], use_environment: bool = True) -> Settings:
    with _parser_errors(source):
        return _settings(_parse(source), overrides, use_environment, source)


def complete_config(source: ConfigSource, overrides: Mapping[str, Any]) -> Config:
    """As `Settings.config`, but with no function looked up, so that the code that it names need not be here."""
    with _parser_errors(source):
        written = _complete(_parse(source), overrides)
    with config_errors(_describe(source)):
        return written.interpolate()


def parse_config(source: ConfigSource) -> Config:
    """As it is written, with nothing checked or added."""
    with _parser_errors(source):
        return _parse(source)


def load_training_settings(
    source: ConfigSource, overrides: Mapping[str, Any], use_environment: bool = True
) -> tuple[Settings, Section]:
    """Load a config that may have no `[pretraining]` block. Also returns it as parsed, with nothing added."""
    with _parser_errors(source):
        parsed = _parse(source)
        original = parsed.copy()
        if not parsed.get("pretraining"):
            parsed["pretraining"] = {"layer": ""} if "pretraining.component" in overrides else tok2vec_place(parsed)
        return _settings(parsed, overrides, use_environment, source), original


def _settings(parsed: Config, overrides: Mapping[str, Any], use_environment: bool, source: ConfigSource) -> Settings:
    written = _complete(parsed, {**(environment_overrides() if use_environment else {}), **overrides})
    with config_errors(_describe(source)):
        config = written.interpolate()
    return _validate(written, config)


@contextmanager
def _parser_errors(source: ConfigSource) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ConfigError(f"{_describe(source)} is nested too deeply.") from None
    except configparser.Error as error:
        raise ConfigError(f"{_describe(source)} can't be read: {brief(error)}") from None


def _describe(source: ConfigSource) -> str:
    return "The config" if isinstance(source, Mapping) else f"The config {source}".removesuffix(" -")


def pretraining_defaults() -> Config:
    return load_config(DEFAULT_CONFIG_PRETRAIN_PATH)


def _parse(source: ConfigSource) -> Config:
    if isinstance(source, Mapping):
        return Config(dict(source), is_interpolated=False).copy()
    text = _read(os.fspath(source))
    with config_errors(f"The config {source}"):
        return Config().from_str(text, interpolate=False)


def _read(path: str) -> str:
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_CONFIG_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Can't read the config {path}: {error.strerror}.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"The config {path} is over the limit of 1 MB. The corpus goes in --paths.raw_text.")
    try:
        return io.TextIOWrapper(io.BytesIO(content), detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"The config {path} is not UTF-8 at line {line}. Save it as UTF-8.") from None


def _complete(parsed: Config, overrides: Mapping[str, Any]) -> Config:
    """Upgrade the config, add spaCy's defaults for what it leaves out, and apply the overrides."""
    for name, section in parsed.items():
        if not isinstance(section, dict):
            raise ConfigError(f"The config's {name} must be a section.")
    if not parsed.get("pretraining"):
        raise ConfigError(
            "The config's [pretraining] block is missing or empty.\n"
            "Add ours with: nlp-pretrain init NEW.cfg --from OLD.cfg\n"
            "Or spaCy's own with: python -m spacy init fill-config OLD.cfg NEW.cfg --pretraining"
        )
    upgrade(parsed)
    migrate_config(parsed)
    defaults = _language_defaults(parsed, overrides)
    _check_spelling(parsed, defaults)
    merged = defaults.merge(parsed)
    _add_pretraining_defaults(merged)
    order = [*CONFIG_SECTION_ORDER, *merged]
    written = Config({name: merged[name] for name in order if name in merged}, is_interpolated=False)
    apply_overrides(written, overrides)
    return written


def _check_spelling(parsed: Config, defaults: Config) -> None:
    """Refuse sections and keys that look misspelt. Other unknown ones are allowed, as spaCy ignores them."""
    sections = [*CONFIG_SECTION_ORDER, "run"]
    for name in parsed.keys() - set(sections):
        is_used = f"${{{name}" in str(parsed)
        if not is_used and (near := get_close_matches(name.casefold().removesuffix("s"), sections, n=1, cutoff=0.88)):
            raise ConfigError(f"Unknown section [{name}]. Did you mean [{near[0]}]?")
    for name in ("nlp", "initialize", "training"):
        for key in parsed.get(name, {}).keys() - {*defaults[name], "enabled"}:
            if near := get_close_matches(key.casefold(), list(defaults[name]), n=1, cutoff=0.8):
                raise ConfigError(f"Unknown setting {name}.{key}. Did you mean {near[0]}?")


def _language_defaults(parsed: Config, overrides: Mapping[str, Any]) -> Config:
    language = overrides.get("nlp.lang", lookup(parsed, "nlp.lang"))
    if not isinstance(language, str):
        raise ConfigError('The config names no language. Set nlp.lang, as in lang = "en".')
    with config_errors("nlp.lang"):
        return get_lang_class("xx" if "${" in language else language).default_config


def _add_pretraining_defaults(config: Config) -> None:
    """A block that names its function keeps that function's own defaults, as in `spacy pretrain`."""
    for name, defaults in pretraining_defaults().items():
        for key, default in defaults.items():
            value = config[name].setdefault(key, default)
            if isinstance(value, dict) and isinstance(default, dict) and not function_of(value):
                config[name][key] = default | value


def _validate(written: Config, config: Config) -> Settings:
    pretraining = validate(PretrainingSettings, config["pretraining"], "pretraining")
    run = validate(RunSettings, config.get("run", {}), "run")
    if run.teacher.model and run.task != "pipeline":
        raise ConfigError(
            'run.teacher.model needs run.task = "pipeline".\n'
            "Write the config with: nlp-pretrain init NEW.cfg --teacher MODEL"
        )
    if run.transformer.model and run.task != "transformer":
        raise ConfigError('run.transformer.model needs run.task = "transformer".')
    reader = lookup(config, pretraining.corpus)
    if not isinstance(reader, dict):
        hint = suggest(pretraining.corpus, [f"corpora.{name}" for name in config["corpora"]])
        raise ConfigError(f"pretraining.corpus: the config has no [{pretraining.corpus}] section. {hint}")
    check_functions(config, pretraining)
    return Settings(
        written=written,
        config=config,
        pretraining=pretraining,
        run=run,
        seed=_seed(config),
        reader=fill(translate_reader(reader), pretraining.corpus),
        objective=fill(translate_objective(pretraining.objective), "pretraining.objective"),
        batcher=fill(pretraining.batcher, "pretraining.batcher"),
        optimizer=fill(pretraining.optimizer, "pretraining.optimizer"),
    )


def check_functions(config: Config, pretraining: PretrainingSettings) -> None:
    """Refuse functions that aren't registered in this process, and invalid arguments."""
    for where in ("nlp", "pretraining", "run", pretraining.corpus, f"components.{pretraining.component}"):
        _check_section(lookup(config, where), where)


def _check_section(section: Any, where: str) -> None:
    check_calls(section, where)
    for dotted, block, function in called_functions(section, where):
        is_ours = getattr(function, "__module__", "").startswith("nlp_pretrain.")
        # An LSTM of depth 0 is spaCy's way to have no encoder.
        if (is_stock(function) or is_ours) and "LSTM" not in block.get("@architectures", ""):
            check_ranges(block, dotted)


def _seed(config: Config) -> int:
    for name in ("training.seed", "system.seed"):
        seed = lookup(config, name)
        if isinstance(seed, int):
            return seed % 2**32
        if seed is not None:
            raise ConfigError(f"{name} = {seed!r}: it must be a whole number.")
    return 0
