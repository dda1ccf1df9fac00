"""Finding out what a Thinc layer computes. Its name proves nothing, since any layer may take any name."""

from collections.abc import Callable
from typing import Any

from thinc.api import Model


def forward_function(node: Model) -> Callable[..., Any]:
    """Thinc has no public way to read it, so this is the one place that uses the private attribute."""
    return node._func
