"""A stage, and running one after another."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from ..config.load import Settings
from ..data.cache import Cache
from ..events import StageStarted
from ..training.task import Runtime
from .context import StageContext
from .record import Record

T = TypeVar("T")
_STEPS = 4


@dataclass(frozen=True)
class Stage(Generic[T]):
    name: str
    # One with no title takes no time to speak of, and is not shown.
    title: str | None
    # The most of a time budget that it takes.
    share: float
    # Collective. It gives its key to `StageContext.cached`, since that may depend on what it has loaded.
    run: Callable[[StageContext], T]
    # Earlier stages, whose unused time it gets too.
    inherits: Sequence[str] = ()


class StageRunner:
    def __init__(self, settings: Settings, runtime: Runtime, cache: Cache, previous: Mapping[str, Any]) -> None:
        """`previous` is the encoded `record` of the run that this one continues, and is empty if there is none."""
        self.record = Record.decode(previous)
        self.is_continued = bool(previous)
        self.finished: list[str] = []
        self._settings = settings
        self._runtime = runtime
        self._cache = cache
        self._n_shown = 0
        self._unused: dict[str, float] = {}

    def run(self, stage: Stage[T], later: Sequence[Stage[Any]] = ()) -> T:
        """Collective. The last of the `later` stages is the task's own training."""
        n_later = sum(bool(each.title) for each in later)
        if stage.title and self._n_shown + n_later:
            self._n_shown += 1
            self._runtime.emit(StageStarted(stage.title, self._n_shown, self._n_shown + n_later))
        context = StageContext(
            name=stage.name,
            title=stage.title,
            share=stage.share + sum(self._unused.get(name, 0.0) for name in stage.inherits),
            settings=self._settings,
            runtime=self._runtime,
            cache=self._cache,
            record=self.record,
            is_continued=self.is_continued,
        )
        if later and not self.is_continued:
            wanted = context.share + sum(each.share for each in later[:-1])
            scale = self._runtime.comm.run_on_main(lambda: _affordable(context, wanted))
            context = replace(context, share=scale * context.share)
        result = stage.run(context)
        if summary := self.record.summaries.get(stage.name):
            self._unused[stage.name] = max(0.0, context.share - summary["seconds"] / context.run_seconds)
        self.finished.append(stage.name)
        return result


def _affordable(stage: StageContext, wanted: float) -> float:
    """How much of the `wanted` share of the run is left, after loading and compiling, which count towards no stage.

    It is rounded up coarsely, since a stage's share is in the key of its cached result.
    """
    left = 1 - stage.elapsed / stage.run_seconds - stage.reserved_share
    return min(max(math.ceil(_STEPS * left / wanted), 1), _STEPS) / _STEPS if wanted else 1.0
