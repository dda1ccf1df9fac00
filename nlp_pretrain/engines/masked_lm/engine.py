"""The masked language model's loss, and its gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ...errors import ConfigError, InputError, PretrainError, brief
from ...huggingface.hardware import DTYPES, has_bf16, torch_device
from ...huggingface.loading import suppress_warnings
from ...utils.stats import LossStats
from .batching import Group


class _MaskedLogits(torch.nn.Module):
    """The logits at some positions, (n_positions, vocabulary).

    An LM head treats each position alone, so a hook gives it only the encoder's states at those. That spares most of
    the largest matrix product, and needs no knowledge of the model's class.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.gathers_states = True

    def forward(self, inputs: Tensor, is_real: Tensor, positions: Tensor) -> Tensor:
        def gather(module: Any, arguments: Any, output: Any) -> Any:
            states = output[0].flatten(0, 1)[positions].unsqueeze(0)
            if isinstance(output, tuple):
                return (states, *output[1:])
            output[next(iter(output))] = states
            return output

        with self.model.base_model.register_forward_hook(gather) if self.gathers_states else nullcontext():
            logits: Tensor = self.model(input_ids=inputs, attention_mask=is_real).logits.flatten(0, 1)
        return logits if self.gathers_states else logits[positions]


class MaskedLMEngine:
    def __init__(self, model: Any, precision: str, gpu_id: int) -> None:
        self.device = torch_device(gpu_id)
        if precision == "auto":
            precision = "bf16" if has_bf16(self.device) else "fp32" if gpu_id < 0 else "fp16"
        if precision not in DTYPES:
            raise ConfigError(f'run.precision = "{precision}" is not for a transformer. Use auto, fp32, bf16 or fp16.')
        self.precision = precision
        with _model_errors():
            self.model = model.to(self.device)
        self._logits = _MaskedLogits(model)
        self._replica: DistributedDataParallel | None = None

    @property
    def trained(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.model.named_parameters() if each.requires_grad}

    def calibrate(self, probe: Group) -> None:
        """Check that the head may be given the masked positions alone, and freeze what the loss doesn't depend on."""
        self._logits.eval()
        tensors = self._tensors(probe)
        with _model_errors(), torch.no_grad():
            self._logits.gathers_states = False
            expected = self._logits(*tensors)
            self._logits.gathers_states = True
            try:
                torch.testing.assert_close(self._logits(*tensors), expected, rtol=1e-2, atol=1e-2)
            # An unusual head can fail in any way.
            except Exception:
                self._logits.gathers_states = False
        with _model_errors():
            self._logits(*tensors).sum().backward()
        for parameter in self.trained.values():
            parameter.requires_grad_(parameter.grad is not None)
            parameter.grad = None

    def replicate(self, process_group: Any, probe: Group) -> None:
        """Collective. From now on, `backward` averages the gradients over the ranks."""
        self._replica = DistributedDataParallel(self._logits, process_group=process_group, broadcast_buffers=False)
        # The wrapper regroups its gradients after its first step. A resumed run must sum them in the same order.
        for _ in range(2):
            self.backward([probe], 0.0, seed=0)
        self.model.zero_grad()

    def backward(
        self,
        groups: Sequence[Group],
        scale: float,
        *,
        seed: int,
        heartbeat: Callable[[], None] = lambda: None,
        collective: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> float:
        """Add the gradient of `scale` times the summed loss, and return that sum. The last group's is all-reduced."""
        self._logits.train()
        torch.manual_seed(seed)
        losses = []
        for group in groups:
            is_last = group is groups[-1]
            waiting = self._replica.no_sync() if self._replica and not is_last else nullcontext()
            with (
                waiting,
                collective() if is_last else nullcontext(),
                _model_errors(is_collective=is_last and bool(self._replica)),
            ):
                loss, _ = self._loss(self._replica or self._logits, group)
                (loss * scale).backward()  # type: ignore[no-untyped-call]
            losses.append(loss.detach())
            heartbeat()
        return float(torch.stack(losses).double().sum())

    def evaluate(self, groups: Sequence[Group]) -> LossStats:
        self._logits.eval()
        stats = LossStats()
        with _model_errors(), torch.no_grad():
            for group in groups:
                loss, correct = self._loss(self._logits, group)
                stats += LossStats(float(loss), len(group.labels), float(correct), len(group.labels))
        return stats

    def weights_file(self) -> bytes:
        """Every parameter, as safetensors. A tied one stands once."""
        return safetensors.torch.save(
            {key: each.detach().cpu().contiguous() for key, each in self.model.named_parameters()}
        )

    def load_weights_file(self, content: bytes, source: str) -> None:
        try:
            tensors = safetensors.torch.load(content)
        except safetensors.SafetensorError:
            raise InputError(f"{source} holds no transformer's weights, or is damaged.") from None
        parameters = dict(self.model.named_parameters())
        if {key: each.shape for key, each in tensors.items()} != {key: each.shape for key, each in parameters.items()}:
            raise InputError(f"The weights in {source} are of another model than run.transformer.model.")
        with torch.no_grad():
            for name, parameter in parameters.items():
                parameter.copy_(tensors[name])

    def has_finite_weights(self) -> bool:
        return bool(torch.stack([each.detach().sum() for each in self.trained.values()]).isfinite().all())

    def _loss(self, module: torch.nn.Module, group: Group) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy, and how many subwords were guessed."""
        dtype = DTYPES[self.precision]
        with torch.autocast(self.device.type, dtype) if self.precision != "fp32" else nullcontext():
            logits = module(*self._tensors(group))
        labels = torch.from_numpy(group.labels).to(self.device)
        loss = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="sum")
        return loss, (logits.argmax(dim=1) == labels).sum()

    def _tensors(self, group: Group) -> list[Tensor]:
        return [
            torch.from_numpy(each).long().to(self.device) for each in (group.inputs, group.is_real, group.positions)
        ]


@contextmanager
def _model_errors(*, is_collective: bool = False) -> Iterator[None]:
    """In a collective, the communicator explains torch's other errors."""
    try:
        with suppress_warnings():
            yield
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise ConfigError(
                f"The transformer is out of memory ({brief(error, 150)}).\n"
                "Lower run.transformer.batch_tokens, or set its gradient_checkpointing or freeze_layers."
            ) from None
        if is_collective and isinstance(error, RuntimeError):
            raise
        raise PretrainError(f"The transformer failed: {brief(error)}") from error
