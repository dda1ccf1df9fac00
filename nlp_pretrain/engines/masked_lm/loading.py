"""Loading a masked language model, and choosing what of it is trained. Code that comes with a model is never run."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForMaskedLM

from ...config.schema import TransformerSettings
from ...errors import ConfigError
from ...events import Emit, RunWarning
from ...huggingface.loading import fingerprint_of, load_description, load_weights, loading_errors, suppress_warnings
from ...huggingface.origin import describe_origin

_ROLE = "transformer"
# A model's config and tokenizer.
Description = tuple[Any, Any]


@dataclass(frozen=True, kw_only=True)
class MaskedLM:
    model: Any
    tokenizer: Any
    # The longest sequence that is given to it.
    max_length: int
    fingerprint: str
    origin: dict[str, str | None]


def describe_masked_lm(name: str) -> Description:
    """The weights are not fetched."""
    config, tokenizer = load_description(name, _ROLE)
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_decoder", False):
        raise ConfigError(
            f"The transformer {name} is a {config.model_type} model, which is no masked language model.\n"
            "Choose an encoder of BERT's kind, such as FacebookAI/roberta-base."
        )
    if tokenizer.mask_token_id is None:
        raise ConfigError(f"The transformer {name} is no masked language model: its tokenizer has no mask token.")
    return config, tokenizer


def load_masked_lm(
    description: Description, settings: TransformerSettings, *, dropout: float, seed: int, emit: Emit
) -> MaskedLM:
    name = str(settings.model)
    config, tokenizer = description
    # For a new head.
    torch.manual_seed(seed)
    with loading_errors(name, _ROLE), suppress_warnings():
        model, missing = load_weights(AutoModelForMaskedLM, name, config)
    if lost := [key for key in missing if key.startswith(f"{model.base_model_prefix}.") and ".pooler." not in key]:
        raise ConfigError(f"The transformer {name} lacks some of its weights, such as {lost[0]}.")
    if any(".pooler." not in key for key in missing):
        emit(RunWarning(f"{name} has no language-model head, so it gets a new one, which takes a while to learn."))
    loaded = [tensor for key, tensor in model.named_parameters() if key not in missing]
    fingerprint = fingerprint_of(config.num_hidden_layers, tokenizer, loaded)
    _freeze(model, settings.freeze_layers)
    _set_dropout(model, dropout)
    if settings.gradient_checkpointing:
        if not model.supports_gradient_checkpointing:
            raise ConfigError(f"run.transformer.gradient_checkpointing: a {config.model_type} model can't do it.")
        # Later releases of Transformers 5 have the first name, and deprecate the second.
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable({"use_reentrant": False})
    # RoBERTa spends two of its positions on padding.
    positions = (getattr(config, "max_position_embeddings", 0) or settings.max_length + 2) - 2
    return MaskedLM(
        model=model,
        tokenizer=tokenizer,
        max_length=min(settings.max_length, tokenizer.model_max_length, positions),
        fingerprint=fingerprint,
        origin=describe_origin(name, fingerprint),
    )


def _set_dropout(model: Any, rate: float) -> None:
    """Wherever the model has any. Attention often keeps its rate as a plain number, for torch's fused kernel."""
    for module in model.modules():
        names = ["p"] if isinstance(module, torch.nn.Dropout) else [name for name in vars(module) if "dropout" in name]
        for name in names:
            if isinstance(value := getattr(module, name), float) and value:
                setattr(module, name, rate)


def _freeze(model: Any, n_layers: int) -> None:
    """The embeddings, and with them an output layer that is tied to them, and the lowest layers."""
    if not n_layers:
        return
    depth = model.config.num_hidden_layers
    stacks = [
        each for each in model.base_model.modules() if isinstance(each, torch.nn.ModuleList) and len(each) == depth
    ]
    if not stacks or n_layers >= depth:
        why = f"the model has {depth}" if stacks else "this model's layers share their weights"
        raise ConfigError(f"run.transformer.freeze_layers = {n_layers} leaves no layer to train: {why}.")
    embeddings = getattr(model.base_model, "embeddings", None) or model.get_input_embeddings()
    for module in [embeddings, *stacks[0][:n_layers]]:
        module.requires_grad_(False)
