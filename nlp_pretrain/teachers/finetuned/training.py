"""The fine-tuning loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch

from ...errors import PretrainError
from ...huggingface.transformer import model_errors
from ...utils.clock import now
from .batching import Batch, Example, epoch_batches
from .network import Network
from .recipe import Recipe
from .state import Position, StateFile

_SAVE_EVERY_SECONDS = 40.0


def fine_tune(
    network: Network,
    examples: Sequence[Example],
    recipe: Recipe,
    *,
    folder: Path,
    identity: str,
    seconds: float,
    progress: Callable[[float], None],
) -> bool:
    """Train in place, from the state in `folder` if it has this `identity`. Return whether all steps were made."""
    started = last_save = now()
    optimizer = _make_optimizer(network, recipe)
    state = StateFile(folder, identity, network.trained_parameters(), optimizer)
    position = state.restore()
    started -= position.seconds
    step = position.step

    def all_batches() -> Iterator[Batch]:
        for epoch in range(recipe.epochs):
            yield from epoch_batches(examples, recipe.batch_words, epoch)

    def share_of_time() -> float:
        return (now() - started) / seconds if seconds > 0 else 1.0

    n_steps = sum(1 for _ in all_batches())
    for batch in islice(all_batches(), step, None):
        if (time_used := share_of_time()) >= 1:
            break
        # At the step's middle, so that neither the first nor the last has a rate of zero.
        factor = recipe.schedule(max((step + 0.5) / n_steps, time_used))
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        with seeded(step, network.transformer.device), model_errors("in fine-tuning"):
            _train_step(network, optimizer, batch, recipe)
        step += 1
        if step < n_steps and now() - last_save >= _SAVE_EVERY_SECONDS:
            last_save = now()
            state.save(Position(step, last_save - started))
        progress(min(1.0, max(step / n_steps, share_of_time())))
    state.remove()
    return step == n_steps


def _make_optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [each for each in part.parameters() if each.requires_grad and (each.ndim > 1) == decays],
            "peak_lr": rate,
            "weight_decay": recipe.weight_decay if decays else 0.0,
        }
        for part, rate in ((network.encoder, recipe.learn_rate), (network.heads, recipe.head_learn_rate))
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _train_step(network: Network, optimizer: torch.optim.Optimizer, batch: Batch, recipe: Recipe) -> None:
    with torch.enable_grad():
        network.loss(batch, recipe).backward()
    norm = torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.max_gradient_norm)
    if not norm.isfinite():
        raise PretrainError(
            f"The teacher's fine-tuning diverged. Set run.teacher.learn_rate below {recipe.learn_rate:.2g}."
        )
    optimizer.step()
    optimizer.zero_grad()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of `device`, and then put them back as they were."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        yield
