"""Running a loaded transformer over sequences of subwords, of any length."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.lexicon import Ids
from ..errors import PretrainError, brief
from .alignment import Window, special_tokens, windows
from .hardware import cpu_has, torch_device
from .loading import LoadedModel, suppress_warnings
from .precision import Probe, select_precision

# All four are in subwords. Attention's cost grows with the window, and a student sees only a few words around it.
_WINDOW = 256
_CPU_BATCH = 512
_GPU_BATCH = 16_384
_PROBE_SUBWORDS = 1024
# Running batches in parallel is faster than threading each matrix multiplication. A chunk has about twenty batches.
_MAX_PARALLEL_BATCHES = 8


class Transformer:
    def __init__(self, loaded: LoadedModel, precision: str, gpu_id: int, threads: int, window: int = _WINDOW) -> None:
        self._model = loaded.model
        self._tokenizer = loaded.tokenizer
        self._threads = threads
        self.precision = precision
        self.device = torch_device(gpu_id)
        if gpu_id < 0 and cpu_has("avx512_bf16") and not cpu_has("amx_bf16"):
            # Here torch's fused attention is slower in bf16 than its plain gemms are.
            with suppress_warnings():
                self._model.set_attn_implementation("eager")
        self._prefix, self._suffix = special_tokens(self._tokenizer)
        # RoBERTa spends two of its positions on padding.
        positions = getattr(self._model.config, "max_position_embeddings", 0) - 2
        limit = min(window, self._tokenizer.model_max_length, positions if positions > 0 else window)
        self.window = limit - len(self._prefix) - len(self._suffix)
        self._n_parallel = min(threads, _MAX_PARALLEL_BATCHES) if gpu_id < 0 else 1
        self._executor = ThreadPoolExecutor(self._n_parallel)

    def calibrate(self, subwords: Ids) -> None:
        """Choose the precision, and convert the model, using the first of these subwords. Call it once."""
        with self._inference():
            self._model, self.precision = select_precision(
                self._model.to(self.device), self.precision, self.probe(subwords)
            )

    def probe(self, subwords: Ids) -> Probe:
        """A function that runs a model on the first of these subwords."""
        subwords = subwords[:_PROBE_SUBWORDS]
        size = min(len(subwords), self.window, 128)
        rows = list(subwords[: len(subwords) // size * size].reshape(-1, size))
        # A head stays in fp32.
        return lambda model: torch.cat(self._predict(getattr(model, "base_model", model), rows))

    def states(self, texts: Sequence[Ids]) -> list[NDArray[np.float32]]:
        """Each text's hidden states, (n_subwords, hidden_size), in the calibrated precision."""
        pieces = self._windows(texts)
        with self._inference():
            outputs = self._bucketed(
                [texts[text][window.context] for text, window in pieces], partial(self._predict, self._model)
            )
        width = outputs[0].shape[1] if outputs else self._model.config.hidden_size
        states = [np.empty((len(ids), width), np.float32) for ids in texts]
        for (text, window), output in zip(pieces, outputs, strict=True):
            states[text][window.output] = output[window.output_in_context]
        return [_checked(rows, self.precision) for rows in states]

    def logits(self, texts: Sequence[Ids]) -> NDArray[np.float32]:
        """(n_texts, n_classes), from a head for whole texts. Each must fit in a window."""

        def predict(batch: Sequence[Ids]) -> list[torch.Tensor]:
            with torch.no_grad():
                return list(self._forward(self._model, batch).cpu().float())

        with self._inference():
            return _checked(np.stack(self._bucketed(texts, predict)), self.precision)

    def pair_logits(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """The same for pairs of texts, which are cut to fit."""
        size = self.window + len(self._prefix) + len(self._suffix)
        encoded = self._tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True, max_length=size)
        types = encoded.get("token_type_ids")
        rows = [
            np.column_stack([ids, types[index]] if types else [ids]) for index, ids in enumerate(encoded["input_ids"])
        ]

        def predict(batch: Sequence[Ids]) -> list[torch.Tensor]:
            padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, batch)), batch_first=True).to(
                self.device
            )
            mask = (
                torch.arange(padded.shape[1], device=self.device)
                < torch.tensor(list(map(len, batch)), device=self.device)[:, None]
            )
            inputs = {
                "input_ids": padded[..., 0].where(mask, self._tokenizer.pad_token_id or 0),
                "attention_mask": mask.long(),
            }
            with torch.no_grad():
                return list(
                    self._model(**inputs, **({"token_type_ids": padded[..., 1]} if types else {}))[0].cpu().float()
                )

        with self._inference():
            return _checked(np.stack(self._bucketed(rows, predict)), self.precision)

    def input_embeddings(self) -> torch.Tensor:
        """Before `calibrate`, they are in fp32 and on the CPU."""
        return self._model.get_input_embeddings().weight.detach().cpu()

    @property
    def n_prefix(self) -> int:
        return len(self._prefix)

    def pooled(
        self,
        texts: Sequence[Ids],
        layers: Sequence[int],
        pool: Callable[[torch.Tensor], torch.Tensor],
        max_length: int | None,
    ) -> NDArray[np.float32]:
        """(n_texts, n_layers, width), by `pool` of each text's states at these layers, with its special tokens.

        A text is cut to one window, and to `max_length` with those tokens. Layer -1 is the model's output.
        """
        n_special = len(self._prefix) + len(self._suffix)
        rows = [ids[: min(self.window, (max_length or _WINDOW) - n_special)] for ids in texts]

        def predict(batch: Sequence[Ids]) -> list[torch.Tensor]:
            with torch.no_grad():
                output = self._model(**self._inputs(batch), output_hidden_states=set(layers) != {-1})
            states = torch.stack([output[0] if each == -1 else output.hidden_states[each] for each in layers], dim=1)
            return [
                pool(each[:, : len(row) + n_special]) for each, row in zip(states.cpu().float(), batch, strict=True)
            ]

        with self._inference():
            return _checked(np.stack(self._bucketed(rows, predict)), self.precision)

    def training_states(self, texts: Sequence[Ids]) -> torch.Tensor:
        """All the texts' hidden states, (n_subwords, hidden_size), from one batch, with their gradients' graph."""
        pieces = self._windows(texts)
        states = self._forward(self._model, [texts[text][window.context] for text, window in pieces])
        rows = zip(states[:, len(self._prefix) :].unbind(), pieces, strict=True)
        return torch.cat([row[window.output_in_context] for row, (_, window) in rows])

    def close(self) -> None:
        """Free the model's memory for training."""
        self._executor.shutdown(cancel_futures=True)
        self._model = None
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def _windows(self, texts: Sequence[Ids]) -> list[tuple[int, Window]]:
        return [(text, window) for text, ids in enumerate(texts) for window in windows(len(ids), self.window)]

    def _bucketed(
        self, rows: Sequence[Ids], predict: Callable[[Sequence[Ids]], list[torch.Tensor]]
    ) -> list[NDArray[np.float32]]:
        """`predict` in batches of similar lengths, to minimise padding."""
        size = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        batches = []
        while order:
            count = max(1, size // (len(rows[order[0]]) + 2))
            batches.append(order[:count])
            del order[:count]
        results = self._executor.map(lambda batch: predict([rows[index] for index in batch]), batches)
        by_index = {
            index: output.numpy()
            for batch, outputs in zip(batches, results, strict=True)
            for index, output in zip(batch, outputs, strict=True)
        }
        return [by_index[index] for index in range(len(rows))]

    def _predict(self, model: torch.nn.Module, rows: Sequence[Ids]) -> list[torch.Tensor]:
        """For each sequence of subword ids, its hidden states, (n_subwords, hidden_size), without special tokens."""
        first = len(self._prefix)
        with torch.no_grad():
            states = self._forward(model, rows).cpu().float()
        return [state[first : first + len(row)] for state, row in zip(states, rows, strict=True)]

    def _forward(self, model: torch.nn.Module, rows: Sequence[Ids]) -> torch.Tensor:
        """(n_rows, longest, hidden_size), with special tokens and padding."""
        states: torch.Tensor = model(**self._inputs(rows))[0]
        return states

    def _inputs(self, rows: Sequence[Ids]) -> dict[str, torch.Tensor]:
        n_special = len(self._prefix) + len(self._suffix)
        lengths = np.array([len(row) + n_special for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._tokenizer.pad_token_id or 0, np.int64)
        ids[mask] = [number for row in rows for number in (*self._prefix, *row.tolist(), *self._suffix)]
        inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}
        return {name: each.to(self.device) for name, each in inputs.items()}

    @contextmanager
    def _inference(self) -> Iterator[None]:
        with torch_threads(self._threads // self._n_parallel), model_errors("on the corpus"):
            yield


def _checked(states: NDArray[np.float32], precision: str) -> NDArray[np.float32]:
    if not np.isfinite(states).all():
        raise PretrainError(f'The teacher\'s states are not finite in {precision}. Set its precision = "fp32".')
    return states


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def model_errors(where: str) -> Iterator[None]:
    """Silence the warnings of torch and Transformers, and turn their errors into ours."""
    try:
        with suppress_warnings():
            yield
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise PretrainError(f"The teacher failed {where}: {brief(error)}") from error
