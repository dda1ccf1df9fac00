"""Running a transformer over passages, to get a hidden state for each spaCy token."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.lexicon import Ids
from ..errors import ConfigError, PretrainError, brief
from .alignment import Passage, mean_pool, windows
from .loading import LoadedModel, suppress_warnings
from .precision import select_precision

# All four are in subwords. Attention's cost grows with the window, and a student sees only a few words around it.
_WINDOW = 256
_CPU_BATCH = 512
_GPU_BATCH = 16_384
_PROBE_SUBWORDS = 1024
# Running batches in parallel is faster than threading each matrix multiplication. A chunk has about twenty batches.
_MAX_PARALLEL_BATCHES = 8


class Encoder:
    def __init__(self, loaded: LoadedModel, precision: str, gpu_id: int, threads: int) -> None:
        self._model = loaded.model
        self._tokenizer = loaded.tokenizer
        self._threads = threads
        self.fingerprint = loaded.fingerprint
        self.layer = loaded.layer
        self.depth = loaded.depth
        self.precision = precision
        if gpu_id >= 0 and gpu_id >= torch.cuda.device_count():
            raise ConfigError(f"--gpu-id {gpu_id}: torch can't see that GPU. Install a build of torch for CUDA.")
        self._device = torch.device("cpu" if gpu_id < 0 else f"cuda:{gpu_id}")
        # Find the special tokens that surround a sequence, such as [CLS] and [SEP].
        sample = self._tokenizer("a", return_special_tokens_mask=True)
        inside = np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
        self._prefix = sample["input_ids"][: inside[0]]
        self._suffix = sample["input_ids"][inside[-1] + 1 :]
        # RoBERTa spends two of its positions on padding.
        positions = getattr(self._model.config, "max_position_embeddings", 0) - 2
        limit = min(_WINDOW, self._tokenizer.model_max_length, positions if positions > 0 else _WINDOW)
        self._window = limit - len(self._prefix) - len(self._suffix)
        self._n_parallel = min(threads, _MAX_PARALLEL_BATCHES) if gpu_id < 0 else 1
        self._executor = ThreadPoolExecutor(self._n_parallel)

    def calibrate(self, passages: Sequence[Passage]) -> None:
        """Choose the precision, and convert the model, using these passages. Call it once, before `states`."""
        subwords = np.concatenate([ids for ids, _ in self._tokenize(passages)])[:_PROBE_SUBWORDS]
        if not len(subwords):
            raise ConfigError("The teacher's tokenizer finds no subwords in the corpus.")
        size = min(len(subwords), self._window, 128)
        rows = list(subwords[: len(subwords) // size * size].reshape(-1, size))
        with self._inference():
            self._model, self.precision = select_precision(
                self._model.to(self._device), self.precision, lambda model: torch.cat(self._forward(model, rows))
            )

    def states(self, passages: Sequence[Passage]) -> NDArray[np.float32]:
        """(n_wanted_tokens, hidden_size). A token with no subwords, such as white space, has zeros."""
        with self._inference():
            subwords = self._tokenize(passages)
            pieces = [
                (text, window) for text, (ids, _) in enumerate(subwords) for window in windows(len(ids), self._window)
            ]
            outputs = self._forward_bucketed([subwords[text][0][window.context] for text, window in pieces])
        width = outputs[0].shape[1] if outputs else self._model.config.hidden_size
        states = [np.empty((len(ids), width), np.float32) for ids, _ in subwords]
        for (text, window), output in zip(pieces, outputs, strict=True):
            offset = window.context.start
            states[text][window.output] = output[window.output.start - offset : window.output.stop - offset]
        texts = zip(passages, subwords, states, strict=True)
        pooled = np.concatenate([mean_pool(passage, offsets, rows) for passage, (_, offsets), rows in texts])
        if not np.isfinite(pooled).all():
            raise PretrainError(
                f'The teacher\'s states are not finite in {self.precision}. Set its precision = "fp32".'
            )
        return pooled

    def close(self) -> None:
        """Free the model's memory for training."""
        self._executor.shutdown(cancel_futures=True)
        self._model = None
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def _tokenize(self, passages: Sequence[Passage]) -> list[tuple[Ids, Ids]]:
        """Each passage's subword ids, and their offsets in characters."""
        pairs: list[tuple[Ids, Ids]] = []
        for passage in passages:
            if self._tokenizer.is_fast:
                found = self._tokenizer(
                    passage.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
                )
                ids = found["input_ids"]
                offsets = found["offset_mapping"]
            else:
                # A slow tokenizer returns no offsets, so it is given one token at a time.
                ids = []
                offsets = []
                for start, end in zip(passage.starts, passage.ends, strict=True):
                    word = self._tokenizer.encode(passage.text[start:end], add_special_tokens=False)
                    ids += word
                    offsets += [(start, end)] * len(word)
            pairs.append((np.array(ids, np.int64), np.array(offsets, np.int64).reshape(-1, 2)))
        return pairs

    def _forward_bucketed(self, rows: Sequence[Ids]) -> list[NDArray[np.float32]]:
        """`_forward` in batches of similar lengths, to minimise padding."""
        size = _CPU_BATCH if self._device.type == "cpu" else _GPU_BATCH
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        batches = []
        while order:
            count = max(1, size // (len(rows[order[0]]) + 2))
            batches.append(order[:count])
            del order[:count]
        results = self._executor.map(
            lambda batch: self._forward(self._model, [rows[index] for index in batch]), batches
        )
        by_index = {
            index: output.numpy()
            for batch, outputs in zip(batches, results, strict=True)
            for index, output in zip(batch, outputs, strict=True)
        }
        return [by_index[index] for index in range(len(rows))]

    def _forward(self, model: torch.nn.Module, rows: Sequence[Ids]) -> list[torch.Tensor]:
        """For each sequence of subword ids, its hidden states, (n_subwords, hidden_size), without special tokens."""
        first = len(self._prefix)
        n_special = len(self._prefix) + len(self._suffix)
        lengths = np.array([len(row) + n_special for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._tokenizer.pad_token_id or 0, np.int64)
        ids[mask] = [number for row in rows for number in (*self._prefix, *row.tolist(), *self._suffix)]
        inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}
        with torch.no_grad():
            states = model(**{name: each.to(self._device) for name, each in inputs.items()})[0].cpu().float()
        return [state[first : first + len(row)] for state, row in zip(states, rows, strict=True)]

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """Set torch's number of threads, silence its warnings, and turn its errors into ours."""
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads // self._n_parallel)
        try:
            with suppress_warnings():
                yield
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise PretrainError(f"The teacher failed on the corpus: {brief(error)}") from error
        finally:
            torch.set_num_threads(before)
