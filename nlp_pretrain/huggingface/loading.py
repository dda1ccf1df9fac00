"""Loading a model from the Hugging Face hub or a folder, with only the layers that are needed."""

import json
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from huggingface_hub import constants, get_session, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import is_protobuf_available, is_sentencepiece_available

from ..errors import ConfigError, PretrainError, brief, install_extra
from ..utils.files import digest, file_digest

# Syntax is clearest near an encoder's middle. Later layers give no better targets, and take longer.
_DEFAULT_DEPTH = 0.5
_PROBE_SECONDS = 5
# A model's config may also name kernels on the hub, for its attention or its experts.
_NO_REMOTE_CODE: Any = {"trust_remote_code": False, "attn_implementation": None}
# Transformers 4 takes neither, and always loads in fp32. On Python 3.10, spacy-transformers needs that version.
_SINCE_5: Any = {} if transformers.__version__[0] == "4" else {"dtype": torch.float32, "experts_implementation": None}
_CONFIG_FILES = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# These change when the same model is saved again.
_BOOKKEEPING = ("_name_or_path", "name_or_path", "transformers_version", "is_local", "local_files_only")


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    model: "transformers.PreTrainedModel"
    tokenizer: "transformers.PreTrainedTokenizerBase"
    # The number of layers that were loaded, and the number that the whole model has.
    layer: int
    depth: int
    # A digest of the loaded weights and the tokenizer. It doesn't depend on the model's name or folder.
    fingerprint: str
    # A digest of its config files, which decide what is computed from those weights.
    setup: str


def hub_name(name: str) -> tuple[str, str | None]:
    """The repository and the revision of a name such as org/model@revision. A folder has no revision."""
    repository, _, revision = (name, "", "") if os.path.isdir(name) else name.partition("@")
    return repository, revision or None


def cached_file(name: str, file: str) -> Path | None:
    """A file of a model that has been loaded, if it has that file."""
    repository, revision = hub_name(name)
    path = Path(name, file) if os.path.isdir(name) else try_to_load_from_cache(repository, file, revision=revision)
    return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None


def fetch_file(name: str, file: str) -> Path | None:
    """As `cached_file`, for one that Transformers doesn't download itself."""
    if not os.path.isdir(name):
        repository, revision = hub_name(name)
        with loading_errors(name), suppress_warnings(), suppress(EntryNotFoundError):
            hf_hub_download(repository, file, revision=revision, local_files_only=is_cached_and_offline(name))
    return cached_file(name, file)


def load_config(name: str, role: str = "teacher") -> Any:
    with loading_errors(name, role), suppress_warnings():
        return _from_pretrained(AutoConfig, name, trust_remote_code=False)


def load_description(name: str, role: str = "teacher") -> tuple[Any, "transformers.PreTrainedTokenizerBase"]:
    """A model's config and tokenizer, checked as far as they can be without its weights."""
    config = load_config(name, role)
    with loading_errors(name, role), suppress_warnings():
        if not hasattr(config, "num_hidden_layers"):
            raise ConfigError(f"The {role} {name} is not a text encoder.")
        if getattr(config, "quantization_config", None):
            raise ConfigError(f"The {role} {name} is quantised, which needs outside code. Use the original model.")
        tokenizer = _from_pretrained(AutoTokenizer, name, trust_remote_code=False, split_special_tokens=True)
    # Transformers gives a folder with no tokenizer an empty vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ConfigError(f"The {role} {name} has no tokenizer. Save it in the same folder as the model.")
    return config, tokenizer


def _from_pretrained(kind: Any, name: str, **options: Any) -> Any:
    # Given a `.bin` model, Transformers would ask the hub to convert it, which opens a pull request there.
    with patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1"):
        repository, revision = hub_name(name)
        return kind.from_pretrained(
            repository, revision=revision, local_files_only=is_cached_and_offline(name), **options
        )


def is_cached_and_offline(name: str) -> bool:
    """If so, the hub's client would retry for minutes over each optional file that the model doesn't have."""
    if os.path.isdir(name) or not cached_file(name, "config.json"):
        return False
    url = hf_hub_url(hub_name(name)[0], "config.json")
    return constants.HF_HUB_OFFLINE or not _is_reachable(url, int(time.time() // 60))


@lru_cache(maxsize=8)
def _is_reachable(url: str, minute: int) -> bool:
    """`minute` makes the remembered answer expire."""
    try:
        return bool(get_session().head(url, timeout=_PROBE_SECONDS).status_code < 500)
    # The hub's HTTP client differs between its versions, and so do the errors.
    except Exception:
        return False


def _middle_layer(depth: int) -> int:
    return max(1, round(depth * _DEFAULT_DEPTH))


def load_model(name: str, layer: int | None, default_layer: Callable[[int], int] = _middle_layer) -> LoadedModel:
    """Load a text encoder in fp32, up to and including `layer`, or else `default_layer(depth)`.

    It never runs code that comes with the model.
    """
    config, tokenizer = load_description(name)
    with loading_errors(name), suppress_warnings():
        depth = config.num_hidden_layers
        layer = layer or default_layer(depth)
        if layer > depth:
            raise ConfigError(f"The teacher {name} has {depth} layers, so it has no layer {layer}.")
        _truncate_layers(config, depth, layer)
        model, absent = load_weights(AutoModel, name, config)
        setup = _setup_digest(name, tokenizer)
    if missing := [key for key in absent if not key.startswith(("pooler.", "decoder."))]:
        raise ConfigError(f"The teacher {name} lacks some of its weights, such as {missing[0]}.")
    model = _encoder_of(model)
    if model.main_input_name != "input_ids":
        raise ConfigError(f"The teacher {name} is not a text encoder.")
    weights = [tensor for key, tensor in model.named_parameters() if "pooler." not in key]
    return LoadedModel(
        model=model.eval().requires_grad_(False),
        tokenizer=tokenizer,
        layer=layer,
        depth=depth,
        fingerprint=fingerprint_of(layer, tokenizer, weights),
        setup=setup,
    )


def save_model(name: str, layer: int, folder: Path, changed: Mapping[str, torch.Tensor]) -> None:
    """Write what `load_model` gives and its tokenizer, with these weights in place of its own."""
    config, tokenizer = load_description(name)
    with loading_errors(name), suppress_warnings():
        _truncate_layers(config, config.num_hidden_layers, layer)
        model, _ = load_weights(AutoModel, name, config)
    _encoder_of(model).load_state_dict(changed, strict=False)
    with suppress_warnings():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def _encoder_of(model: Any) -> Any:
    return model.get_encoder() if hasattr(model, "encoder") and hasattr(model, "decoder") else model


def load_with_head(name: str, kind: Any) -> LoadedModel:
    """A whole fine-tuned model in fp32. `kind` is one of Transformers' `AutoModelFor` classes."""
    config, tokenizer = load_description(name)
    with loading_errors(name), suppress_warnings():
        model, missing = load_weights(kind, name, config)
        setup = _setup_digest(name, tokenizer)
    if missing:
        raise ConfigError(f"The teacher {name} lacks some of its weights, such as {missing[0]}.")
    depth = config.num_hidden_layers
    return LoadedModel(
        model=model.eval().requires_grad_(False),
        tokenizer=tokenizer,
        layer=depth,
        depth=depth,
        fingerprint=fingerprint_of(depth, tokenizer, model.parameters()),
        setup=setup,
    )


def load_weights(kind: Any, name: str, config: Any) -> tuple[Any, list[str]]:
    """The model in fp32, and the names of the weights that its files lack, which Transformers makes up."""
    options = {"config": config, "output_loading_info": True, **_NO_REMOTE_CODE, **_SINCE_5}
    model, report = _from_pretrained(kind, name, **options)
    for module in model.modules():
        if type(module).__name__ == "DisentangledSelfAttention" and hasattr(module, "q_bias"):
            module.transpose_for_scores = partial(_split_heads_under_autocast, module)
    return model, sorted(report["missing_keys"])


def _split_heads_under_autocast(attention: Any, states: torch.Tensor) -> torch.Tensor:
    """DeBERTa v1 adds an fp32 bias to its queries, and then masks bf16 scores with the least number of that type."""
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else states.dtype
    heads: torch.Tensor = type(attention).transpose_for_scores(attention, states.to(dtype))
    return heads


def _setup_digest(name: str, tokenizer: Any) -> str:
    """It is of the files, since the objects that are made from them change with the version of Transformers."""
    found = {}
    # A fast tokenizer's other files are in the fingerprint.
    for file in (*_CONFIG_FILES, *(() if tokenizer.is_fast else tokenizer.vocab_files_names.values())):
        if path := cached_file(name, file):
            found[file] = _settings_in(path) if file in _CONFIG_FILES else file_digest(path)
    return digest(found)


def _settings_in(path: Path) -> dict[str, Any]:
    return {key: value for key, value in json.loads(path.read_bytes()).items() if key not in _BOOKKEEPING}


def fingerprint_of(layer: int, tokenizer: Any, weights: Iterable[torch.Tensor]) -> str:
    # Normalisation, such as lower-casing, is only in a fast tokenizer's full description.
    subwords = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else tokenizer.get_vocab()
    return digest(layer, subwords, *(tensor.detach().contiguous().numpy().data for tensor in weights))


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence Transformers, which lists every layer that isn't loaded, and torch's deprecation warnings."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()


def _truncate_layers(config: Any, depth: int, layer: int) -> None:
    for key in ("layer_types", "attention_window"):
        if isinstance(each_layer := getattr(config, key, None), list) and len(each_layer) == depth:
            setattr(config, key, each_layer[:layer])
    config.num_hidden_layers = layer


@contextmanager
def loading_errors(name: str, role: str = "teacher") -> Iterator[None]:
    try:
        yield
    except PretrainError:
        raise
    except Exception as error:
        # The hub, its HTTP client, safetensors and tokenizers each have errors of their own.
        if _is_gated(error):
            raise ConfigError(
                f"The {role} {name} is a gated model, and you don't have access to it.\n"
                f"Ask for access at https://huggingface.co/{hub_name(name)[0]}, "
                "then log in with `hf auth login` or set HF_TOKEN."
            ) from error
        if "trust_remote_code" in str(error):
            raise ConfigError(f"The {role} {name} needs code of its own, which is never run. Choose another.") from None
        # Transformers tries tiktoken on a SentencePiece model that it can't read, and reports only that failure.
        if "tiktoken" in str(error).lower() and not (is_sentencepiece_available() and is_protobuf_available()):
            raise ConfigError(
                f"The {role} {name} needs the packages sentencepiece and protobuf for its tokenizer.\n"
                f"{install_extra(role)}"
            ) from None
        hint = (
            "The folder must hold a text encoder and its tokenizer, as save_pretrained writes them."
            if os.path.isdir(name)
            else "Check its name on the Hugging Face hub and your connection, or give a folder that holds it."
        )
        raise ConfigError(f"The {role} {name} can't be loaded: {brief(error, 250)}\n{hint}") from error


def _is_gated(error: BaseException | None) -> bool:
    """Transformers wraps the hub's error in its own."""
    return error is not None and (isinstance(error, GatedRepoError) or _is_gated(error.__cause__ or error.__context__))
