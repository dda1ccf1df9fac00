"""Sums of a loss, which add up across shards, batches and ranks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LossStats:
    """`loss` is summed over `tokens` scored tokens. Where accuracy is counted, `correct` of `guesses` were right."""

    loss: float = 0.0
    tokens: int = 0
    correct: float = 0.0
    guesses: int = 0

    def __add__(self, other: "LossStats") -> "LossStats":
        return LossStats(
            loss=self.loss + other.loss,
            tokens=self.tokens + other.tokens,
            correct=self.correct + other.correct,
            guesses=self.guesses + other.guesses,
        )

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.guesses if self.guesses else None

    @property
    def mean(self) -> float | None:
        return self.loss / self.tokens if self.tokens else None


def format_score(score: float, error: float | None, *, scale: float = 100) -> str:
    """With its standard error, if that is known."""
    return f"{scale * score:.1f}" + ("" if error is None else f" ± {scale * error:.1f}")
