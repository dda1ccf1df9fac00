"""Comparing two runs' identities. Each difference is a phrase for the user.

`new` is this process's identity. A setting that either side lacks has `new`'s default, so a registered function or
`[run]` can gain an argument without making a stored run another run.
"""

import json

from .schema import FlatConfig, RunIdentity

_VALIDATION_SETTINGS = ("training.seed", "run.mask_rate", "run.valid_share")


def differences(old: RunIdentity, new: RunIdentity) -> list[str]:
    """What keeps `new` from continuing `old` exactly."""
    return [
        *_corpus_differences(old, new),
        *model_differences(old, new),
        *optimizer_differences(old, new),
        *_changes(old.training, new.training, new.defaults).values(),
    ]


def model_differences(old: RunIdentity, new: RunIdentity) -> list[str]:
    """What keeps a saved head from being used. Only the first kind is given, since it explains the later ones."""
    if settings := _changes(old.model, new.model, new.defaults):
        return [f"the architecture or objective: {change}" for change in settings.values()]
    if shapes := _changes(old.shapes, new.shapes, {}):
        return [f"the architecture: {change}" for change in shapes.values()]
    if old.vectors_digest != new.vectors_digest:
        return ["the word vectors differ"]
    if old.teacher_digest != new.teacher_digest:
        return ["the teacher is another model"]
    if old.teacher_setup and old.teacher_setup != new.teacher_setup:
        return ["the teacher's code or config has changed"]
    return []


def optimizer_differences(old: RunIdentity, new: RunIdentity) -> list[str]:
    """What keeps the optimizer's saved moments from being used."""
    return [f"the optimizer: {change}" for change in _changes(old.optimizer, new.optimizer, new.defaults).values()]


def are_losses_comparable(old: RunIdentity, new: RunIdentity) -> bool:
    """Whether the two runs validate the same model on the same texts and masks."""
    changed = _changes(old.training, new.training, new.defaults)
    has_other_masks = any(name in _VALIDATION_SETTINGS or "weights" in name for name in changed)
    return not (has_other_masks or _corpus_differences(old, new) or model_differences(old, new))


def _corpus_differences(old: RunIdentity, new: RunIdentity) -> list[str]:
    if len(old.corpora) != len(new.corpora):
        return [f"the corpora: they were {', '.join(old.corpora)}, and are now {', '.join(new.corpora)}"]
    pairs = dict(zip(new.corpora, zip(old.corpora.values(), new.corpora.values(), strict=True), strict=True))
    if all(was.token_digest == now.token_digest for was, now in pairs.values()):
        # Until the teacher's stage has run, its count is zero.
        return [
            f"the teacher read {was.teacher_words:,} words of the corpus, and now {now.teacher_words:,}"
            for was, now in pairs.values()
            if was.teacher_words and now.teacher_words and was.teacher_words != now.teacher_words
        ]
    settings = _changes(old.reading, new.reading, new.defaults)
    found = [f"the {_stage_of(name)}: {change}" for name, change in settings.items()]
    for name, (was, now) in pairs.items():
        has_other_content = was.file_digests and now.file_digests and was.file_digests != now.file_digests
        has_other_files = was.file_stamps != now.file_stamps or has_other_content
        # A user's own reader has no files to compare, so it is the cause where no setting is.
        is_unexplained = not settings and not now.file_stamps
        if was.token_digest != now.token_digest and (has_other_files or is_unexplained):
            label = f" {name}" if len(pairs) > 1 else ""
            found.append(
                f"the corpus{label}: it had {was.texts:,} texts of {was.words:,} words, "
                f"and now has other content, {now.texts:,} texts of {now.words:,} words"
            )
    return found or ["the tokenizer or a transform: the same texts give other tokens"]


def _stage_of(setting: str) -> str:
    if setting.startswith(("nlp.", "initialize.")):
        return "tokenizer"
    return "transform" if ".transforms" in setting else "reader"


def _changes(old: FlatConfig, new: FlatConfig, defaults: FlatConfig) -> dict[str, str]:
    """A phrase for each setting that differs, by its name."""
    return {
        name: f"{name} was {_show(old, name)}, and is now {_show(new, name)}"
        for name in old | new
        if old.get(name, defaults.get(name)) != new.get(name, defaults.get(name))
    }


def _show(settings: FlatConfig, name: str) -> str:
    return json.dumps(settings[name]) if name in settings else "not set"
