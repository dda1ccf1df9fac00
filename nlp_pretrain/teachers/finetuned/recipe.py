"""The hyperparameters of fine-tuning, by the kind of task, the model's size and the amount of labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...annotation import Kind, kind_named
from ...config.schema import TeacherSettings
from ...huggingface.hardware import cpu_has, has_int8

# Raise it with any change to this package that alters the weights or the annotations, since both are cached.
RECIPE_VERSION = 3
# The amount of labels and the model's width for which the base values below hold.
_BASE_WORDS = 8000
_BASE_WIDTH = 768
_MAX_LEARN_RATE = 3e-4
# What fine-tuning reaches in fp32 on a core with AVX2, the power of the cores that it grows with, and on a modest GPU.
_CORE_FLOPS = 65e9
_SCALING = 0.8
_GPU_FLOPS = 5e12
_ADAPTER_GAIN = 1.8
_MIN_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int
    batch_words: int
    learn_rate: float
    head_learn_rate: float = 2e-3
    warmup_share: float = 0.1
    weight_decay: float = 0.01
    max_gradient_norm: float = 1.0
    # On the words' states. The transformer keeps the dropout of its own config.
    dropout: float = 0.1
    # The share of words that are replaced by the mask token, so that the labelled words can't just be memorised.
    mask_rate: float


def default_depth(kinds: Sequence[Kind], depth: int) -> int:
    """A text's meaning needs all of an encoder. For tokens, the top third of a deep one adds little but time."""
    if any(kind.is_classifier for kind in kinds):
        return depth
    return max(min(depth, 6), round(depth * 2 / 3))


def choose_recipe(settings: TeacherSettings, kinds: Sequence[Kind], *, width: int, n_words: int, n_docs: int) -> Recipe:
    """With k times the labels, there are 1 / sqrt(k) times the epochs, in larger batches."""
    only_classifiers = all(kind.is_classifier for kind in kinds)
    # A classifier has one label for a text, however long that is.
    amount = n_docs / 300 if only_classifiers else n_words / _BASE_WORDS
    base_epochs, base_rate = (6, 3e-5) if only_classifiers else (12, 1e-4)
    if kind_named("parser") in kinds:
        # Trees are the furthest from what the model has learned in pretraining.
        base_epochs, base_rate = 15, 1.5e-4
    epochs = _clip(base_epochs / math.sqrt(amount), 3, 40)
    batch_words = _clip(160 * math.sqrt(amount), 160, 512)
    if only_classifiers:
        batch_words = _clip(8 * n_words / n_docs, batch_words, 2048)
    # Narrower models need higher rates.
    learn_rate = min(_MAX_LEARN_RATE, base_rate * (_BASE_WIDTH / width) ** 1.5)
    return Recipe(
        epochs=settings.epochs or epochs,
        batch_words=batch_words,
        learn_rate=settings.learn_rate or learn_rate,
        # A short text's category may rest on one word.
        mask_rate=0.0 if only_classifiers else 0.1,
    )


def _clip(value: float, low: int, high: int) -> int:
    return max(low, min(high, round(value)))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What fits into a stage's time."""

    has_adapters: bool
    # None if too few steps fit to learn anything.
    epochs: int | None


def plan_training(recipe: Recipe, *, flops: float, n_words: int, seconds: float, threads: int, on_gpu: bool) -> Plan:
    """For an epoch of so many `flops`. It goes by the hardware's features and not by timing, so that it repeats.

    Where the machine is slower than that, the schedule follows the clock.
    """
    speed = _GPU_FLOPS if on_gpu else _CORE_FLOPS * threads**_SCALING * (1.5 if cpu_has("avx512_f") else 1)
    full = seconds * speed / flops * (1 if on_gpu or not cpu_has("avx512_bf16") else 3 if cpu_has("amx_bf16") else 1.5)
    adapted = seconds * speed / flops * (1.5 * _ADAPTER_GAIN if cpu_has("avx512_vnni", "avx_vnni") else _ADAPTER_GAIN)
    has_adapters = full < min(recipe.epochs, adapted) and has_int8() and not on_gpu
    epochs = adapted if has_adapters else full
    if epochs < 1 and epochs * n_words < _MIN_STEPS * recipe.batch_words:
        return Plan(has_adapters=has_adapters, epochs=None)
    return Plan(has_adapters=has_adapters, epochs=_clip(min(epochs, recipe.epochs), 1, recipe.epochs))
