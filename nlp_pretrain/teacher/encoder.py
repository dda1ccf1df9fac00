"""From passages to a transformer's state for each of their tokens."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ..data.lexicon import Ids
from ..errors import ConfigError, PretrainError, brief
from .alignment import Passage, pool, windows
from .loading import Loaded, quiet
from .precision import fastest

# In subwords. Attention's cost grows with the window, and a student sees only a few words around it.
_WINDOW = 256
_CPU_BATCH, _GPU_BATCH = 512, 16_384
_PROBE_SUBWORDS = 1024
# Batches run side by side, which is faster than threads within a product. A chunk has about twenty.
_MAX_BATCHES_AT_ONCE = 8


class Encoder:
    def __init__(self, loaded: Loaded, precision: str, gpu_id: int, threads: int) -> None:
        self._model, self._tokenizer, self._threads = loaded.model, loaded.tokenizer, threads
        self.fingerprint, self.layer, self.depth = loaded.fingerprint, loaded.layer, loaded.depth
        self.precision = precision
        if gpu_id >= 0 and gpu_id >= torch.cuda.device_count():
            raise ConfigError(f"--gpu-id {gpu_id}: torch can't see that GPU. Install a build of torch for CUDA.")
        self._device = torch.device("cpu" if gpu_id < 0 else f"cuda:{gpu_id}")
        sample = self._tokenizer("a", return_special_tokens_mask=True)
        inside = np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
        self._prefix, self._suffix = sample["input_ids"][: inside[0]], sample["input_ids"][inside[-1] + 1 :]
        # RoBERTa spends two of its positions on padding.
        positions = getattr(self._model.config, "max_position_embeddings", 0) - 2
        limit = min(_WINDOW, self._tokenizer.model_max_length, positions if positions > 0 else _WINDOW)
        self._window = limit - len(self._prefix) - len(self._suffix)
        self._at_once = min(threads, _MAX_BATCHES_AT_ONCE) if gpu_id < 0 else 1
        self._pool = ThreadPoolExecutor(self._at_once)

    def calibrate(self, passages: Sequence[Passage]) -> None:
        """Settle the precision on these passages. Call it once, before `states`."""
        subwords = np.concatenate([ids for ids, _ in self._subwords(passages)])[:_PROBE_SUBWORDS]
        if not len(subwords):
            raise ConfigError("The teacher's tokenizer finds no subwords in the corpus.")
        size = min(len(subwords), self._window, 128)
        rows = list(subwords[: len(subwords) // size * size].reshape(-1, size))
        with self._running():
            self._model, self.precision = fastest(
                self._model.to(self._device), self.precision, lambda model: torch.cat(self._run(model, rows))
            )

    def states(self, passages: Sequence[Passage]) -> Any:
        """A row for each wanted token. One that has no subword, as white space may not, has zeros."""
        with self._running():
            subwords = self._subwords(passages)
            pieces = [
                (text, window) for text, (ids, _) in enumerate(subwords) for window in windows(len(ids), self._window)
            ]
            outputs = self._run_by_length([subwords[text][0][window.seen] for text, window in pieces])
        width = outputs[0].shape[1] if outputs else self._model.config.hidden_size
        states = [np.empty((len(ids), width), np.float32) for ids, _ in subwords]
        for (text, window), output in zip(pieces, outputs, strict=True):
            seen, kept = window.seen, window.kept
            states[text][kept] = output[kept.start - seen.start : kept.stop - seen.start]
        texts = zip(passages, subwords, states, strict=True)
        pooled = np.concatenate([pool(passage, offsets, rows) for passage, (_, offsets), rows in texts])
        if not np.isfinite(pooled).all():
            raise PretrainError(
                f'The teacher\'s states are not finite in {self.precision}. Set its precision = "fp32".'
            )
        return pooled

    def close(self) -> None:
        """Give its memory back, for the student."""
        self._pool.shutdown(cancel_futures=True)
        self._model = None
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def _subwords(self, passages: Sequence[Passage]) -> list[tuple[Ids, Ids]]:
        """Each passage's subword ids, and their offsets in characters."""
        pairs: list[tuple[Ids, Ids]] = []
        for passage in passages:
            if self._tokenizer.is_fast:
                found = self._tokenizer(
                    passage.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
                )
                ids, offsets = found["input_ids"], found["offset_mapping"]
            else:
                # It gives no offsets, so it is given one token at a time.
                ids, offsets = [], []
                for start, end in zip(passage.starts, passage.ends, strict=True):
                    ids += (word := self._tokenizer.encode(passage.text[start:end], add_special_tokens=False))
                    offsets += [(start, end)] * len(word)
            pairs.append((np.array(ids, np.int64), np.array(offsets, np.int64).reshape(-1, 2)))
        return pairs

    def _run_by_length(self, rows: Sequence[Ids]) -> list[Any]:
        """Rows of like length share a batch, so that little of it is padding."""
        size = _CPU_BATCH if self._device.type == "cpu" else _GPU_BATCH
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        batches = []
        while order:
            count = max(1, size // (len(rows[order[0]]) + 2))
            batches.append(order[:count])
            del order[:count]
        results = self._pool.map(lambda batch: self._run(self._model, [rows[index] for index in batch]), batches)
        by_index = {
            index: output.numpy()
            for batch, outputs in zip(batches, results, strict=True)
            for index, output in zip(batch, outputs, strict=True)
        }
        return [by_index[index] for index in range(len(rows))]

    def _run(self, model: Any, rows: Sequence[Ids]) -> list[Any]:
        first, extra = len(self._prefix), len(self._prefix) + len(self._suffix)
        lengths = np.array([len(row) + extra for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._tokenizer.pad_token_id or 0, np.int64)
        ids[mask] = [number for row in rows for number in (*self._prefix, *row.tolist(), *self._suffix)]
        inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}
        with torch.no_grad():
            states = model(**{name: each.to(self._device) for name, each in inputs.items()})[0].cpu().float()
        return [state[first : first + len(row)] for state, row in zip(states, rows, strict=True)]

    @contextmanager
    def _running(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads // self._at_once)
        try:
            with quiet():
                yield
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise PretrainError(f"The teacher failed on the corpus: {brief(error)}") from error
        finally:
            torch.set_num_threads(before)
