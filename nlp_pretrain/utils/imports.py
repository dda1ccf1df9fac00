"""Importing Thinc without torch."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def prefer_passive_waiting() -> None:
    """Have torch's threads sleep while they wait. Spinning, they slow each other down severalfold on busy cores.

    OpenMP reads the setting once, as torch is imported.
    """
    if "torch" not in sys.modules:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@contextmanager
def torch_hidden() -> Iterator[None]:
    """Make `import torch` fail, unless it has been imported already.

    Thinc imports torch wherever it is installed, at a cost of seconds and hundreds of megabytes, and has no setting
    to prevent it. If Thinc is first imported in this context, its torch layers can't be used in this process.
    """
    if "torch" in sys.modules:
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]
