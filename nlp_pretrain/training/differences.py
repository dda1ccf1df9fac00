"""What differs between two runs, in words."""

import json
from typing import Any

from .identity import Identity


def differences(old: Identity, new: Identity) -> list[str]:
    found = [*_corpus_differences(old, new), *model_differences(old, new)]
    return found + _changes("the optimizer", old.optimizer, new.optimizer) + _changes("", old.training, new.training)


def validates_alike(old: Identity, new: Identity) -> bool:
    """Whether the two runs' validation losses can be compared."""
    masking = (
        "training.seed",
        "run.mask_rate",
        "run.valid_share",
        *(name for name in new.training if "weights" in name),
    )
    same_masks = all(old.training.get(name) == new.training.get(name) for name in masking)
    return same_masks and not _corpus_differences(old, new) and not model_differences(old, new)


def model_differences(old: Identity, new: Identity) -> list[str]:
    """What keeps a saved head from being used."""
    found = _changes("the architecture or objective", old.model, new.model)
    found = found or _changes("the architecture", old.shapes, new.shapes)
    found = found or ["the word vectors differ"] * (old.vectors != new.vectors)
    return found or ["the teacher is another model"] * (old.teacher != new.teacher)


def _corpus_differences(old: Identity, new: Identity) -> list[str]:
    before, after = list(old.corpora.values()), list(new.corpora.values())
    if [each.tokens for each in before] == [each.tokens for each in after]:
        # Before the teacher's turn, its count is still zero.
        return [
            f"the teacher read {was.taught:,} words of the corpus, and now {now.taught:,}"
            for was, now in zip(before, after, strict=True)
            if 0 != was.taught != now.taught != 0
        ]
    changed = _changed_names(old.reading, new.reading)
    found = [f"the {_stage(name)}: {_change(name, old.reading, new.reading)}" for name in changed]
    if len(before) != len(after):
        return [f"the corpora: they were {', '.join(old.corpora)}, and are now {', '.join(new.corpora)}"]
    for name, was, now in zip(new.corpora, before, after, strict=True):
        has_other_files = was.stamps != now.stamps or (was.contents and now.contents and was.contents != now.contents)
        if was.tokens != now.tokens and (has_other_files or not (changed or now.stamps)):
            sizes = [f"{each.texts:,} texts of {each.words:,} words" for each in (was, now)]
            label = f" {name}" if len(after) > 1 else ""
            found.append(f"the corpus{label}: it had {sizes[0]}, and now has other content, {sizes[1]}")
    return found or ["the tokenizer or a transform: the same texts give other tokens"]


def _stage(setting: str) -> str:
    if setting.startswith(("nlp.", "initialize.")):
        return "tokenizer"
    return "transform" if ".transforms" in setting else "reader"


def _changes(heading: str, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [f"{heading}{': ' * bool(heading)}{_change(name, old, new)}" for name in _changed_names(old, new)]


def _changed_names(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in old | new if old.get(name) != new.get(name)]


def _change(name: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    before, after = (json.dumps(each[name]) if name in each else "not set" for each in (old, new))
    return f"{name} was {before}, and is now {after}"
