"""The package's shape, and the manual's agreement with it."""

import re

import nlp_pretrain
from nlp_pretrain.config.schema import RunSettings

from .support import ROOT


def test_the_public_surface():
    assert nlp_pretrain.__all__ == [
        "ConfigError",
        "InputError",
        "Interrupted",
        "PretrainError",
        "__version__",
        "apply",
        "check",
        "convert",
        "evaluate",
        "init",
        "load",
        "pretrain",
        "report",
        "suggest",
    ]


def test_the_manual_lists_every_run_setting():
    section = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8").split("## `[run]`")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(RunSettings.model_fields)
