"""What a run was, from its `config.cfg` and its summary. It imports no spaCy, so that `report` starts at once."""

import configparser
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confection import Config

from ..config.tree import leaves, lookup
from .tables import Table

_STAGES = {
    "baseline": "labels alone",
    "fine_tuning": "fitting the teacher",
    "pretraining": "pretraining the tok2vec",
    "first_fit": "fit on the labels",
    "selection": "choosing the texts",
    "annotation": "annotating the raw text",
    "student": "training the pipeline",
    "last_fit": "learning the held-out labels",
}
_BUDGETS = {"max_minutes": "minutes", "max_words": "words", "max_steps": "steps"}
_UNKNOWN = "–"


@dataclass(frozen=True, kw_only=True)
class Description:
    objective: str = _UNKNOWN
    teacher: str = _UNKNOWN
    corpus: str = _UNKNOWN
    budget: str = _UNKNOWN
    # Equal for runs whose losses can be compared.
    loss_key: str = ""


def describe_run(folder: Path) -> Description:
    """Nothing is known of a run whose config is missing or can't be read."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, configparser.Error):
        return _describe(Config().from_disk(folder / "config.cfg"))
    return Description()


def stages_table(summary: Mapping[str, Any]) -> Table:
    stages = sorted((summary["stages"] | {"student": summary}).items(), key=lambda item: item[0] == "last_fit")
    rows = [[_STAGES.get(name, name), f"{stage['words']:,}", f"{stage['seconds']:,.0f}"] for name, stage in stages]
    return Table(["Stage", "Words", "Seconds"], rows)


def _describe(config: Mapping[str, Any]) -> Description:
    run = config.get("run", {})
    pretraining = config["pretraining"]
    objective = pretraining.get("objective", {})
    teachers = [lookup(run, "teacher.model"), *_values(objective, "model")]
    reader = lookup(config, pretraining["corpus"])
    paths = [path for value in _values(reader, "path") for path in (value if isinstance(value, list) else [value])]
    if run.get("task") == "pipeline":
        name = ", ".join(each for each in config["nlp"]["pipeline"] if each != "tok2vec")
        loss: list[Any] = [name, teachers[0]]
    elif run.get("task") == "transformer":
        name = f"masked language model ({_short(run['transformer']['model'])})"
        loss = [name, run["transformer"].get("whole_word_masks", True)]
    else:
        names = [
            each.split(".")[-2].removeprefix("Pretrain") if "." in each else each
            for each in _values(objective, "@architectures")
        ]
        name = " + ".join(each for each in names if each != "Mix")
        # The size of the head doesn't change what the loss measures.
        loss = [name, {key: value for key, value in objective.items() if key not in ("hidden_size", "maxout_pieces")}]
    limits = [f"{run[key]:,.10g} {unit}" for key, unit in _BUDGETS.items() if run.get(key)]
    return Description(
        objective=name,
        teacher=", ".join(_short(each) for each in teachers if each) or "none",
        corpus=", ".join(_short(path) for path in paths if path) or ("none" if paths else reader["@readers"]),
        budget=" or ".join([*limits, f"{pretraining['max_epochs']:,.10g} epochs"]),
        loss_key=json.dumps(loss, sort_keys=True),
    )


def _values(section: Mapping[str, Any], key: str) -> list[Any]:
    return [value for name, value in leaves(section) if name.rpartition(".")[2] == key]


def _short(name: str) -> str:
    """A page is passed around, so it has no absolute path."""
    return Path(name).name if Path(name).is_absolute() else name
