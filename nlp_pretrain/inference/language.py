"""A `Language` whose `pipe` and call run on the fused engine. In all else it is the pipeline that was loaded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from spacy.language import Language

from ..annotation.scores import register_score
from ..data.tokenising.chunks import enlarge_cache
from ..events import Emit
from .pipeline import FusedPipeline, InferenceOptions

# These change the weights, of which the fused components have copies.
_CHANGING_METHODS = ("update", "rehearse", "initialize", "from_disk", "from_bytes", "replace_listeners")
# That of spaCy's tokenizer. spaCy's own limit is for the memory that its parser needs.
_MAX_CHARACTERS = 2**30 - 1


def fuse_language(nlp: Language, options: InferenceOptions, emit: Emit) -> Language:
    """It changes `nlp` in place."""
    nlp.__class__ = _fused_class(type(nlp))  # type: ignore[arg-type]
    vars(nlp)["_fused_arguments"] = options, emit
    enlarge_cache(nlp)
    fused = _pipeline_of(nlp)
    if fused.fused_names() and not fused.reasons:
        nlp.max_length = _MAX_CHARACTERS
    return nlp


def _pipeline_of(nlp: Language) -> FusedPipeline:
    state = vars(nlp)
    pipeline: FusedPipeline = state.get("_fused") or state.setdefault(
        "_fused", FusedPipeline(nlp, *state["_fused_arguments"])
    )
    return pipeline


@cache
def _fused_class(base: type[Language]) -> type[Language]:
    def call(nlp: Language, text: Any, **options: Any) -> Any:
        return _pipeline_of(nlp)(text, **options)

    def pipe(nlp: Language, texts: Any, **options: Any) -> Any:
        return _pipeline_of(nlp).pipe(texts, **options)

    @contextmanager
    def use_params(nlp: Language, params: Any) -> Iterator[None]:
        try:
            with base.use_params(nlp, params):
                vars(nlp).pop("_fused", None)
                yield
        finally:
            vars(nlp).pop("_fused", None)

    def reduce(nlp: Language) -> tuple[Any, ...]:
        """The fused components are made again where it is unpickled."""
        return _new, (base,), {name: value for name, value in vars(nlp).items() if name != "_fused"}

    methods = {name: _forgetting(getattr(base, name)) for name in _CHANGING_METHODS}
    methods |= {"__call__": wraps(base.__call__)(call), "pipe": wraps(base.pipe)(pipe)}
    return type(base.__name__, (base,), methods | {"use_params": use_params, "__reduce__": reduce})


def _forgetting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def forgetting(nlp: Language, *arguments: Any, **options: Any) -> Any:
        try:
            return method(nlp, *arguments, **options)
        finally:
            vars(nlp).pop("_fused", None)

    return forgetting


def _new(base: Any) -> Language:
    register_score()
    return object.__new__(_fused_class(base))
