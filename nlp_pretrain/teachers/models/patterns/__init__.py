"""A file of spaCy's patterns, or of terms, as a model of entities.

files      reading it
model      matching it
unlisted   finding the words that may be names which it lacks
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..base import Offer
from .files import read_patterns
from .model import PatternModel


def offer_patterns(name: str, labels: Sequence[str], encoding: str | None) -> Offer | None:
    if not os.path.isfile(name):  # noqa: PTH113
        return None
    patterns = read_patterns(Path(name), labels, encoding)
    own = tuple(dict.fromkeys(pattern.label for pattern in patterns))
    return Offer(factories=("ner",), own_labels=own, open=partial(PatternModel, patterns=patterns))
