"""What makes two runs the same run, and what differs when they are not."""

import json
from dataclasses import dataclass
from typing import Any

from ..config.load import Settings
from ..config.tree import leaves, lookup
from ..data.corpus import Provenance
from ..data.fingerprint import tokenizer_settings
from ..engines.build import Learner
from ..objectives import Material

_RUN_KEYS = {"mask_rate", "shuffle", "valid_share", "accumulate", "clip_global_norm"}
_READING_KEYS = {"encoding", "text_field"}
# The teacher is known by its weights, and its work by how many words it read.
_TEACHER_KEYS_THAT_MAY_CHANGE = (".model", ".precision", ".time_share")


@dataclass(frozen=True)
class Identity:
    """Corpora and settings are by dotted name. `reading` only explains a change in a corpus's tokens."""

    corpora: dict[str, Provenance]
    reading: dict[str, Any]
    shapes: dict[str, list[int]]
    # A fingerprint of the word vectors, where they are used.
    vectors: str | None
    model: dict[str, Any]
    optimizer: dict[str, Any]
    training: dict[str, Any]
    # A fingerprint of its weights.
    teacher: str | None = None


def identify(settings: Settings, learner: Learner, material: Material, teacher: str | None) -> Identity:
    corpus = material.corpus
    config, component = settings.config, f"components.{learner.pipeline.component}"
    inner = f"{component}.model.tok2vec"
    where = inner if learner.pipeline.layer and isinstance(lookup(config, inner), dict) else component
    reader = {
        name: value
        for name, value in leaves(settings.reader, settings.pretraining.corpus)
        if not name.endswith(".path")
    }
    # A plateau schedule's min_rate is left out below: it is a stopping rule, which may change.
    optimizer = _flat({"pretraining.optimizer": settings.optimizer})
    objective = {
        name: value
        for name, value in _flat({"pretraining.objective": settings.objective}).items()
        if not (teacher and name.endswith(_TEACHER_KEYS_THAT_MAY_CHANGE))
    }
    parts = [*corpus.train, *([] if corpus.valid is None else [corpus.valid])]
    shares = corpus.weights and [round(weight / sum(corpus.weights), 9) for weight in corpus.weights]
    return Identity(
        corpora={part.name: part.provenance for part in parts},
        reading=_flat(tokenizer_settings(config) | reader | {"run": settings.run.model_dump(include=_READING_KEYS)}),
        shapes={tensor.name: list(tensor.shape) for tensor in learner.parameters.tensors},
        vectors=material.vectors.fingerprint if learner.uses_vectors else None,
        teacher=teacher,
        model=_flat({where: lookup(config, where)}) | objective,
        optimizer={name: value for name, value in optimizer.items() if not name.endswith(".min_rate")},
        training=_flat(
            {
                "nlp.lang": config["nlp"]["lang"],
                "training.seed": settings.seed,
                "pretraining": {"dropout": settings.pretraining.dropout, "batcher": settings.batcher},
                "run": settings.run.model_dump(include=_RUN_KEYS),
                f"{settings.pretraining.corpus}.weights": shares,
            }
        ),
    )


def differences(old: Identity, new: Identity) -> list[str]:
    found = [*_corpus_differences(old, new), *model_differences(old, new)]
    return found + _changed("the optimizer", old.optimizer, new.optimizer) + _changed("", old.training, new.training)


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
    found = _changed("the architecture or objective", old.model, new.model)
    found = found or _changed("the architecture", old.shapes, new.shapes)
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
    changed = [name for name in {**old.reading, **new.reading} if old.reading.get(name) != new.reading.get(name)]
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


def _changed(heading: str, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    return [f"{heading}{': ' * bool(heading)}{_change(name, old, new)}" for name in names]


def _change(name: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    before, after = (json.dumps(each[name]) if name in each else "not set" for each in (old, new))
    return f"{name} was {before}, and is now {after}"


def _flat(sections: dict[str, Any]) -> dict[str, Any]:
    """As it will be when read back from a saved state."""
    return json.loads(json.dumps(dict(leaves(sections)), default=lambda value: type(value).__name__))
