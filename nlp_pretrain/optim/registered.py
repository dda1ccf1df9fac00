"""Our registered optimizers. They are Thinc optimizers, so they run wherever Thinc's own do."""

from typing import Any

from thinc.api import Optimizer, get_array_module, registry
from thinc.types import FloatsXd

# A number, a list of numbers, or a schedule.
Rate = Any


def is_bias_or_norm(name: str, ndim: int) -> bool:
    """A maxout's bias has two dimensions, so it is recognized by its name."""
    return ndim < 2 or name == "b"


class AdamW(Optimizer):
    """Adam with decoupled weight decay on all but biases and layer norms, and a separate rate for embeddings."""

    def __init__(self, learn_rate: Rate, embed_rate_factor: float, **options: Any) -> None:
        super().__init__(learn_rate, L2_is_weight_decay=True, **options)
        self.embed_rate_factor = embed_rate_factor

    def factors(self, name: str, ndim: int) -> tuple[float, float]:
        """What a tensor's rate and its weight decay are multiplied by."""
        return self.embed_rate_factor if name == "E" else 1.0, float(not is_bias_or_norm(name, ndim))

    def __call__(
        self, key: tuple[int, str], weights: FloatsXd, gradient: FloatsXd, *, lr_scale: float = 1.0
    ) -> tuple[FloatsXd, FloatsXd]:
        rate_factor, decay_factor = self.factors(key[1], weights.ndim)
        decay = self.L2
        self.L2 = decay * decay_factor
        try:
            return super().__call__(key, weights, gradient, lr_scale=lr_scale * rate_factor)
        finally:
            self.L2 = decay


class MomentumSGD(Optimizer):
    """v = momentum * v + g. Thinc's plain SGD is then given v or, with Nesterov momentum, g + momentum * v."""

    def __init__(self, learn_rate: Rate, momentum: float, nesterov: bool, grad_clip: float, **options: Any) -> None:
        super().__init__(learn_rate, beta1=0.0, beta2=0.0, grad_clip=0.0, **options)
        self.momentum = momentum
        self.nesterov = nesterov
        self.max_norm = grad_clip

    def __call__(
        self, key: tuple[int, str], weights: FloatsXd, gradient: FloatsXd, *, lr_scale: float = 1.0
    ) -> tuple[FloatsXd, FloatsXd]:
        xp = get_array_module(weights)
        if self.max_norm and (norm := xp.linalg.norm(gradient)) > self.max_norm:
            gradient *= self.max_norm / norm
        if key not in self.mom1:
            self.mom1[key] = xp.zeros(weights.size, "f")
        velocity: Any = self.mom1[key].reshape(weights.shape)
        velocity *= self.momentum
        velocity += gradient
        # The velocity of rarely used rows would decay into denormals, which are slow.
        velocity *= xp.abs(velocity) > 1e-30
        xp.copyto(gradient, gradient + self.momentum * velocity if self.nesterov else velocity)
        return super().__call__(key, weights, gradient, lr_scale=lr_scale)


@registry.optimizers("nlp_pretrain.AdamW.v1")
def create_adamw(
    learn_rate: Rate = 0.001,
    weight_decay: float = 0.01,
    embed_rate_factor: float = 1.0,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    grad_clip: float = 1.0,
    use_averages: bool = True,
) -> Optimizer:
    if not (beta1 and beta2):
        raise ValueError("beta1 and beta2 must be above 0")
    return AdamW(
        learn_rate,
        embed_rate_factor,
        L2=weight_decay,
        beta1=beta1,
        beta2=beta2,
        eps=eps,
        grad_clip=grad_clip,
        use_averages=use_averages,
    )


@registry.optimizers("nlp_pretrain.SGD.v1")
def create_sgd(
    learn_rate: Rate = 0.03,
    momentum: float = 0.9,
    nesterov: bool = True,
    weight_decay: float = 0.0,
    grad_clip: float = 1.0,
    use_averages: bool = True,
) -> Optimizer:
    return MomentumSGD(learn_rate, momentum, nesterov, grad_clip, L2=weight_decay, use_averages=use_averages)
