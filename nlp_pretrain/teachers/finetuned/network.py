"""The transformer with its heads: the loss of a batch, and the annotation of Docs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from spacy.tokens import Doc
from torch import Tensor, nn

from ...huggingface.cpu_layers import cpu_layers
from ...huggingface.hardware import has_bf16
from ...huggingface.loading import LoadedModel
from ...huggingface.precision import Probe
from ...huggingface.transformer import Transformer
from .adapters import low_rank_adapters
from .batching import Batch, batch_targets
from .heads.base import Head
from .prediction import Prediction
from .recipe import Recipe
from .subwords import Word, flatten, pool_words, tokenize


class EncoderWithHeads(nn.Module):
    def __init__(self, loaded: LoadedModel, transformer: Transformer, heads: Sequence[Head]) -> None:
        super().__init__()
        self.encoder = loaded.model
        self.heads = nn.ModuleList(heads)
        self.transformer = transformer
        self._heads = heads
        self._has_autocast = False
        self._tokenizer = loaded.tokenizer
        # Embeddings stay frozen: few of their rows would be trained, and those would drift away from the rest.
        for name, module in self.encoder.named_modules():
            if not isinstance(module, nn.Embedding) and "pooler" not in name.split("."):
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(True)
        self.to(transformer.device)

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    @contextmanager
    def training_mode(self, adapter_probe: Probe | None) -> Iterator[None]:
        """With a probe, which calibrates int8, adapters are trained in place of the linear layers."""
        device = self.transformer.device
        # Adapters take their speed from int8, and their own products are small.
        self._has_autocast = has_bf16(device) and not adapter_probe
        with ExitStack() as swaps:
            if adapter_probe:
                swaps.enter_context(low_rank_adapters(self.encoder.eval(), adapter_probe))
            if device.type == "cpu":
                swaps.enter_context(cpu_layers(self.encoder, torch.bfloat16 if self._has_autocast else torch.float32))
            self.train()
            yield

    def loss(self, batch: Batch, recipe: Recipe) -> Tensor:
        """The sum of the heads' losses. Masks and dropout come from torch's global generators."""
        device = self.transformer.device
        texts = [self._mask([word for each in text for word in each.words], recipe.mask_rate) for text in batch]
        with torch.autocast(device.type, torch.bfloat16, enabled=self._has_autocast):
            subword_states = self.transformer.training_states([flatten(text) for text in texts])
        states = nn.functional.dropout(pool_words(subword_states.float(), texts), recipe.dropout)
        lengths = [len(text) for text in texts]
        losses = [
            head.loss(states, torch.from_numpy(targets).to(device), lengths)
            for index, head in enumerate(self._heads)
            if (targets := batch_targets(batch, index)) is not None
        ]
        return torch.stack(losses).sum()

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        prediction = Prediction(docs)
        texts = tokenize(self._tokenizer, prediction.words)
        subword_states = np.concatenate(self.transformer.states([flatten(text) for text in texts]))
        with torch.no_grad():
            states = pool_words(torch.from_numpy(subword_states).to(self.transformer.device), texts)
            for head in self._heads:
                head.predict(states, prediction)
        return prediction.to_docs()

    def _mask(self, words: list[Word], rate: float) -> list[Word]:
        if (mask := self._tokenizer.mask_token_id) is None:
            return words
        chosen = (torch.rand(len(words), device="cpu") < rate).tolist()
        return [(mask,) * len(word) if is_masked else word for word, is_masked in zip(words, chosen, strict=True)]
