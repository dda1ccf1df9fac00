"""A data set's training, validation and test splits, known by the names of its files, folders and sheets."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from .records import Split

T = TypeVar("T")
TITLES: dict[Split, str] = {"train": "training", "dev": "validation", "test": "test"}
_WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "trainset", "trn"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "devset", "val", "valid", "validation", "eval", "testa"], "dev"),
    **dict.fromkeys(["evaluation", "valset", "validset"], "dev"),
    **dict.fromkeys(["test", "testing", "testset", "testb", "tst", "holdout", "heldout"], "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def split_named(name: str) -> Split | None:
    return _WORDS.get(name.strip().lower())


def split_of(parts: Iterable[str]) -> Split | None:
    """By the innermost part of a path that names one. A train_dev.tsv has both, so it is none."""
    for part in reversed(list(parts)):
        if found := set(filter(None, map(split_named, _WORD.findall(part)))):
            return found.pop() if len(found) == 1 else None
    return None


def divide(items: Sequence[T], split: Callable[[T], Split | None]) -> dict[Split | None, list[T]]:
    """One group with the key None, unless there are several splits.

    Items that name none are then the training split. Beside one that is named so, they stay under None.
    """
    groups: dict[Split | None, list[T]] = {}
    for item in items:
        groups.setdefault(split(item), []).append(item)
    if len(groups) <= 1 or groups.keys() == {"train", None}:
        return {None: list(items)}
    if "train" not in groups and None in groups:
        groups["train"] = groups.pop(None)
    return groups
